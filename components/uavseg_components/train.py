from typing import NamedTuple

from kfp.dsl import HTML, Dataset, Input, Model, Output

from uavseg_components.runtime.images import gpu_component


@gpu_component
def train(
    data: Input[Dataset],
    model: Output[Model],
    curves: Output[HTML],
    preset: str = "accurate",
    settings: dict = {},  # noqa: B006
    gpus: str = "0",
    revision: str = "none",
    wanted: str = "true",
    trained: str = "none",
) -> NamedTuple("Outputs", [("run", str), ("settings_used", dict)]):  # type: ignore[valid-type]
    """Train on a dataset or a pairing, or resume that training, and export the best weights.

    Args:
        preset: The network and its recipe.
        settings: Changes to the preset, such as `{"steps": 5000}`.
        gpus: The GPUs requested for this step, which fails without them.
        revision: The check step's `training_revision`, for Kubeflow's cache key.
        wanted: `false` trains nothing, and gives `none` as the run.
        trained: The run that a TrainJob has finished, which this step only passes on.
    """
    from uavseg.settings import NONE, parse_count
    from uavseg_components.runtime.baseline import parse_baseline
    from uavseg_components.runtime.step import restore_integers, step
    from uavseg_components.runtime.training_job import TrainingJob, publish_training, skip_training

    with step(gpus):
        if not parse_baseline(wanted):
            return skip_training(model, curves)
        if trained == NONE:
            job = TrainingJob.plan(data.path, preset, settings, count := parse_count("gpus", gpus))
            if count > 1:
                job.launch_torchrun(count, count)
            else:
                job.train()
            trained = job.run
        model.metadata["revision"] = revision
        return publish_training(trained, restore_integers(settings), model, curves)
