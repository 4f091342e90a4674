from typing import NamedTuple

from kfp.dsl import Artifact, Input

from uavseg_components.runtime.images import cpu_component


@cpu_component
def merge_batch(plan: Input[Artifact], results: Input[list[Artifact]]) -> NamedTuple(  # type: ignore[valid-type]
    "Outputs", [("model", str), ("masks", int)]
):
    """Write the outputs and count the masks. A bad input fails the step once the rest is written."""
    from pathlib import Path

    from uavseg.errors import UserError
    from uavseg.prediction.sharding import Batch, merge
    from uavseg_components.runtime.step import report_outputs, step

    with step():
        predictions = merge(Path(plan.path), [Path(each.path).read_text() for each in results])
        if predictions.failures:
            raise UserError("\n".join(predictions.failures))
    batch = Batch.read(Path(plan.path))
    report_outputs(model=batch.model, masks=len(predictions.masks), out=batch.out)
    return batch.model, len(predictions.masks)
