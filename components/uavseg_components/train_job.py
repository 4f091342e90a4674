from typing import NamedTuple

from kfp.dsl import Dataset, Input, Model, Output

from uavseg_components.runtime.images import cpu_component


@cpu_component
def train_job(
    data: Input[Dataset],
    model: Output[Model],
    site: str,
    preset: str = "accurate",
    settings: dict = {},  # noqa: B006
    gpus: str = "0",
    revision: str = "none",
    wanted: str = "true",
) -> NamedTuple("Outputs", [("run", str), ("settings_used", dict)]):  # type: ignore[valid-type]
    """Train on several nodes: submit a TrainJob, follow it, and restart it if a node is lost.

    Args:
        site: The site file as JSON.
        preset: The network and its recipe.
        settings: Changes to the preset, such as `{"steps": 5000}`.
        gpus: GPUs on all nodes together.
        revision: The check step's `training_revision`, for Kubeflow's cache key.
        wanted: `false` trains nothing, and gives `none` as the run.
    """
    from uavseg.settings import parse_count
    from uavseg_components.runtime.baseline import parse_baseline
    from uavseg_components.runtime.site import Site
    from uavseg_components.runtime.step import step
    from uavseg_components.runtime.training_job import TrainingJob, skip_training
    from uavseg_components.runtime.trainjob import run_trainjob

    with step():
        if not parse_baseline(wanted):
            return skip_training(model)
        job = TrainingJob.plan(data.path, preset, settings, count := parse_count("gpus", gpus))
        with job.record_failure("follower"):
            run_trainjob(job, Site.model_validate_json(site), count)
        return job.publish(model, revision)
