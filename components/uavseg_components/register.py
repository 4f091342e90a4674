from kfp.dsl import Artifact, Input, Model

from uavseg_components.runtime.images import cpu_component


@cpu_component
def register(model: Input[Model], evaluation: Input[Artifact], name: str, selection: str = "none") -> str:
    """Add the model to the MLflow registry with its lineage and scores, and return its address.

    Args:
        name: The registered model that gets a new version.
        selection: How this model was chosen among others, for the version's card and tags.
    """
    from uavseg import api
    from uavseg.retry import retry
    from uavseg.settings import NONE
    from uavseg_components.runtime.step import step

    with step():
        chosen = None if selection == NONE else selection
        return retry(lambda: api.register(model.path, name, evaluation.path, selection=chosen)).address
