from typing import NamedTuple

from kfp.dsl import Dataset, Input, Model, Output

from uavseg_components.base import cpu_component


@cpu_component
def train_job(
    data: Input[Dataset],
    model: Output[Model],
    nodes: str,
    preset: str = "deeplab-enhanced",
    settings: str = "none",
    gpus: str = "0",
    revision: str = "none",
    wanted: str = "true",
) -> NamedTuple("Outputs", [("run", str), ("settings_used", str)]):  # type: ignore[valid-type]
    """Train on several nodes: submit a TrainJob, follow it, and restart it if a node is lost.

    Args:
        nodes: The runtime, image and pods as JSON. `uavseg compile` writes it from the site file.
        preset: The network and its recipe.
        settings: Changes to the preset, as KEY=VALUE words.
        gpus: GPUs on all nodes together.
        revision: The check step's `training_revision`, for Kubeflow's cache key.
        wanted: `false` trains nothing, and gives `none` as the run.
    """
    from uavseg.settings import whole_number
    from uavseg_components.baseline import is_wanted
    from uavseg_components.launch import Job, skipped
    from uavseg_components.step import step
    from uavseg_components.trainer import Nodes, run_on_nodes

    with step():
        if not is_wanted(wanted):
            return skipped(model)
        job = Job.plan(data.path, preset, settings, count := whole_number("gpus", gpus))
        with job.recording_failure("follower"):
            run_on_nodes(job, Nodes.model_validate_json(nodes), count)
        return job.outputs(model, revision)
