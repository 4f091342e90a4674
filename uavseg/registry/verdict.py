"""The gate's last word on a version, which MLflow shows as one of its tags."""

from uavseg.registry.client import connect
from uavseg.registry.lookup import champion_of, find_model
from uavseg.registry.names import CHAMPION

VERDICT_TAG = "gate"
MAX_TAG_LENGTH = 5000


def record_verdict(name: str, version: int, text: str) -> None:
    """Replace a version's verdict."""
    with connect() as client:
        client.set_model_version_tag(name, str(version), VERDICT_TAG, text[:MAX_TAG_LENGTH])


def read_verdict(name: str, version: int) -> str:
    """Return a version's verdict if it has one, and say which version is the champion now."""
    with connect() as client:
        champion = champion_of(find_model(client, name))
        verdict = client.get_model_version(name, str(version)).tags.get(VERDICT_TAG, "")
    standing = f"The {CHAMPION} is version {champion}." if champion else f"There is no {CHAMPION}."
    return f"{verdict} {standing}".lstrip()
