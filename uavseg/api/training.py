"""Pairing datasets and training models."""

import logging
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from uavseg.model_uri import model_folder
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import Location, local_output, storage_path

if TYPE_CHECKING:
    from uavseg.data.pairing import Pairing
    from uavseg.training.train import TrainResult

logger = logging.getLogger(__name__)


class Preset(NamedTuple):
    """A preset's name, its number of parameters and its encoder."""

    name: str
    parameters: int
    backbone: str


def pair(main: Location, auxiliaries: Location | Sequence[Location], out: Location) -> "Pairing":
    """Pair the dataset `main` with one or more others, and write the pairing and its report to `out`."""
    from uavseg.data.pairing import pair

    others = [auxiliaries] if isinstance(auxiliaries, Location) else auxiliaries
    return pair(local_path(main), [local_path(folder) for folder in others], local_output(out))


def train(data: Location, out: Location, preset: str | None = None, /, **settings: Any) -> "TrainResult":
    """Train on a dataset or pairing, or resume the run in `out`, and export the best weights.

    `out` may be an s3:// URI. `settings` change the preset's. Metrics go to MLflow if it is installed.
    """
    from uavseg.data.pairing import open_training_data
    from uavseg.training.cache_key import code_version
    from uavseg.training.presets import resolve_settings, unused_setting_error
    from uavseg.training.run.info import RunInfo

    stored = storage_path(out) / RunInfo.FILE
    earlier = RunInfo.read(local_path(stored.uri).parent) if stored.info() else None
    # Another version's presets may differ from today's.
    begun = earlier.settings if earlier and earlier.code_version != code_version() else None
    resolved = resolve_settings(preset, settings, model_folder, begun)
    unused = unused_setting_error(resolved, open_training_data(folder := local_path(data)))
    # A run that began with such a setting must still resume.
    if unused and not earlier:
        raise unused
    # Imported only now, so that mistakes are named before the seconds that torch takes to load.
    from uavseg.training.train import train, untracked

    if not find_spec("mlflow"):
        logger.info("MLflow is not installed, so no curves are kept. The `registry` extra adds it.")
        return train(folder, out, resolved, untracked, model_folder)
    from uavseg.registry.tracking import track_training

    return train(folder, out, resolved, track_training, model_folder)


def presets(classes: int = 12) -> list[Preset]:
    """List the presets, with their sizes for this many classes."""
    from uavseg.training.cost import count_parameters
    from uavseg.training.presets import PRESETS, resolve_settings

    every = (resolve_settings(name, {}) for name in PRESETS)
    return [Preset(each.preset, count_parameters(each, classes), each.backbone) for each in every]
