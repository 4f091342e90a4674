"""Whether NetworkPolicies and Istio's AuthorizationPolicies admit one request.

It follows kubernetes.io/docs/concepts/services-networking/network-policies and
istio.io/latest/docs/reference/config/security/authorization-policy. A field that it does not know raises
KeyError, so that no rule is passed over.
"""

from dataclasses import dataclass, field

ROOT_NAMESPACE = "istio-system"
# A sidecar lets this port, which has the merged metrics, bypass its proxy.
STATUS_PORT = 15020


@dataclass(frozen=True)
class Pod:
    namespace: str
    labels: dict
    account: str = "default"
    proxy: str | None = None
    """`sidecar`, `gateway`, or None outside the mesh."""


@dataclass(frozen=True)
class Request:
    caller: Pod | None
    """None comes through a forwarded port, which no NetworkPolicy sees."""
    callee: Pod
    port: int
    method: str = ""
    path: str = ""
    headers: dict = field(default_factory=dict)
    by_pod_address: bool = False
    token_subject: str = ""
    """The subject of a token that the callee has verified."""

    @property
    def principal(self):
        """An identity needs mutual TLS, which a proxy uses only for a Service whose pods have sidecars."""
        if self.caller and self.caller.proxy and self.callee.proxy == "sidecar" and not self.by_pod_address:
            return f"cluster.local/ns/{self.caller.namespace}/sa/{self.caller.account}"
        return ""


def _selects(selector, labels):
    for expression in selector.get("matchExpressions", []):
        is_listed = labels.get(expression["key"]) in expression["values"]
        if is_listed != {"In": True, "NotIn": False}[expression["operator"]]:
            return False
    return selector.get("matchLabels", {}).items() <= labels.items()


def _is_peer(peer, request, namespace_labels):
    caller = request.caller
    if "namespaceSelector" in peer:
        labels = namespace_labels.get(caller.namespace, {}) | {
            "kubernetes.io/metadata.name": caller.namespace
        }
        in_namespace = _selects(peer["namespaceSelector"], labels)
        return in_namespace and _selects(peer.get("podSelector", {}), caller.labels)
    return _selects(peer["podSelector"], caller.labels) and caller.namespace == request.callee.namespace


def network_admits(objects, request, namespace_labels):
    """A pod is open until a policy selects it. From then on, one rule of any such policy must match."""
    specs = [
        each["spec"]
        for each in objects
        if each["kind"] == "NetworkPolicy"
        and each["metadata"]["namespace"] == request.callee.namespace
        and _selects(each["spec"]["podSelector"], request.callee.labels)
    ]
    if not specs or not request.caller:
        return True
    for rule in (rule for spec in specs for rule in spec.get("ingress", [])):
        ports, peers = [each["port"] for each in rule.get("ports", [])], rule.get("from")
        is_peer = not peers or any(_is_peer(peer, request, namespace_labels) for peer in peers)
        if is_peer and (not ports or request.port in ports):
            return True
    return False


def _matches(pattern, value):
    if pattern == "*":
        return bool(value)
    if pattern.startswith("*"):
        return value.endswith(pattern[1:])
    if pattern.endswith("*"):
        return value.startswith(pattern[:-1])
    return value == pattern


def _holds(fields, values):
    """Every field must match one of its patterns, and a field such as `notPaths` none of them."""
    for name, patterns in fields.items():
        value = values[name.removeprefix("not").lower()]
        if any(_matches(pattern, value) for pattern in patterns) == name.startswith("not"):
            return False
    return True


def _rule_matches(rule, request):
    namespace = request.caller.namespace if request.principal else ""
    source = {"principals": request.principal, "namespaces": namespace}
    source["requestprincipals"] = request.token_subject
    operation = {"ports": str(request.port), "methods": request.method, "paths": request.path}
    keys = {"source.namespace": namespace}
    for header in ("authorization", "kubeflow-userid"):
        keys[f"request.headers[{header}]"] = request.headers.get(header, "")
    for condition in rule.get("when", []):
        patterns = {name: value for name, value in condition.items() if name != "key"}
        if not _holds(patterns, {"values": keys[condition["key"]]}):
            return False
    is_from = any(_holds(each["source"], source) for each in rule.get("from", [{"source": {}}]))
    is_to = any(_holds(each["operation"], operation) for each in rule.get("to", [{"operation": {}}]))
    return is_from and is_to


def mesh_admits(objects, request):
    """No DENY rule may match, and one ALLOW rule must if there is such a policy.

    A CUSTOM policy asks the login service, whose answer is the request's `token_subject`.
    """
    if not request.callee.proxy or request.port == STATUS_PORT:
        return True
    verdicts = {"ALLOW": [], "DENY": [], "CUSTOM": []}
    for each in objects:
        if each["kind"] != "AuthorizationPolicy":
            continue
        spec, in_scope = (
            each["spec"],
            each["metadata"]["namespace"] in (ROOT_NAMESPACE, request.callee.namespace),
        )
        if in_scope and _selects(spec.get("selector", {}), request.callee.labels):
            matched = any(_rule_matches(rule, request) for rule in spec.get("rules", []))
            verdicts[spec.get("action", "ALLOW")].append(matched)
    return not any(verdicts["DENY"]) and (not verdicts["ALLOW"] or any(verdicts["ALLOW"]))
