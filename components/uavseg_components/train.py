from typing import NamedTuple

from kfp.dsl import Dataset, Input, Model, Output

from uavseg_components.runtime.images import gpu_component


@gpu_component
def train(
    data: Input[Dataset],
    model: Output[Model],
    preset: str = "deeplab-enhanced",
    settings: str = "none",
    gpus: str = "0",
    revision: str = "none",
    wanted: str = "true",
) -> NamedTuple("Outputs", [("run", str), ("settings_used", str)]):  # type: ignore[valid-type]
    """Train on a dataset or a pairing, or resume that training, and export the best weights.

    Args:
        preset: The network and its recipe.
        settings: Changes to the preset, as KEY=VALUE words.
        gpus: The GPUs requested for this step, which fails without them.
        revision: The check step's `training_revision`, for Kubeflow's cache key.
        wanted: `false` trains nothing, and gives `none` as the run.
    """
    from uavseg.settings import parse_count
    from uavseg_components.runtime.baseline import is_wanted
    from uavseg_components.runtime.step import step
    from uavseg_components.runtime.training_job import TrainingJob, skipped

    with step(gpus):
        if not is_wanted(wanted):
            return skipped(model)
        job = TrainingJob.plan(data.path, preset, settings, count := parse_count("gpus", gpus))
        if count > 1:
            job.train_together(count, count)
        else:
            job.train()
        return job.outputs(model, revision)
