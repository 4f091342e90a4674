"""The example site, a profile on the test cluster, and data in the site's storage."""

from pathlib import Path

import pytest

from tests.components.trainer import admit_trainjob
from uavseg.storage.paths import storage_path

MANIFESTS = Path(__file__).parents[2] / "manifests"
SITE_FILE = MANIFESTS / "site" / "site.yaml"


@pytest.fixture
def profile(namespace, monkeypatch):
    """A namespace with manifests/base, whose name is returned. KUBECONFIG has only the steps' rights."""
    namespace.kubectl("create", "serviceaccount", "default-editor")
    namespace.kubectl("apply", "-k", MANIFESTS / "base")
    namespace.cluster.admit(namespace.name, "TrainJob", admit_trainjob)
    monkeypatch.setenv("KUBECONFIG", namespace.kubeconfig("default-editor"))
    return namespace.name


def uploaded(folder, address):
    for path in folder.rglob("*"):
        if path.is_file():
            storage_path(f"{address}/{path.relative_to(folder)}").upload(path)
    return address


def words(settings):
    return " ".join(f"{key}={value}" for key, value in settings.items())
