from kfp.dsl import Artifact, Input, Model

from uavseg_components.runtime.images import cpu_component


@cpu_component
def register(model: Input[Model], evaluation: Input[Artifact], name: str, selection: str = "none") -> str:
    """Add the model to the MLflow registry with its lineage and scores, and return its address.

    Args:
        name: The registered model that gets a new version.
        selection: How this model was chosen among others, for the version's card and tags.
    """
    from pathlib import Path

    from uavseg import api
    from uavseg.evaluation.evaluate import Evaluation
    from uavseg.retry import retry
    from uavseg.settings import NONE
    from uavseg_components.runtime.step import report_outputs, step

    with step():
        chosen = None if selection == NONE else selection
        address = retry(lambda: api.register(model.path, name, evaluation.path, selection=chosen)).address
        scores = Evaluation.read(Path(evaluation.path))
    # The steps before this one may have come from the cache, and then have no pod.
    report_outputs(model=address, miou=scores.miou, scored_on=scores.conditions, summary=scores.summary)
    return address
