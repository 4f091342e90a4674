"""Writing a site file and a kustomize overlay that fit the cluster, for `uavseg doctor --write`."""

import base64
import json
import os
import secrets
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from uavseg.errors import UserError
from uavseg.settings import validate
from uavseg.storage.atomic import write_together
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.site import CREDENTIALS, Site
from uavseg_components.runtime.trainjob import check_trainjob
from uavseg_pipelines import profile
from uavseg_pipelines.room import count_gpus, fit_sizes

CHECKOUT = Path(__file__).parents[2]
# Kubeflow's own object stores, by the name of their Service. Both hold the bucket `mlpipeline`.
STORE_PORTS = {"seaweedfs": 8333, "minio-service": 9000}
STORE_SECRET = "mlpipeline-minio-artifact"


class OverlayRequest(NamedTuple):
    """What the operator says. Without `storage`, the site uses Kubeflow's own object store."""

    folder: Path
    registry: str
    storage: str | None
    s3_endpoint: str | None


def _fit_nodes(cluster: StepCluster) -> dict[str, Any]:
    """Return the site's GPUs and sizes. A pod for which no node has room would stay Pending."""
    nodes = cluster.list_nodes()
    if not nodes:
        return {}
    usual = Site()
    values: dict[str, Any] = {}
    if most_gpus := max(count_gpus(node, usual.accelerator) for node in nodes):
        toleration = {"key": usual.accelerator, "operator": "Exists", "effect": "NoSchedule"}
        values = {"gpus_per_node": most_gpus, "gpu_steps": {"tolerations": [toleration]}}
    for key, size in fit_sizes(cluster, validate(Site, values)).items():
        values[key] = size | values.get(key, {})
    if "serving.kserve.io" not in cluster.api_groups():
        # Settings for an endpoint would tell `doctor` that KServe is meant to be there.
        values.pop("endpoint", None)
    return values


def _find_store(cluster: StepCluster, is_profile: bool) -> dict[str, str]:
    """Return the site's addresses in Kubeflow's own store."""
    home = cluster.pipelines_namespace()
    remedy = "Give your own bucket as --storage, and its server as --s3-endpoint unless it is on AWS."
    stores = [name for name in STORE_PORTS if cluster.find(f"/api/v1/namespaces/{home}/services/{name}")]
    if not stores:
        raise UserError(
            f"Kubeflow's own object store is not in the namespace {home}, or this account may not see it. "
            + remedy
        )
    if is_profile and stores[0] != "seaweedfs":
        raise UserError(
            f"All profiles share the keys of this Kubeflow's MinIO, and could read your data. {remedy}"
        )
    return {
        # A profile's keys open nothing else that is private to it and never expires.
        "storage": f"s3://mlpipeline/private/{cluster.namespace}/uavseg",
        "s3_endpoint": f"http://{stores[0]}.{home}.svc.cluster.local:{STORE_PORTS[stores[0]]}",
    }


def fit_site(cluster: StepCluster, backend: str | None, host: str, request: OverlayRequest) -> dict[str, Any]:
    """Return a site file's content for the namespace of `cluster`, whose Pipelines API is at `host`."""
    namespace = cluster.namespace
    is_profile = bool(profile.read_members(cluster))
    values: dict[str, Any] = {"backend": backend, "registry": request.registry}
    if request.storage:
        values |= {"storage": request.storage.rstrip("/"), "s3_endpoint": request.s3_endpoint}
    else:
        values |= _find_store(cluster, is_profile)
    values["mlflow"] = f"http://uavseg-mlflow.{namespace}.svc.cluster.local:5000"
    if is_profile:
        values |= {"mlflow_ui": f"/mlflow/{namespace}/", "pipelines_ui": f"/_/pipeline/?ns={namespace}"}
    else:
        # Without a gateway, people forward MLflow's port.
        values |= {"mlflow_ui": "http://127.0.0.1:5000/", "pipelines_ui": f"{host.rstrip('/')}/"}
    values |= _fit_nodes(cluster)
    if profile.does_gateway_need_token(cluster):
        values.setdefault("endpoint", {})["autoscaler"] = "hpa"
    values = {key: value for key, value in values.items() if value}
    site = validate(Site, values)
    with suppress(UserError):
        check_trainjob(cluster, site, 1)
        values["trainer"] = {}
    return values


