"""Fitting `manifests/profile` to a profile of multi-user Kubeflow, and noticing when it no longer fits."""

import json
from pathlib import Path
from typing import Any

from uavseg.errors import UserError
from uavseg_components.runtime.cluster import StepCluster
from uavseg_components.runtime.site import Site

# What the manifests call the profile and its owner.
EXAMPLE_PROFILE, EXAMPLE_OWNER = "drones", '"user@example.com"'
USER_HEADER = "request.headers[kubeflow-userid]"
GATEWAY_POLICIES = "/apis/networking.k8s.io/v1/namespaces/istio-system/networkpolicies"
# Kubeflow's overlay m2m-auth adds this, and its README's script for Knative applies that overlay.
GATEWAY_TOKEN_POLICY = "cluster-local-gateway-require-jwt"
GATEWAY_FILE = "local-gateway.yaml"
# The dashboard's settings, and their name from Kubeflow 26.03.1 on.
DASHBOARD_CONFIGS = "centraldashboard-config", "dashboard-config"
# The dashboard fills in the chosen profile, so one link serves them all.
MLFLOW_LINK = {"type": "item", "text": "MLflow", "link": "/mlflow/{ns}/", "icon": "assessment"}


def _users(policy: dict[str, Any]) -> set[str]:
    """Return the users whom an AuthorizationPolicy names."""
    users = set()
    for rule in policy["spec"].get("rules", []):
        for condition in rule.get("when", []):
            if condition["key"] == USER_HEADER:
                users.update(condition.get("values", []))
    return users


def _policies(cluster: StepCluster) -> dict[str, Any]:
    listing = cluster.find(cluster.path("security.istio.io/v1", "authorizationpolicies"))
    return {policy["metadata"]["name"]: policy for policy in listing.get("items", [])}


def read_members(cluster: StepCluster) -> set[str]:
    """Return the profile's owner and contributors. A namespace that is no profile has none."""
    members = set()
    for policy in _policies(cluster).values():
        # Kubeflow gives each member a policy with this annotation.
        if "user" in policy["metadata"].get("annotations", {}):
            members |= _users(policy)
    return members


def is_gateway_closed(cluster: StepCluster) -> bool:
    """Return whether Kubeflow's NetworkPolicy keeps the profiles from Knative's local gateway."""
    return bool(cluster.find(f"{GATEWAY_POLICIES}/default-allow-same-namespace-istio-system"))


def does_gateway_need_token(cluster: StepCluster) -> bool:
    """Return whether Knative's local gateway refuses every caller without a service account's token."""
    policies = "/apis/security.istio.io/v1/namespaces/istio-system/authorizationpolicies"
    return bool(cluster.find(f"{policies}/{GATEWAY_TOKEN_POLICY}"))


def _require_sidecars(cluster: StepCluster) -> None:
    """The policies go by paths and headers, which only a sidecar sees."""
    labels = cluster.find(cluster.path("v1")).get("metadata", {}).get("labels")
    if labels is None:
        return
    if labels.get("istio.io/dataplane-mode") == "ambient":
        raise UserError(
            f"{cluster.namespace} is in Istio's ambient mode, in which uavseg's policies admit nobody. "
            "Remove its label istio.io/dataplane-mode, and give it istio-injection=enabled."
        )
    if labels.get("istio-injection") != "enabled" and "istio.io/rev" not in labels:
        raise UserError(
            f"The pods of {cluster.namespace} get no sidecar, so its endpoints admit every user who is "
            "logged in. Give the namespace the label istio-injection=enabled."
        )


def fill_in(template: Path, namespace: str, members: set[str]) -> str:
    """Return the text of a file in `manifests/profile`, for this profile."""
    text = template.read_text().replace(EXAMPLE_PROFILE, namespace)
    lines = []
    for line in text.splitlines(keepends=True):
        if EXAMPLE_OWNER in line:
            lines += [line.replace(EXAMPLE_OWNER, json.dumps(member)) for member in sorted(members)]
        else:
            lines.append(line)
    return "".join(lines)


def build_menu_patch(cluster: StepCluster) -> tuple[str, list[dict[str, str]]] | None:
    """Return the dashboard's ConfigMap and a JSON patch that adds MLflow to its menu, unless it is there."""
    for name in DASHBOARD_CONFIGS:
        if config := cluster.find(f"/api/v1/namespaces/kubeflow/configmaps/{name}"):
            break
    else:
        return None
    links = json.loads(before := config["data"]["links"])
    if MLFLOW_LINK["link"] in before:
        return None
    links.setdefault("menuLinks", []).append(MLFLOW_LINK)
    # All links are one string. The test makes the patch fail, should someone have changed them meanwhile.
    return name, [
        {"op": "test", "path": "/data/links", "value": before},
        {"op": "replace", "path": "/data/links", "value": json.dumps(links, indent=2)},
    ]


def check_profile(cluster: StepCluster, members: set[str], site: Site) -> str:
    """Refuse a profile whose endpoints its members or pods cannot call, or that a former member can."""
    policies, namespace = _policies(cluster), cluster.namespace
    remedy = "Write an overlay with `uavseg doctor --write`, and apply it."
    for name in ("uavseg-endpoints", "uavseg-members"):
        if name not in policies:
            raise UserError(f"Istio refuses predictions, as {namespace} lacks the policy {name}. {remedy}")
    _require_sidecars(cluster)
    if does_gateway_need_token(cluster) and site.endpoint.get("autoscaler") not in ("hpa", "keda"):
        raise UserError(
            "Knative's local gateway wants a service account's token, so it refuses steps and people. Put "
            "`autoscaler: hpa` under `endpoint` in the site file, which avoids that gateway."
        )
    if is_gateway_closed(cluster) and not cluster.find(f"{GATEWAY_POLICIES}/uavseg-{namespace}"):
        raise UserError(f"A NetworkPolicy keeps the pods of {namespace} from Knative's gateway. {remedy}")
    listed = _users(policies["uavseg-members"])
    people = {user for user in listed if not user.startswith("system:serviceaccount:")}
    changes = [f"add {user}" for user in sorted(members - listed)]
    changes += [f"remove {user}" for user in sorted(people - members)]
    if changes:
        raise UserError(
            f"The members of {namespace} are not those who may call its endpoints. In the overlay's "
            f"profile/members.yaml, {', '.join(changes)}, and apply the overlay again."
        )
    return f"the endpoints admit the pods of {namespace}, and {', '.join(sorted(members))}"
