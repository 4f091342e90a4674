"""Versions to deploy, and reading them back from an InferenceService."""

from pathlib import Path

from uavseg.registry.client import connect

MANIFESTS = Path(__file__).parents[3] / "serving" / "manifests"
IMAGE = "registry.example.com/uavseg-serve:0.1.0"
NO_WAIT = {"wait_seconds": 0}

_registered = {}


def add_version(shelf):
    """Return the number of a new version. Its files are those of an earlier test's version of that number."""
    with connect() as client:
        number = len(client.search_model_versions(f"name='{shelf.name}'")) + 1
        if original := _registered.get(number):
            return int(client.copy_model_version(original, shelf.name).version)
    _registered[number] = shelf.add().address
    return number


def move_alias(shelf, version):
    """The call that MLflow's own page makes."""
    with connect() as client:
        client.set_registered_model_alias(shelf.name, "champion", str(version))


def options(**settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def container(service):
    (only,) = service["spec"]["predictor"]["containers"]
    return only


def pinned_version(service):
    arguments = container(service)["args"]
    return int(arguments[arguments.index("--model-version") + 1])
