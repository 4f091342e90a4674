from typing import NamedTuple

from kfp.dsl import Dataset, Input

from uavseg_components.runtime.images import cpu_component


@cpu_component
def train_job(
    data: Input[Dataset],
    site: str,
    preset: str = "accurate",
    settings: dict = {},  # noqa: B006
    gpus: str = "0",
    revision: str = "none",
) -> NamedTuple("Outputs", [("run", str), ("step_gpus", str)]):  # type: ignore[valid-type]
    """Train in a TrainJob if one node has too few GPUs, and otherwise leave the work to the train step.

    Its outputs are the train step's `trained` and `gpus`.

    Args:
        site: The site file as JSON.
        preset: The network and its recipe.
        settings: Changes to the preset, such as `{"steps": 5000}`.
        gpus: GPUs on all nodes together.
        revision: The check step's `training_revision`, for Kubeflow's cache key.
    """
    from uavseg.settings import NONE, parse_count
    from uavseg_components.runtime.site import Site
    from uavseg_components.runtime.step import step
    from uavseg_components.runtime.training_job import TrainingJob
    from uavseg_components.runtime.trainjob import run_trainjob

    with step() as logger:
        cluster, count = Site.model_validate_json(site), parse_count("gpus", gpus)
        if not cluster.spans_nodes(count):
            logger.info("One node is enough, so the train step does the training.")
            return NONE, gpus
        job = TrainingJob.plan(data.path, preset, settings, count)
        with job.record_failure("follower"):
            run_trainjob(job, cluster, count)
        return job.run, "0"
