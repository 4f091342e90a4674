"""The table of docs/design/connections.md, against the overlay and each release's own policies."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.kube.policies import Pod, Request, mesh_admits, network_admits
from tests.kube.releases import GATEWAY_WITH_TOKEN, PROFILE_LABELS, RELEASES, contributor_policy, owner_policy
from uavseg.errors import UserError
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.site import Site
from uavseg_pipelines.overlay import OverlayRequest, fit_site, write_overlay
from uavseg_pipelines.profile import check_profile
from uavseg_serving.deploy.manifest import build_predictor
from uavseg_serving.deploy.settings import DeploySettings

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "design" / "connections.md"
OWNER, CONTRIBUTOR, NEWCOMER = "ana@example.org", "o'neil@example.org", "new@example.org"
# A name that YAML would take for a number, and one that starts like it.
PROFILE, OTHER = "2027", "2027-b"
USERS = {
    "": [""],
    "a member": [OWNER, CONTRIBUTOR],
    "a new member": [NEWCOMER],
    # The owner of Kubeflow's example profile, whom the manifests name too.
    "a stranger": ["user@example.com"],
    # Dex leaves the name out of a token that was asked for without the scope `email`.
    "a nameless user": [""],
    "its own token": [""],
    "a program": [f"system:serviceaccount:{PROFILE}:default-editor"],
    "another profile's program": [f"system:serviceaccount:{OTHER}:default-editor"],
}
REQUESTS = {
    "prediction": ["POST /v1/models/farm:predict", "POST /v2/models/farm/infer"],
    "registry call": ["POST /api/2.0/mlflow/model-versions/create"],
    "S3 call": ["PUT /mlpipeline/key"],
    "SQL": [" "],
}


def read_rows():
    lines = [line for line in PAGE.read_text().splitlines() if line.startswith("| ")]
    names, *rows = ([cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(names, row, strict=True)) for row in rows]


def render(cluster, folder, namespace):
    write_overlay(folder, StepCluster(namespace), {"registry": "registry.example.com"})
    return list(yaml.safe_load_all(cluster.kubectl("kustomize", folder)))


def find_pods(release, overlay):
    prometheus = {"app.kubernetes.io/name": "prometheus"}
    labels = build_predictor("farm", PROFILE, DeploySettings(), "knative", "http://mlflow")["labels"]
    with_token = build_predictor("farm", PROFILE, DeploySettings(token_secret="farm"), "knative", None)
    pods = release.pods | {
        "Browser": None,
        "Prometheus": Pod("monitoring", prometheus),
        # KServe adds the second label.
        "Predictor": Pod(PROFILE, labels | {"component": "predictor"}, proxy="sidecar"),
        "Predictor with a token": Pod(
            PROFILE, with_token["labels"] | {"component": "predictor"}, proxy="sidecar"
        ),
        # Kubeflow Pipelines turns a step's sidecar off (v2_template.go), and uavseg a TrainJob's.
        "Step": Pod(PROFILE, {}, "default-editor"),
        "TrainJob pod": Pod(PROFILE, {}, "default-editor"),
        "Notebook": Pod(PROFILE, {}, "default-editor", "sidecar"),
        "Another profile's step": Pod("plain", {}, "default-editor"),
        "Another profile's notebook": Pod("plain", {}, "default-editor", "sidecar"),
        "Another profile's Prometheus": Pod("plain", prometheus),
        "Step of another profile with uavseg": Pod(OTHER, {}, "default-editor"),
    }
    names = {"uavseg-mlflow": "MLflow", "uavseg-postgres": "Database", "uavseg-reconciler": "Reconciler"}
    for each in overlay:
        if each["kind"] in ("Deployment", "StatefulSet"):
            template = each["spec"]["template"]
            labels, account = template["metadata"]["labels"], template["spec"].get("serviceAccountName")
            proxy = None if labels.get("sidecar.istio.io/inject") == "false" else "sidecar"
            pod = Pod(each["metadata"]["namespace"], labels, account or "default", proxy)
            pods[names[each["metadata"]["name"]]] = pod
    return pods


def build_requests(row, release, pods):
    caller, _, role = row["Caller"].partition(", for ")
    port = release.store_port if row["Callee"] == "Store" else int(row["Port"])
    for user in USERS[role]:
        for line in REQUESTS.get(row["Request"], [row["Request"]]):
            method, path = line.split(" ")
            yield Request(
                pods[caller],
                pods[row["Callee"]],
                port,
                method,
                path,
                headers={"kubeflow-userid": user, "authorization": "Bearer token" if role else ""},
                by_pod_address=row["Address"] == "pod address",
                token_subject=user if row["Callee"] == "Gateway" else "",
            )


def find_wrong_rows(name, objects, pods):
    namespaces, wrong = dict.fromkeys([PROFILE, OTHER, "plain"], PROFILE_LABELS), []
    for row in read_rows():
        expected = row["Identity"], row["Admitted"] == "yes" or name in row["Admitted"].split(", ")
        for request in build_requests(row, RELEASES[name], pods):
            is_admitted = network_admits(objects, request, namespaces) and mesh_admits(objects, request)
            if (request.principal.rpartition("/")[2] or "none", is_admitted) != expected:
                wrong.append(" | ".join(row.values()))
    return wrong


@pytest.fixture(scope="module")
def profiles(cluster):
    """Two profiles, on a cluster that KUBECONFIG points at."""
    for name in (PROFILE, OTHER, "istio-system", "kubeflow"):
        metadata = {"name": name, "labels": {"istio-injection": "enabled"}}
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    for name in (PROFILE, OTHER):
        metadata = {"name": "mlpipeline-minio-artifact", "namespace": name}
        keys = {"accesskey": "key", "secretkey": "secret"}
        cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys})
    policies = [owner_policy(PROFILE, OWNER), contributor_policy(PROFILE, CONTRIBUTOR)]
    cluster.apply(*policies, owner_policy(OTHER, "ben@example.org"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(cluster.kubeconfig))
        yield policies


@pytest.fixture
def install(cluster, profiles):
    """Applies what `doctor` can see of a release."""

    def apply(name):
        for each in RELEASES[name].policies:
            if (each["kind"], each["metadata"]["namespace"]) == ("NetworkPolicy", "istio-system"):
                cluster.apply(each)

    yield apply
    cluster.kubectl("delete", "networkpolicies", "--all", "-n", "istio-system")


@pytest.mark.parametrize("name", RELEASES)
def test_each_connection_is_admitted_or_refused_as_the_table_says(cluster, profiles, install, tmp_path, name):
    install(name)
    overlay = render(cluster, tmp_path / "ours", PROFILE)
    objects = [*RELEASES[name].policies, *profiles, contributor_policy(PROFILE, NEWCOMER), *overlay]
    objects += render(cluster, tmp_path / "theirs", OTHER)
    assert find_wrong_rows(name, objects, find_pods(RELEASES[name], overlay)) == []

    services = {each["metadata"]["name"]: each["spec"] for each in overlay if each["kind"] == "Service"}
    for row in read_rows():
        if row["Callee"] in ("MLflow", "Database"):
            assert services[row["Address"].removesuffix(".drones")]["ports"][0]["port"] == int(row["Port"])


def test_doctor_notices_a_closed_gateway_and_a_change_of_members(cli, cluster, install, tmp_path):
    def mesh():
        found = cli("doctor", "--namespace", OTHER, "--json", expect=2).json
        return next(f"{each['status']}: {each['detail']}" for each in found if each["name"] == "mesh")

    def apply_overlay(folder):
        render(cluster, folder, OTHER)
        cluster.kubectl("apply", "--validate=strict", "-k", folder)

    assert "lacks the policy uavseg-endpoints" in mesh()
    apply_overlay(tmp_path / "before")
    install("26.03")
    assert "NetworkPolicy keeps the pods" in mesh()
    cluster.apply(leaver := contributor_policy(OTHER, CONTRIBUTOR))
    apply_overlay(tmp_path / "after")
    assert mesh().startswith("ok")

    cluster.kubectl("delete", "-f", "-", input=json.dumps(leaver))
    cluster.apply(contributor_policy(OTHER, NEWCOMER))
    assert re.match(f"failed: .* add {NEWCOMER}, remove {CONTRIBUTOR},", mesh())


def test_doctor_notices_a_mesh_in_which_the_policies_do_not_work(cluster, profiles, tmp_path, request):
    def check(**endpoint):
        return check_profile(StepCluster(PROFILE), {OWNER, CONTRIBUTOR}, Site(endpoint=endpoint))

    render(cluster, tmp_path / "site", PROFILE)
    cluster.kubectl("apply", "-k", tmp_path / "site")
    for label, undo, named in (
        ("istio.io/dataplane-mode=ambient", "istio.io/dataplane-mode-", "ambient mode"),
        ("istio-injection=disabled", "istio-injection=enabled", "no sidecar"),
    ):
        cluster.kubectl("label", "--overwrite", "namespace", PROFILE, label)
        with pytest.raises(UserError, match=named):
            check()
        cluster.kubectl("label", "--overwrite", "namespace", PROFILE, undo)

    cluster.apply(GATEWAY_WITH_TOKEN)
    request.addfinalizer(lambda: cluster.kubectl("delete", "-f", "-", input=json.dumps(GATEWAY_WITH_TOKEN)))
    with pytest.raises(UserError, match="autoscaler: hpa"):
        check()
    asked = OverlayRequest(tmp_path, "registry.example.com", "s3://drones/uavseg", None)
    written = fit_site(StepCluster(PROFILE), None, "http://localhost:8080", asked)
    assert OWNER in check(**written["endpoint"])
    assert (written["mlflow_ui"], written["pipelines_ui"]) == ("/mlflow/2027/", "/_/pipeline/?ns=2027")


@pytest.mark.parametrize("name", ["centraldashboard-config", "dashboard-config"])
def test_the_menu_link_keeps_the_dashboards_own(cluster, profiles, tmp_path, name, request):
    def set_links(links):
        data = {"links": json.dumps(links), "settings": "{}"}
        config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}
        cluster.kubectl("apply", "-n", "kubeflow", "-f", "-", input=json.dumps(config))

    links = {"menuLinks": [{"link": "/jupyter/"}], "quickLinks": [{"link": "/pipeline/"}]}
    set_links(links)
    request.addfinalizer(lambda: cluster.kubectl("delete", "configmap", name, "-n", "kubeflow"))
    _, command = write_overlay(tmp_path / "first", StepCluster(PROFILE), {})

    set_links(links | {"externalLinks": []})
    with pytest.raises(RuntimeError):
        cluster.kubectl(*command.split()[1:])
    set_links(links)
    cluster.kubectl(*command.split()[1:])
    data = json.loads(cluster.kubectl("get", "configmap", name, "-n", "kubeflow", "-o", "json"))["data"]
    patched = json.loads(data["links"])
    assert patched["menuLinks"].pop()["link"] == "/mlflow/{ns}/"
    assert (patched, data["settings"]) == (links, "{}")
    assert len(write_overlay(tmp_path / "second", StepCluster(OTHER), {})) == 1