def _read_store_keys(cluster: StepCluster) -> dict[str, str]:
    if not (found := cluster.find(cluster.path("v1", "secrets", STORE_SECRET))):
        raise UserError(f"The Secret {STORE_SECRET} of {cluster.namespace} is unreadable. Check --namespace.")
    keys = [base64.b64decode(found["data"][name]).decode() for name in ("accesskey", "secretkey")]
    return dict(zip(CREDENTIALS, keys, strict=True))


def _build_secrets(cluster: StepCluster, site: Site, has_own_store: bool) -> list[dict[str, Any]]:
    """Return the Secrets that the namespace lacks. A new password would lock MLflow out of its database."""
    # The keys in an operator's shell may open far more than all of a profile's members should.
    keys = dict.fromkeys(CREDENTIALS, "") if has_own_store else _read_store_keys(cluster)
    server = {
        "MLFLOW_ARTIFACTS_DESTINATION": f"{site.storage}/mlflow",
        "PGPASSWORD": secrets.token_urlsafe(24),
    }
    if site.s3_endpoint:
        server["AWS_ENDPOINT_URL"] = site.s3_endpoint
    return [
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": keys | data}
        for name, data in (("uavseg", site.variables), ("uavseg-mlflow", server))
        if not cluster.find(cluster.path("v1", "secrets", name))
    ]


def _build_profile(cluster: StepCluster, members: set[str]) -> dict[str, str]:
    """Return the files of `manifests/profile`, fitted to this one, by their path in the overlay."""
    texts = {}
    for template in (CHECKOUT / "manifests" / "profile").glob("*.yaml"):
        if template.name != profile.GATEWAY_FILE or profile.is_gateway_closed(cluster):
            texts[f"profile/{template.name}"] = profile.fill_in(template, cluster.namespace, members)
    return texts


def write_overlay(
    folder: Path, cluster: StepCluster, values: dict[str, Any], has_own_store: bool = False
) -> list[str]:
    """Write `site.yaml`, and a kustomization of all that steps and endpoints need, into a new folder.

    Returns the commands that install it. With `has_own_store`, the Secrets' keys are left to be filled in.
    """
    if not (CHECKOUT / "manifests").is_dir():
        raise UserError(
            "--write refers to the manifests of a checkout. Run it from one, after `make install`."
        )
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} already holds files. Write to a new folder, or give its file as --site.")
    site, groups, parts = validate(Site, values), cluster.api_groups(), ["manifests/base", "manifests/mlflow"]
    if "serving.kserve.io" in groups:
        parts += [
            "serving/manifests/reconciler",
            *["serving/manifests/istio"] * ("security.istio.io" in groups),
        ]
    new_secrets = _build_secrets(cluster, site, has_own_store)
    # kustomize takes no absolute path.
    resources = [os.path.relpath(CHECKOUT / part, folder.resolve()) for part in parts]
    resources += ["secrets.yaml"] * bool(new_secrets)
    kustomization: dict[str, Any] = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": resources,
        "transformers": ["namespace.yaml"],
        "images": [{"name": "uavseg-serve", "newName": f"{site.registry}/uavseg-serve"}],
    }
    # The kustomization's own field `namespace` would also move the object that belongs in istio-system.
    transformer = {
        "apiVersion": "builtin",
        "kind": "NamespaceTransformer",
        "metadata": {"name": "uavseg", "namespace": cluster.namespace},
        "unsetOnly": True,
    }
    texts, commands = {}, [f"kubectl apply -k {shlex.quote(str(folder))}"]
    if members := profile.read_members(cluster):
        texts = _build_profile(cluster, members)
        kustomization["components"] = ["profile"]
        if (gateway := f"profile/{profile.GATEWAY_FILE}") in texts:
            resources.append(gateway)
        if menu := profile.build_menu_patch(cluster):
            name, patch = menu
            texts["menu.json"] = json.dumps(patch, indent=2)
            file = shlex.quote(str(folder / "menu.json"))
            commands.append(f"kubectl patch configmap {name} -n kubeflow --type json --patch-file {file}")
    documents = {"site.yaml": values, "kustomization.yaml": kustomization, "namespace.yaml": transformer}
    texts |= {name: yaml.safe_dump(document, sort_keys=False) for name, document in documents.items()}
    write_together({folder / name: text for name, text in texts.items()})
    if new_secrets:
        (folder / ".gitignore").write_text("secrets.yaml\n")
        (folder / "secrets.yaml").touch(0o600)
        (folder / "secrets.yaml").write_text(yaml.safe_dump_all(new_secrets, sort_keys=False))
    return commands
