from typing import NamedTuple

from kfp.dsl import Dataset, Input, Model, Output

from uavseg_components.runtime.images import gpu_component


@gpu_component
def choose_model(
    paired: str,
    unpaired: str,
    dataset: Input[Dataset],
    model: Output[Model],
    protocol: str = "standard",
    gpus: str = "0",
) -> NamedTuple("Outputs", [("run", str), ("winner", str), ("selection", str)]):  # type: ignore[valid-type]
    """Score a paired training and its unpaired baseline on the validation split, and pass on the better.

    Args:
        paired: The `run` of the training on the pairing.
        unpaired: The `run` of the training on the main dataset alone, or `none`.
        protocol: Which pixels and classes count.
        gpus: The GPUs requested for this step, which fails without them.
    """
    from uavseg_components.runtime.baseline import choose_training
    from uavseg_components.runtime.step import report_outputs, step
    from uavseg_components.runtime.training_job import publish_model

    with step(gpus) as logger:
        choice = choose_training(paired, unpaired, dataset.path, protocol)
        logger.info(choice.selection)
        publish_model(choice.run, model)
    report_outputs(winner=choice.winner, selection=choice.selection)
    return choice.run, choice.winner, choice.selection
