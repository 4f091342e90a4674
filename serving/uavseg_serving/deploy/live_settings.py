"""The settings that an endpoint has now, which a later `deploy` keeps unless it names them.

They are read back from the InferenceService, so they follow every abort and failed rollout. This is the
inverse of `manifest.build_predictor`.
"""

import re
from typing import Any

from kubernetes.utils import parse_quantity

from uavseg.errors import UserError
from uavseg.settings import NONE, validate
from uavseg_serving.deploy.endpoint import Endpoint, edited_error
from uavseg_serving.deploy.manifest import (
    QUEUE,
    STRATEGY,
    TIME_LIMIT,
    Manifest,
    build_predictor,
    predictor_container,
    token_secret,
)
from uavseg_serving.deploy.settings import RESERVED, DeploySettings

_DEFAULT_IMAGE = r"uavseg-serve(-gpu)?:\d+\.\d+\.\d+"
_OWN_IMAGE = r"(?<![^/])uavseg-serve(-gpu)?(?=:[^/@]+$)"
_PINNED_CPU_IMAGE = r"(?<![^/])uavseg-serve(:[^/@]+)?@"
_ADDED_TO = ("labels", "annotations", "env")
_OF_ONE_DEPLOY = {"name", "namespace", "wait_seconds", "test_url", "test_host"}
_SIZES = {"cpu": "cpu", "memory": "memory", "ephemeral-storage": "scratch"}


def with_live_settings(given: DeploySettings, live: Endpoint, predictor: Manifest) -> DeploySettings:
    """Return the `given` settings, and for all others those of one of the endpoint's predictors."""
    changes = given.model_dump(exclude_unset=True, exclude_none=True)
    try:
        kept = _read_settings(live, predictor)
    except (LookupError, ValueError, UserError) as error:
        raise edited_error(live.name) from error
    # A canary without a token must not open the stable version.
    kept.setdefault("token_secret", token_secret(live.stable_release.predictor))
    if changes.get("capture") == NONE:
        kept.pop("capture_frames", None)
    if changes.get("gpus") == 0:
        kept.pop("accelerator", None)
    # One of the entries may be all that keeps the endpoint private, and a site file names only its own.
    for key in _ADDED_TO:
        if changes.get(key):
            changes[key] = kept.get(key, {}) | changes[key]
    values = {key: value for key, value in kept.items() if key not in given.model_fields_set} | changes
    has_gpu = bool(values.get("gpus"))
    # The image must suit the device, though only one of the two was given.
    if "image" in values and ("image" in changes) != ("gpus" in changes) and (has_gpu or "gpus" in changes):
        values["image"] = _image_for_device(values["image"], has_gpu)
    return validate(DeploySettings, values)


def differing_settings(given: DeploySettings, live: Endpoint) -> dict[str, Any]:
    """Return the stable version's value of each `given` setting that it does not have."""
    predictor = live.stable_release.predictor
    own = with_live_settings(DeploySettings(), live, predictor).model_dump()
    own |= {"autoscaler": live.autoscaler, "image": predictor_container(predictor)["image"]}
    wanted = given.model_dump(exclude_unset=True, exclude=_OF_ONE_DEPLOY)
    return {key: own[key] for key, value in wanted.items() if not _is_met(key, value, own[key])}


def _is_met(key: str, wanted: Any, own: Any) -> bool:
    if wanted and key in _ADDED_TO:
        return all(own.get(name) == value for name, value in wanted.items())
    if wanted and own and key in _SIZES.values():
        # KServe's webhook writes 0.5 as 500m.
        return bool(parse_quantity(wanted) == parse_quantity(own))
    if key == "image":
        # A site file names the CPU image unless it is told of the endpoint's GPU.
        return not wanted or own in (wanted, re.sub(_OWN_IMAGE, "uavseg-serve-gpu", wanted))
    return bool(wanted == own) or (key, wanted) == ("autoscaler", "auto")


