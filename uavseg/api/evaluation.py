"""Scoring models."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from uavseg.errors import choose
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import Location, local_output

if TYPE_CHECKING:
    from uavseg.evaluation.evaluate import Evaluation


from uavseg.api.prediction import load_model


def evaluate(
    model: Location,
    dataset: Location,
    split: str | None = None,
    protocol: str = "standard",
    out: Location | None = None,
    **model_options: Any,
) -> tuple["Evaluation", Path]:
    """The scores, and the folder that holds them with the report. `model_options` go to `load_model`."""
    from uavseg.data.dataset import Dataset
    from uavseg.evaluation.evaluate import evaluate
    from uavseg.evaluation.protocols import PROTOCOLS

    rules, data = choose("protocol", protocol, PROTOCOLS), Dataset.open(local_path(dataset))
    folder = local_output(out) if out else None
    return evaluate(load_model(model, **model_options), data, rules, split, folder)
