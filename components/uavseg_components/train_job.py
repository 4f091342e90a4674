from typing import NamedTuple

from kfp.dsl import Dataset, Input, Model, Output

from uavseg_components.runtime.images import cpu_component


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
    from uavseg.settings import parse_count
    from uavseg_components.runtime.baseline import is_wanted
    from uavseg_components.runtime.step import step
    from uavseg_components.runtime.training_job import TrainingJob, skipped
    from uavseg_components.runtime.trainjob import Nodes, run_on_nodes

    with step():
        if not is_wanted(wanted):
            return skipped(model)
        job = TrainingJob.plan(data.path, preset, settings, count := parse_count("gpus", gpus))
        with job.recording_failure("follower"):
            run_on_nodes(job, Nodes.model_validate_json(nodes), count)
        return job.outputs(model, revision)
