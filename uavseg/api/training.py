"""Making models."""

import logging
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from uavseg.api.prediction import model_folder
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import Location, local_output

if TYPE_CHECKING:
    from uavseg.inference.bundle import Bundle
    from uavseg.training.train import TrainResult

logger = logging.getLogger(__name__)


def train(data: Location, out: Location, preset: str | None = None, /, **settings: Any) -> "TrainResult":
    """Train or resume, then export. `out` may be an s3:// address. Curves go to MLflow if installed."""
    from uavseg.data.pairing import open_training_data
    from uavseg.training.presets import resolve_settings

    # Mistakes are named before the seconds that importing torch takes.
    resolved = resolve_settings(preset, settings, model_folder)
    open_training_data(folder := local_path(data))
    from uavseg.training.train import Tracker, train, untracked

    tracker: Tracker = untracked
    if find_spec("mlflow"):
        from uavseg.registry.tracking import track_training

        tracker = track_training
    else:
        logger.info("MLflow is not installed, so no curves are kept. The `registry` extra adds it.")
    return train(folder, out, resolved, tracker, model_folder)


def export(run: Location, out: Location, head: str = "0", dataset: Location | None = None) -> "Bundle":
    """With the head's `dataset`, an 8-bit graph is tried."""
    from uavseg.data.dataset import Dataset
    from uavseg.training.export import export

    return export(
        local_path(run), local_output(out), head, Dataset.open(local_path(dataset)) if dataset else None
    )


def presets(classes: int = 12) -> list[Mapping[str, Any]]:
    from uavseg.training.cost import count_parameters
    from uavseg.training.presets import PRESETS, resolve_settings

    return [
        {"name": each.preset, "parameters": count_parameters(each, classes), "backbone": each.backbone}
        for each in (resolve_settings(name, {}) for name in PRESETS)
    ]
