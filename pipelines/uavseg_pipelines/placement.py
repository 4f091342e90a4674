"""Fitting a step to the site: its image, variables, nodes and retries."""

from typing import Any

from kfp import dsl, kubernetes

from uavseg_components.runtime.site import VOLUMES, Pods, Site
from uavseg_components.runtime.step import PIPELINE_RUN_VARIABLE

# Argo counts this from the first attempt's start, and makes it the deadline of every retry.
RETRY_WINDOW = f"{30 * 24}h"
POLICY_BACKEND = (2, 18)
# Fields that the SDK always writes, and the first backend that does not reject them.
FIELD_BACKENDS = {"secretNameParameter": (2, 14), "optional": (2, 15)}


def _drop_newer_fields(site: Site, value: Any) -> Any:
    if isinstance(value, dict):
        known = [key for key in value if site.backend_is_from(*FIELD_BACKENDS.get(key, ()))]
        return {key: value[key] if key == "labels" else _drop_newer_fields(site, value[key]) for key in known}
    return [_drop_newer_fields(site, each) for each in value] if isinstance(value, list) else value


def _place(site: Site, task: dsl.PipelineTask, pods: Pods, volumes: dict[str, Any]) -> dsl.PipelineTask:
    task.set_container_image(site.image(task.container_spec.image))
    # Thread pools follow the limit, so it has to be there.
    task.set_cpu_request(pods.cpu).set_cpu_limit(pods.cpu)
    task.set_memory_request(pods.memory).set_memory_limit(pods.memory)
    for name, value in site.variables.items():
        task.set_env_variable(name, value)
    for secret, keys in site.secret_keys.items():
        kubernetes.use_secret_as_env(task, secret, {key: key for key in keys})
    kubernetes.use_field_path_as_env(task, PIPELINE_RUN_VARIABLE, "metadata.labels['pipeline/runid']")
    if site.pull_secrets:
        kubernetes.set_image_pull_secrets(task, list(site.pull_secrets))
    for label, value in pods.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in pods.tolerations:
        kubernetes.add_toleration(task, **toleration.model_dump())
    for name, (path, medium) in volumes.items():
        kubernetes.empty_dir_mount(task, name, path, medium=medium)
    task.platform_config = _drop_newer_fields(site, task.platform_config)
    return task


def on_cpu(site: Site, task: dsl.PipelineTask) -> dsl.PipelineTask:
    """Give a task the site's image, variables and Secrets, and the size and nodes of `cpu_steps`."""
    return _place(site, task, site.cpu_steps, {"scratch": VOLUMES["scratch"]})


def on_gpus(site: Site, component: Any, gpus: Any, **inputs: Any) -> dsl.PipelineTask:
    """Add a task that requests `gpus`, a parameter or an output, with the size and nodes of `gpu_steps`."""
    if gpus.channel_type != "String":
        raise TypeError("Kubeflow reads a GPU count as text, and drops an integer. Declare it as `str`.")
    task = component(gpus=gpus, **inputs)
    # Kubeflow drops a count that has no type.
    task.set_accelerator_type(site.accelerator).set_accelerator_limit(gpus)
    return _place(site, task, site.gpu_steps, VOLUMES)


def retried(site: Site, task: dsl.PipelineTask, at_most: int | None = None) -> dsl.PipelineTask:
    """Retry a task as often as the site's `retries` and `at_most` allow."""
    if retries := min(site.retries, at_most or site.retries):
        policy = "Always" if site.backend_is_from(*POLICY_BACKEND) else None
        task.set_retry(retries, "30s", 1, RETRY_WINDOW, policy)
    return task
