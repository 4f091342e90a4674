"""What each supported release of Kubeflow admits, as far as it bears on uavseg's connections.

Paths are those of kubeflow/manifests at the tags v1.10.2, v1.11.0 and 26.03. The tag 26.03.1-rc.2 of
kubeflow/community-distribution has the same rules as 26.03.
"""

import re
from dataclasses import dataclass

from tests.kube.policies import Pod

USER = "request.headers[kubeflow-userid]"
# applications/profiles/pss/namespace-labels.yaml
PROFILE_LABELS = {"app.kubernetes.io/part-of": "kubeflow-profile"}


def _gateway(app, istio):
    return Pod("istio-system", {"app": app, "istio": istio}, f"{app}-service-account", "gateway")


# common/istio/istio-install, common/istio/cluster-local-gateway, common/knative and applications/pipeline
PODS = {
    "Gateway": _gateway("istio-ingressgateway", "ingressgateway"),
    "Local gateway": _gateway("cluster-local-gateway", "cluster-local-gateway"),
    "Activator": Pod("knative-serving", {"app": "activator"}, "activator", "sidecar"),
    "Autoscaler": Pod("knative-serving", {"app": "autoscaler"}, "controller", "sidecar"),
    "Pipelines API": Pod("kubeflow", {"app": "ml-pipeline"}, "ml-pipeline", "sidecar"),
}


def _authorization(namespace, name, app=None, annotations=None, **spec):
    metadata = {"namespace": namespace, "name": name, "annotations": annotations or {}}
    if app:
        spec["selector"] = {"matchLabels": {"app": app}}
    kind = {"apiVersion": "security.istio.io/v1", "kind": "AuthorizationPolicy"}
    return kind | {"metadata": metadata, "spec": spec}


def _network(namespace, name, app, peer, port=None):
    rule = {"from": [peer], "ports": [{"port": port}] if port else []}
    spec = {"podSelector": {"matchLabels": {"app": app}} if app else {}, "ingress": [rule]}
    kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    return kind | {"metadata": {"namespace": namespace, "name": name}, "spec": spec}


def _namespace(name):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}


NEIGHBOURS = {"podSelector": {}}
PROFILES = {"namespaceSelector": {"matchLabels": PROFILE_LABELS}}
WITHOUT_TOKEN = {
    "from": [{"source": {"notRequestPrincipals": ["*"]}}],
    "to": [{"operation": {"notPaths": ["/dex/*", "/oauth2/*"]}}],
}
EVERY_RELEASE = [
    # common/istio/istio-install/base and common/istio/cluster-local-gateway/base
    _authorization("istio-system", "global-deny-all"),
    _authorization("istio-system", "istio-ingressgateway", "istio-ingressgateway", rules=[{}]),
    _authorization("istio-system", "cluster-local-gateway", "cluster-local-gateway", rules=[{}]),
    # common/oauth2-proxy/components/istio-external-auth
    _authorization(
        "istio-system", "require-jwt", "istio-ingressgateway", action="DENY", rules=[WITHOUT_TOKEN]
    ),
    # common/knative/knative-serving/base/istio-authorization-policy.yaml
    _authorization("knative-serving", "activator-service", "activator", rules=[{}]),
    # applications/pipeline/upstream/base/installs/multi-user/istio-authorization-config.yaml
    _authorization("kubeflow", "api", "ml-pipeline", rules=[{"when": [{"key": USER, "notValues": ["*"]}]}]),
    # common/networkpolicies/base, which 26.03 moved to common/kubeflow-namespace/base
    _network("kubeflow", "default-allow-same-namespace", None, NEIGHBOURS),
    _network("kubeflow", "ml-pipeline", "ml-pipeline", PROFILES),
]
# 1.11.0 has policies of these names too, but its kustomization puts them into the namespace kubeflow.
CLOSED_GATEWAYS = [
    # common/istio/istio-namespace/base
    _network("istio-system", "default-allow-same-namespace-istio-system", None, NEIGHBOURS),
    _network("istio-system", "from-knative", "cluster-local-gateway", _namespace("knative-serving"), 8080),
    # common/knative/knative-serving/base
    _network("knative-serving", "default-allow-same-namespace-knative-serving", None, NEIGHBOURS),
    _network("knative-serving", "from-gateways", "activator", _namespace("istio-system"), 8012),
]

# common/istio/cluster-local-gateway/overlays/m2m-auth, which tests/knative_install.sh applies from 1.11 on
GATEWAY_WITH_TOKEN = _authorization(
    "istio-system",
    "cluster-local-gateway-require-jwt",
    "cluster-local-gateway",
    action="DENY",
    rules=[{"from": WITHOUT_TOKEN["from"]}],
)


@dataclass(frozen=True)
class Release:
    store: str
    store_port: int
    has_closed_gateways: bool

    @property
    def pods(self):
        return PODS | {"Store": Pod("kubeflow", {"app": self.store}, proxy="sidecar")}

    @property
    def policies(self):
        # applications/pipeline/upstream/third-party, in the store's folder
        store = [
            _authorization("kubeflow", "store", self.store, rules=[{}]),
            _network("kubeflow", "store", self.store, PROFILES, self.store_port),
        ]
        return EVERY_RELEASE + store + (CLOSED_GATEWAYS if self.has_closed_gateways else [])


RELEASES = {
    "1.10": Release("minio", 9000, has_closed_gateways=False),
    "1.11": Release("seaweedfs", 8333, has_closed_gateways=False),
    "26.03": Release("seaweedfs", 8333, has_closed_gateways=True),
}


def _member_rule(user):
    gateway = "cluster.local/ns/istio-system/sa/istio-ingressgateway-service-account"
    return {"from": [{"source": {"principals": [gateway]}}], "when": [{"key": USER, "values": [user]}]}


def owner_policy(namespace, user):
    """profile_controller.go, in kubeflow/kubeflow v1.10.0 and kubeflow/dashboard v2.0.0."""
    rules = [
        _member_rule(user),
        {"when": [{"key": "source.namespace", "values": [namespace]}]},
        {"to": [{"operation": {"paths": ["/healthz", "/metrics", "/wait-for-drain"]}}]},
    ]
    return _authorization(namespace, "ns-owner-access-istio", annotations={"user": user}, rules=rules)


def contributor_policy(namespace, user):
    """access-management/kfam/bindings.go, at the same tags."""
    name = re.sub("[^a-z0-9]+", "-", f"user-{user}")
    return _authorization(namespace, name, annotations={"user": user}, rules=[_member_rule(user)])
