"""Writing a site file and a kustomize overlay that fit the cluster, for `uavseg doctor --write`."""

import base64
import json
import os
import secrets
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from kubernetes.utils import parse_quantity

from uavseg.errors import UserError
from uavseg.settings import validate
from uavseg.storage.atomic import write_together
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.site import GpuPods, Site
from uavseg_components.runtime.trainjob import check_trainjob
from uavseg_pipelines import profile

CHECKOUT = Path(__file__).parents[2]
# Kubeflow's own object stores, by the name of their Service. Both hold the bucket `mlpipeline`.
STORE_PORTS = {"seaweedfs": 8333, "minio-service": 9000}
STORE_SECRET = "mlpipeline-minio-artifact"


def _fit_nodes(cluster: StepCluster) -> dict[str, Any]:
    """Return the site's GPU settings. A pod that is larger than every node would stay Pending."""
    accelerator, usual = Site().accelerator, GpuPods()
    nodes = cluster.list_nodes()
    with_gpus = [node for node in nodes if int(node["status"]["allocatable"].get(accelerator, 0))]
    if not (sizes := [node["status"]["allocatable"] for node in with_gpus or nodes]):
        return {}
    size = max(sizes, key=lambda size: (int(size.get(accelerator, 0)), parse_quantity(size["memory"])))
    # A quarter is left for the node's other pods.
    cpu = min(int(usual.cpu), int(parse_quantity(size["cpu"]) * 3 / 4))
    memory = min(parse_quantity(usual.memory), parse_quantity(size["memory"]) * 3 / 4)
    pods: dict[str, Any] = {"cpu": max(1, cpu), "memory": f"{max(1, int(memory / 2**30))}Gi"}
    if not with_gpus:
        return {"gpu_steps": pods}
    pods["tolerations"] = [{"key": accelerator, "operator": "Exists", "effect": "NoSchedule"}]
    return {"gpus_per_node": int(size[accelerator]), "gpu_steps": pods}


def fit_site(cluster: StepCluster, backend: str | None, registry: str) -> dict[str, Any]:
    """Return a site file's content for the namespace of `cluster`, with storage in Kubeflow's own store."""
    home, namespace = cluster.pipelines_namespace(), cluster.namespace
    stores = [name for name in STORE_PORTS if cluster.find(f"/api/v1/namespaces/{home}/services/{name}")]
    if not stores:
        raise UserError(
            f"Kubeflow's own object store is not in the namespace {home}, or this account may not see it. "
            "Copy manifests/site, and fill it in for your bucket."
        )
    values: dict[str, Any] = {"backend": backend} if backend else {}
    values |= {
        "registry": registry,
        # A profile's keys open nothing else that is private to it and never expires.
        "storage": f"s3://mlpipeline/private/{namespace}/uavseg",
        "s3_endpoint": f"http://{stores[0]}.{home}.svc.cluster.local:{STORE_PORTS[stores[0]]}",
        "mlflow": f"http://uavseg-mlflow.{namespace}.svc.cluster.local:5000",
        **_fit_nodes(cluster),
    }
    site = validate(Site, values)
    with suppress(UserError):
        check_trainjob(cluster, site, 1)
        values["trainer"] = {}
    return values


def _build_secrets(cluster: StepCluster, site: Site) -> list[dict[str, Any]]:
    """Return the Secrets that the namespace lacks. A new password would lock MLflow out of its database."""
    if not (found := cluster.find(cluster.path("v1", "secrets", STORE_SECRET))):
        raise UserError(f"The Secret {STORE_SECRET} of {cluster.namespace} is unreadable. Check --namespace.")
    access_key, secret_key = (base64.b64decode(found["data"][k]).decode() for k in ("accesskey", "secretkey"))
    keys = {"AWS_ACCESS_KEY_ID": access_key, "AWS_SECRET_ACCESS_KEY": secret_key}
    server = {
        "AWS_ENDPOINT_URL": site.s3_endpoint,
        "MLFLOW_ARTIFACTS_DESTINATION": f"{site.storage}/mlflow",
        "PGPASSWORD": secrets.token_urlsafe(24),
    }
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


def write_overlay(folder: Path, cluster: StepCluster, values: dict[str, Any]) -> list[str]:
    """Write `site.yaml`, and a kustomization of all that steps and endpoints need, into a new folder.

    Returns the commands that install it.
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
    new_secrets = _build_secrets(cluster, site)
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
