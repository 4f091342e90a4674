"""Custom resource definitions (CRDs), built from the Python models that their projects publish.

Such a CRD knows every field and its type, so the API server refuses a misspelt one. It lacks the enums,
patterns and defaults of the project's own file.
"""

import re

ANY_OBJECT = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
ANY_VALUE = {"x-kubernetes-preserve-unknown-fields": True}
SCALARS = {"str": "string", "int": "integer", "bool": "boolean"}


def _from_openapi_model(type_name):
    """The schema of a class that openapi-generator wrote for KServe or Kubernetes."""
    import kserve.models
    import kubernetes.client

    if type_name in SCALARS:
        return {"type": SCALARS[type_name]}
    if item := re.fullmatch(r"list\[(.*)\]", type_name):
        return {"type": "array", "items": _from_openapi_model(item[1])}
    if value := re.fullmatch(r"dict\(str, (.*)\)", type_name):
        return {"type": "object", "additionalProperties": _from_openapi_model(value[1])}
    name = type_name.removeprefix("K8sIoApiApps")
    if not (model := getattr(kserve.models, name, None) or getattr(kubernetes.client, name, None)):
        return ANY_VALUE
    fields = {
        model.attribute_map[key]: _from_openapi_model(kind) for key, kind in model.openapi_types.items()
    }
    return {"type": "object", "properties": fields}


def _from_json_schema(schema, definitions):
    """The schema of a pydantic model, in the form without references and unions that a CRD needs."""
    if "$ref" in schema:
        return _from_json_schema(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        choices = [each for each in schema["anyOf"] if each.get("type") != "null"]
        return _from_json_schema(choices[0], definitions) if len(choices) == 1 else ANY_VALUE
    # The generator's wrapper for a value that is a number or a string.
    if "type" not in schema or "actual_instance" in schema.get("properties", {}):
        return ANY_VALUE
    if schema["type"] == "array":
        return {"type": "array", "items": _from_json_schema(schema["items"], definitions)}
    if "properties" in schema:
        fields = {key: _from_json_schema(each, definitions) for key, each in schema["properties"].items()}
        return {"type": "object", "properties": fields}
    if isinstance(values := schema.get("additionalProperties"), dict):
        return {"type": "object", "additionalProperties": _from_json_schema(values, definitions)}
    return ANY_OBJECT if schema["type"] == "object" else {"type": schema["type"]}


def _trainjob_spec():
    from kubeflow_trainer_api.models import TrainerV1alpha1TrainJobSpec

    schema = TrainerV1alpha1TrainJobSpec.model_json_schema()
    return _from_json_schema(schema, schema["$defs"])


def _authorization_policy_spec():
    """Istio publishes no Python package. These are the fields of its security API that the manifests use."""

    def fields(**schemas):
        return {"type": "object", "properties": schemas}

    def each(schema):
        return {"type": "array", "items": schema}

    words = each({"type": "string"})
    source = fields(principals=words, notPrincipals=words, notRequestPrincipals=words, namespaces=words)
    operation = fields(ports=words, methods=words, paths=words)
    when = each(fields(key={"type": "string"}, values=words, notValues=words))
    rule = fields(**{"from": each(fields(source=source))}, to=each(fields(operation=operation)), when=when)
    return fields(selector=fields(matchLabels=ANY_OBJECT), action={"type": "string"}, rules=each(rule))


# By plural and group: the kind, the version, and what builds the schema of `spec`.
KINDS = {
    "inferenceservices.serving.kserve.io": (
        "InferenceService",
        "v1beta1",
        lambda: _from_openapi_model("V1beta1InferenceServiceSpec"),
    ),
    "services.serving.knative.dev": ("Service", "v1", lambda: ANY_OBJECT),
    "revisions.serving.knative.dev": ("Revision", "v1", lambda: ANY_OBJECT),
    "scaledobjects.keda.sh": ("ScaledObject", "v1alpha1", lambda: ANY_OBJECT),
    "trainjobs.trainer.kubeflow.org": ("TrainJob", "v1alpha1", _trainjob_spec),
    "authorizationpolicies.security.istio.io": ("AuthorizationPolicy", "v1", _authorization_policy_spec),
    "virtualservices.networking.istio.io": ("VirtualService", "v1", lambda: ANY_OBJECT),
    "destinationrules.networking.istio.io": ("DestinationRule", "v1", lambda: ANY_OBJECT),
    "poddefaults.kubeflow.org": ("PodDefault", "v1alpha1", lambda: ANY_OBJECT),
}


def build_crd(name, kind, version, spec=ANY_OBJECT, scope="Namespaced"):
    plural, _, group = name.partition(".")
    schema = {"type": "object", "properties": {"spec": spec, "status": ANY_OBJECT}}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"plural": plural, "kind": kind},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


def build_crds():
    return [build_crd(name, kind, version, spec()) for name, (kind, version, spec) in KINDS.items()]
