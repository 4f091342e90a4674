"""How registered models are named. Importing this does not load MLflow."""

import re

from uavseg.errors import UserError
from uavseg.storage.documents import Record

NEW_VERSION_ALIAS = "challenger"
SERVED_ALIAS = "champion"
MODEL_ADDRESS = r"models:/(?P<name>[^/@]+)(@(?P<alias>[\w-]+)|/(?P<version>\d+))"


class ResolvedVersion(Record):
    """One version, which stays the same wherever the aliases move."""

    name: str
    version: int
    digest: str
    source: str
    """Where the registry says that the files are."""

    @property
    def address(self) -> str:
        return version_address(self.name, self.version)


def is_model_uri(location: object) -> bool:
    """Return whether a location names a model in the registry, rather than a folder or an s3:// URI."""
    return str(location).startswith("models:")


def check_model_name(name: str) -> None:
    """A name goes into registry queries and the endpoint's path, so it must be plain in both."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise UserError(f"'{name}' cannot name a model. Use up to 100 letters, digits, '-', '_' and '.'.")


def parse_address(address: str) -> re.Match[str]:
    """The `name`, and the `alias` or the `version`."""
    if parts := re.fullmatch(MODEL_ADDRESS, address):
        return parts
    raise UserError(f"Cannot read '{address}'. Write models:/NAME@ALIAS or models:/NAME/VERSION.")


def version_address(name: str, version: int | str) -> str:
    return f"models:/{name}/{version}"


def as_address(model: str, alias: str) -> str:
    """An address as it is; a bare name stands for that model's `alias`."""
    if is_model_uri(model):
        return model
    check_model_name(model)
    return f"models:/{model}@{alias}"
