"""Fitting a step to the site: its image, variables, nodes, scratch space and retries."""

from typing import Any

from kfp import dsl, kubernetes

from uavseg.registry.names import PIPELINE_RUN_VARIABLE
from uavseg.storage.s3 import ENDPOINT_VARIABLES
from uavseg_components.runtime.site import CREDENTIALS, LIGHT, VOLUMES, Pods, Site
from uavseg_components.runtime.step import ACCOUNT_VARIABLE, SITE_PREFIX, WORKFLOW_VARIABLE
from uavseg_components.select_nodes import select_nodes

# Argo counts this from the first attempt's start, and makes it the deadline of every retry.
RETRY_WINDOW = f"{30 * 24}h"
POLICY_BACKEND = (2, 18)
# Fields that the SDK always writes, and the first backend that does not reject them.
FIELD_BACKENDS = {"secretNameParameter": (2, 14), "optional": (2, 15)}
# Kubeflow's launcher shares a step's variables, and would use these for its own artifacts.
STORE_VARIABLES = (*ENDPOINT_VARIABLES, *CREDENTIALS, "AWS_SESSION_TOKEN")
# An autoscaler deletes the pods of a node that it removes, and most backends do not retry a deleted pod.
NO_SCALE_DOWN = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


def _drop_newer_fields(site: Site, value: Any) -> Any:
    if isinstance(value, dict):
        known = [key for key in value if site.backend_is_from(*FIELD_BACKENDS.get(key, ()))]
        users = ("labels", "annotations")
        return {key: value[key] if key in users else _drop_newer_fields(site, value[key]) for key in known}
    return [_drop_newer_fields(site, each) for each in value] if isinstance(value, list) else value


def _names_in_pod(variable: str) -> list[str]:
    """Return the names under which a step gets a variable. It restores the usual one from the private one."""
    if variable in STORE_VARIABLES:
        return [SITE_PREFIX + variable]
    # Kubeflow's MLflow plugin overwrites these.
    return [variable, SITE_PREFIX + variable] if variable.startswith("MLFLOW_") else [variable]


def _set_environment(site: Site, task: dsl.PipelineTask, pods: Pods) -> None:
    for variable, value in site.variables_for(pods).items():
        for name in _names_in_pod(variable):
            task.set_env_variable(name, value)
    for secret, keys in site.secret_keys.items():
        kubernetes.use_secret_as_env(task, secret, {key: _names_in_pod(key)[0] for key in keys})
        if copies := {key: name for key in keys for name in _names_in_pod(key)[1:]}:
            kubernetes.use_secret_as_env(task, secret, copies)
    kubernetes.use_field_path_as_env(task, PIPELINE_RUN_VARIABLE, "metadata.labels['pipeline/runid']")
    kubernetes.use_field_path_as_env(task, ACCOUNT_VARIABLE, "spec.serviceAccountName")


def _place(site: Site, task: dsl.PipelineTask, pods: Pods) -> dsl.PipelineTask:
    task.set_container_image(site.image(task.container_spec.image))
    # Thread pools follow the limit, so it has to be there.
    task.set_cpu_request(pods.cpu).set_cpu_limit(pods.cpu)
    task.set_memory_request(pods.memory).set_memory_limit(pods.memory)
    _set_environment(site, task, pods)
    if site.backend_is_from(2, 16):
        # The backend sets the rest of what a `restricted` namespace asks for.
        kubernetes.set_security_context(task, run_as_non_root=True)
    if site.pull_secrets:
        kubernetes.set_image_pull_secrets(task, list(site.pull_secrets))
    for key, value in site.labels_for(pods).items():
        kubernetes.add_pod_label(task, key, value)
    for key, value in (NO_SCALE_DOWN | site.annotations | pods.annotations).items():
        kubernetes.add_pod_annotation(task, key, value)
    for toleration in pods.tolerations:
        kubernetes.add_toleration(task, **toleration.model_dump())
    if pods.timeout_seconds:
        kubernetes.set_timeout(task, pods.timeout_seconds)
    path, _ = VOLUMES["scratch"]
    if pods.scratch_class:
        kubernetes.add_ephemeral_volume(
            task, "scratch", path, ["ReadWriteOnce"], pods.scratch, pods.scratch_class
        )
    else:
        kubernetes.empty_dir_mount(task, "scratch", path, size_limit=pods.scratch)
    task.platform_config = _drop_newer_fields(site, task.platform_config)
    return task


def _place_on_cpu(site: Site, task: dsl.PipelineTask, pods: Pods) -> dsl.PipelineTask:
    for label, value in pods.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    if affinity := pods.affinity.get("nodeAffinity"):
        kubernetes.add_node_affinity_json(task, affinity)
    return _place(site, task, pods)


def on_cpu(site: Site, task: dsl.PipelineTask) -> dsl.PipelineTask:
    """Give a task the site's image, variables and Secrets, and the size and nodes of `cpu_steps`."""
    return _place_on_cpu(site, task, site.cpu_steps)


def light(site: Site, task: dsl.PipelineTask) -> dsl.PipelineTask:
    """Place a task that only decides or waits on the nodes of `cpu_steps`, where it reserves little."""
    unsized = {"scratch": None, "scratch_class": None, "timeout_seconds": None}
    _place_on_cpu(site, task, site.cpu_steps.model_copy(update=LIGHT["limits"] | unsized))
    return task.set_cpu_request(LIGHT["requests"]["cpu"]).set_memory_request(LIGHT["requests"]["memory"])


def when(site: Site, condition: Any, name: str) -> dsl.If:
    """Return a conditional group. The UI of backend 2.5 cannot find the steps of one that has a name."""
    return dsl.If(condition, name if site.backend_is_from(2, 14) else None)


def on_gpus(site: Site, component: Any, gpus: Any, **inputs: Any) -> dsl.PipelineTask:
    """Add a task that requests `gpus`, a parameter or an output, with the size and nodes of `gpu_steps`."""
    if gpus.channel_type != "String":
        raise TypeError("Kubeflow reads a GPU count as text, and drops an integer. Declare it as `str`.")
    pods, task = site.gpu_steps, component(gpus=gpus, **inputs)
    # Kubeflow drops a count that has no type.
    task.set_accelerator_type(site.accelerator).set_accelerator_limit(gpus)
    kubernetes.empty_dir_mount(task, "shared-memory", *VOLUMES["shared-memory"])
    affinity = pods.affinity.get("nodeAffinity", {})
    if pods.node_selector or affinity:
        # The count is known only at run time, and a step without a GPU must not wait for a GPU node.
        nodes = light(site, select_nodes(gpus=gpus, selector=pods.node_selector, affinity=affinity)).outputs
        kubernetes.add_node_selector_json(task, nodes["node_selector"])
        if affinity:
            kubernetes.add_node_affinity_json(task, nodes["node_affinity"])
    return _place(site, task, pods)


def retried(site: Site, task: dsl.PipelineTask, at_most: int | None = None) -> dsl.PipelineTask:
    """Retry a task as often as the site's `retries` and `at_most` allow. A user's mistake ends the run."""
    if retries := min(site.retries, at_most or site.retries):
        policy = "Always" if site.backend_is_from(*POLICY_BACKEND) else None
        task.set_retry(retries, "30s", 1, RETRY_WINDOW, policy)
        label = "metadata.labels['workflows.argoproj.io/workflow']"
        kubernetes.use_field_path_as_env(task, WORKFLOW_VARIABLE, label)
    return task
