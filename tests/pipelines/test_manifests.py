import pytest
import yaml

from tests.components.site import MANIFESTS

pytestmark = pytest.mark.slow
STRICTLY = "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors"


@pytest.fixture(scope="module")
def drones(cluster):
    """A namespace whose pods must meet the strictest of Kubernetes' security standards."""
    if "drones" not in cluster.kubectl("get", "namespaces", "-o", "name"):
        cluster.kubectl("create", "namespace", "drones")
    cluster.kubectl(
        "label", "--overwrite", "namespace", "drones", "pod-security.kubernetes.io/warn=restricted"
    )
    return "-n", "drones"


@pytest.mark.parametrize("folder", ["base", "mlflow", "site"])
def test_the_api_server_accepts_each_kustomization(cluster, drones, folder):
    assert "created" in cluster.kubectl(*STRICTLY, *drones, "-k", MANIFESTS / folder)


def test_the_api_server_accepts_the_secret_templates_and_refuses_a_misspelling(cluster, drones):
    assert cluster.kubectl(*STRICTLY, *drones, "-f", MANIFESTS / "secrets").count("created") == 2
    misspelt = (MANIFESTS / "secrets" / "uavseg.yaml").read_text().replace("stringData", "strData")
    with pytest.raises(RuntimeError, match="strData"):
        cluster.kubectl(*STRICTLY, *drones, "-f", "-", input=misspelt)


def test_the_api_server_accepts_the_istio_examples(cluster, drones):
    assert cluster.kubectl(*STRICTLY, *drones, "-f", MANIFESTS / "istio").count("created") == 3


def test_no_istio_example_opens_a_whole_namespace_or_admits_everyone():
    documents = [each for path in MANIFESTS.glob("istio/*") for each in yaml.safe_load_all(path.read_text())]
    policies = [each["spec"] for each in documents if each["kind"] == "AuthorizationPolicy"]
    assert len(policies) == 2
    for policy in policies:
        assert policy["selector"]["matchLabels"]
        assert all(rule["from"] and rule["to"] for rule in policy["rules"])


def test_steps_get_no_right_beyond_their_own(cluster, profile):
    def rights(account):
        listing = cluster.kubectl(
            "auth", "can-i", "--list", "-n", profile, f"--as=system:serviceaccount:{profile}:{account}"
        )
        return {" ".join(line.split()) for line in listing.splitlines()}

    assert rights("default-editor") - rights("someone-else") == {
        "inferenceservices.serving.kserve.io [] [] [get create patch]",
        "pods [] [] [list]",
        "deployments.apps [] [] [get]",
        "revisions.serving.knative.dev [] [] [list]",
        "services.serving.knative.dev [] [] [create]",
        "workflows.argoproj.io [] [] [patch]",
        "trainjobs.trainer.kubeflow.org [] [] [get create delete]",
        "jobs.batch [] [] [get create delete]",
        "persistentvolumeclaims [] [] [list]",
        "pods/log [] [] [get]",
        "events [] [] [list]",
        "workloads.kueue.x-k8s.io [] [] [list]",
    }