def _image_for_device(image: str, has_gpu: bool) -> str:
    if has_gpu and re.search(_PINNED_CPU_IMAGE, image):
        raise UserError(
            f"The endpoint would have a GPU, which {image} cannot use. Give gpus=1 together with the site "
            "file or with the image uavseg-serve-gpu, or give gpus=0."
        )
    return re.sub(_OWN_IMAGE, "uavseg-serve-gpu" if has_gpu else "uavseg-serve", image)


def _read_settings(live: Endpoint, predictor: Manifest) -> dict[str, Any]:
    """Return the settings that build this predictor, without those that have their default."""
    found = _container_settings(predictor_container(predictor)) | _scaling_settings(predictor)
    annotations = predictor.get("annotations", {})
    labels = _without_reserved("labels", predictor.get("labels", {}))
    found |= {
        "token_secret": token_secret(predictor),
        "service_account": predictor.get("serviceAccountName"),
        "pull_secrets": tuple(secret["name"] for secret in predictor.get("imagePullSecrets", [])),
        "node_selector": predictor.get("nodeSelector", {}),
        "tolerations": tuple(predictor.get("tolerations", [])),
        "affinity": predictor.get("affinity", {}),
        "priority_class": predictor.get("priorityClassName"),
        "queue": labels.pop(QUEUE, None),
        "labels": labels,
        "rollout": annotations.get(STRATEGY, "auto"),
        "rollout_seconds": annotations.get(TIME_LIMIT),
    }
    if found.get("target_requests") == min(_default("target_requests"), found["max_requests"]):
        del found["target_requests"]
    settings = {key: value for key, value in found.items() if value != _default(key)}
    rebuilt = build_predictor(live.name, "", validate(DeploySettings, settings), live.autoscaler, "")
    added = {key: value for key, value in annotations.items() if rebuilt["annotations"].get(key) != value}
    added = _without_reserved("annotations", added)
    if added:
        settings["annotations"] = added
    return settings


def _default(key: str) -> Any:
    return DeploySettings.model_fields[key].default


def _without_reserved(setting: str, entries: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if not re.fullmatch(RESERVED[setting], key)}


def _container_settings(container: Manifest) -> dict[str, Any]:
    command = container["command"]

    def option(name: str) -> str:
        return str(command[command.index(name) + 1].replace("$$", "$"))

    variables = {}
    for entry in container["env"]:
        if "valueFrom" not in entry:
            variables[entry["name"]] = entry.get("value", "")
    settings = {
        "max_requests": int(option("--max-requests")),
        "grpc": "--grpc-port" in command,
        "tracking_uri": variables.get("MLFLOW_TRACKING_URI"),
        "env": {key: value.replace("$$", "$") for key, value in _without_reserved("env", variables).items()},
    }
    if "--capture" in command:
        settings["capture"] = option("--capture")
        settings["capture_frames"] = int(option("--capture-frames"))
    # The default image follows the release.
    if not re.fullmatch(_DEFAULT_IMAGE, container["image"]):
        settings["image"] = container["image"]
    for resource, amount in container["resources"]["limits"].items():
        if resource in _SIZES:
            settings[_SIZES[resource]] = amount
        else:
            settings |= {"gpus": 1, "accelerator": resource}
    secret = container["envFrom"][0]["secretRef"]
    if not secret.get("optional"):
        settings["secret"] = secret["name"]
    return settings


def _scaling_settings(predictor: Manifest) -> dict[str, Any]:
    settings = {"min_replicas": predictor["minReplicas"], "max_replicas": predictor["maxReplicas"]}
    if "autoScaling" in predictor:
        external = predictor["autoScaling"]["metrics"][0]["external"]
        settings["prometheus_url"] = external["metric"]["serverAddress"]
        settings["target_requests"] = int(external["target"]["value"])
    elif predictor["scaleMetric"] == "cpu":
        settings["target_cpu"] = predictor["scaleTarget"]
    else:
        settings["target_requests"] = predictor["scaleTarget"]
    return settings
