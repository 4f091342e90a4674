from typing import NamedTuple

from kfp.dsl import Dataset, Input, Model

from uavseg_components.runtime.images import gpu_component


@gpu_component
def score_teacher(
    model: Input[Model], dataset: Input[Dataset], protocol: str = "standard", gpus: str = "0"
) -> NamedTuple(  # type: ignore[valid-type]
    "Outputs",
    [
        ("teacher_miou", float),
        ("megapixels_per_second", float),
        ("teacher_megapixels_per_second", float),
        ("timed_with", str),
    ],
):
    """Score a model's teacher on the split that `evaluate` takes, and time the two in turns on one machine.

    Args:
        model: A model that was trained with a teacher.
        protocol: Which pixels and classes count.
        gpus: The GPUs requested for this step, which fails without them.
    """
    from pathlib import Path

    from uavseg import api
    from uavseg.data import dataset as stored
    from uavseg.errors import UserError, choose
    from uavseg.evaluation.comparison import compare_models
    from uavseg.evaluation.evaluate import default_split, samples_to_score
    from uavseg.evaluation.protocols import PROTOCOLS
    from uavseg.inference.bundle import Bundle
    from uavseg.retry import retry
    from uavseg.settings import NONE
    from uavseg_components.runtime.step import report_outputs, step

    with step(gpus):
        student, data = api.load_model(model.path), stored.Dataset.open(Path(dataset.path))
        if (address := student.info.lineage.settings["teacher"]) == NONE:
            raise UserError("This model had no teacher. Train it with teacher=MODEL.")
        teacher = retry(lambda: api.load_model(address))
        samples, _ = samples_to_score(Bundle.open(Path(model.path)), data, default_split(data))
        both = compare_models([student, teacher], data, samples, choose("protocol", protocol, PROTOCOLS))
        miou, (own, teachers) = both.scores[1].miou, both.seconds_per_megapixel
    report_outputs(teacher_miou=miou)
    return miou, 1 / own, 1 / teachers, f"{student.engine.name}; the teacher with {teacher.engine.name}"
