"""Versions in the MLflow registry."""

from typing import TYPE_CHECKING, Any

from uavseg.api.prediction import model_folder
from uavseg.errors import UserError
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import Location

if TYPE_CHECKING:
    from uavseg.registry.gate import Decision
    from uavseg.registry.history import AliasChange
    from uavseg.registry.versions import Registered


def register(model: Location, name: str, evaluation: Location | None = None) -> "Registered":
    """`evaluation` is a folder written by `evaluate`; by default, the model's newest in the workspace."""
    from uavseg.evaluation.evaluate import Evaluation, evaluations_of
    from uavseg.inference.bundle import Bundle
    from uavseg.registry.versions import register

    bundle = Bundle.open(model_folder(model))
    if evaluation is None:
        found = list(evaluations_of(bundle.info.digest).glob(f"*/{Evaluation.FILE}"))
        if not found:
            raise UserError(
                f"{model} has no scores in the workspace. Run `uavseg evaluate` first, or give --evaluation."
            )
        evaluation = max(found, key=lambda path: path.stat().st_mtime).parent
    return register(bundle, name, local_path(evaluation))


def promote(model: str, dataset: Location | None = None, **options: Any) -> "Decision":
    """Make a version the champion if it passes the gate. `options` go to `registry.promotion.promote`."""
    from uavseg.registry.promotion import promote

    return promote(model, dataset, **options)


def rollback(name: str) -> "AliasChange":
    from uavseg.registry.promotion import rollback

    return rollback(name)


def history(name: str) -> list["AliasChange"]:
    from uavseg.registry.history import history

    return history(name)
