import json
import uuid

import pytest

from tests.components.site import MANIFESTS
from tests.registry.fixtures import painted, shelf  # noqa: F401
from tests.services import install_crd


@pytest.fixture
def profile(cluster, tmp_path, monkeypatch):
    """A namespace with manifests/base, whose name is returned. KUBECONFIG has only the steps' rights."""
    name = f"team-{uuid.uuid4().hex[:8]}"
    for kind in ("inferenceservice", "trainjob"):
        install_crd(cluster, kind)
    cluster.kubectl("create", "namespace", name)
    cluster.kubectl("create", "serviceaccount", "default-editor", "-n", name)
    cluster.kubectl("apply", "-n", name, "-k", MANIFESTS / "base")
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"]["token"] = cluster.kubectl(
        "create", "token", "default-editor", "-n", name
    ).strip()
    config["contexts"][0]["context"]["namespace"] = name
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    return name
