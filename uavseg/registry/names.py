"""Names, aliases and models:/ URIs of registered models. Importing this does not load MLflow."""

import re

from uavseg.errors import UserError
from uavseg.storage.documents import Record

CHALLENGER = "challenger"
CHAMPION = "champion"
PIPELINE_RUN_VARIABLE = "UAVSEG_PIPELINE_RUN"
_MODEL_URI = r"models:/(?P<name>[^/@]+)(@(?P<alias>[\w-]+)|/(?P<version>\d+))"


class ResolvedVersion(Record):
    """One version of a registered model, which stays the same wherever the aliases move."""

    name: str
    version: int
    digest: str
    source: str
    """Where the registry says that the files are."""

    @property
    def address(self) -> str:
        """The version's models:/NAME/N URI."""
        return version_address(self.name, self.version)


def is_model_uri(location: object) -> bool:
    """Return whether a location names a model in the registry, rather than a folder or an s3:// URI."""
    return str(location).startswith("models:")


def check_model_name(name: str) -> None:
    """Refuse a name that would not be safe in a registry query or an endpoint's path."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise UserError(f"'{name}' cannot name a model. Use up to 100 letters, digits, '-', '_' and '.'.")


def parse_address(address: str) -> re.Match[str]:
    """Split a models:/ URI into its `name`, and its `alias` or `version`."""
    if parts := re.fullmatch(_MODEL_URI, address):
        return parts
    raise UserError(f"Cannot read '{address}'. Write models:/NAME@ALIAS or models:/NAME/VERSION.")


def version_address(name: str, version: int | str) -> str:
    """Return the models:/ URI of a version."""
    return f"models:/{name}/{version}"


def as_address(model: str, alias: str) -> str:
    """Return a models:/ URI unchanged, or that of `alias` for a bare model name."""
    if is_model_uri(model):
        return model
    check_model_name(model)
    return f"models:/{model}@{alias}"
