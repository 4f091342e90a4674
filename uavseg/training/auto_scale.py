"""Choosing the scale at which a network sees the imagery.

A coarser scale shows more ground in each crop and is cheaper to predict at, while a finer one keeps thin and
small things. The candidates are a factor of two apart, and `scale_probe` estimates each class's IoU at each.
A class's regret at a scale is how far it stays below its own best. The coarsest scale is chosen whose root
mean square regret is near the least. Squaring lets one class that suffers outweigh small gains of many.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from uavseg.data.dataset import Dataset
from uavseg.imaging.bands import band_names
from uavseg.inference.bundle import load_network
from uavseg.inference.engines.engine import resolve_device
from uavseg.inference.scale import scale_for
from uavseg.networks.network import Network
from uavseg.progress import Progress
from uavseg.training.auto_config import LARGEST_CROP, fill_in_sizes
from uavseg.training.build import starting_network
from uavseg.training.data.settings import LARGEST_FACTOR, SMALLEST_FACTOR, Scale, format_scale, usual_side
from uavseg.training.scale_probe import probe
from uavseg.training.settings import TrainSettings
from uavseg.training.source_models import MOST_TEACHER_ZOOM, SourceModels

MOST_ENLARGED = 2
TOLERATED_REGRET = 0.01
# These keep the choice under a fifth of the run's time.
FEWEST_STEPS_TO_CHOOSE = 100
STEPS_PER_PROBED_BATCH = 50
MOST_PROBED_BATCHES = 64


class ScaleChoice(NamedTuple):
    """A scale, and a sentence or two on why it was chosen."""

    scale: Scale
    reason: str


def _known_scale(dataset: Dataset, sources: SourceModels) -> Scale:
    """Return the scale at which the starting model, or else the teacher, would see the dataset."""
    source = sources.start_from or sources.teacher
    if source is None:
        return 1.0, 1.0
    factors = np.clip(scale_for(source.info, dataset.metres_per_pixel), SMALLEST_FACTOR, LARGEST_FACTOR)
    across, down = factors.tolist()
    return across, down


def candidate_scales(settings: TrainSettings, dataset: Dataset, sources: SourceModels) -> list[Scale]:
    """Return the scales to try, coarsest first. At each, the usual image fills at least half of a crop."""
    crop = settings.crop_size or LARGEST_CROP[resolve_device(settings.device)]
    least = min(1, max(SMALLEST_FACTOR, crop / 2 / usual_side(dataset)))
    known = _known_scale(dataset, sources)
    candidates = []
    for power in range(-8, 9):
        scale = known[0] * 2.0**power, known[1] * 2.0**power
        if power and (min(scale) < least or max(scale) > MOST_ENLARGED):
            continue
        if sources.teacher:
            taught_at = scale_for(sources.teacher.info, dataset.metres_per_pixel)
            if np.abs(np.log2(np.divide(scale, taught_at))).max() > math.log2(MOST_TEACHER_ZOOM):
                continue
        candidates.append(scale)
    return candidates or [known]


def coarsest_without_loss(ious: Mapping[Scale, np.ndarray]) -> Scale:
    """Return the scale to work at. `ious` holds each class's IoU by scale, coarsest first."""
    table = np.stack(list(ious.values()))
    # A class that is never found would only dilute the others.
    table = table[:, table.any(0)]
    if not table.size:
        return min(ious, key=lambda scale: abs(math.log2(scale[0])))
    regrets = np.sqrt(np.mean((table.max(0) - table) ** 2, axis=1))
    first = np.flatnonzero(regrets <= regrets.min() + TOLERATED_REGRET)[0]
    return list(ious)[first]


def _reason(ious: Mapping[Scale, np.ndarray], chosen: Scale, dataset: Dataset) -> str:
    scored = np.array(dataset.manifest.class_pixels("val")) > 0
    if not scored.any():
        scored = np.array(dataset.manifest.class_pixels("train")) > 0
    scores = [f"{100 * each[scored].mean():.1f} at {format_scale(scale)}" for scale, each in ious.items()]
    reason = f"A quick probe scored an mIoU of {', '.join(scores)}."
    position = list(ious).index(chosen)
    if position == 0:
        return f"{reason} A finer scale than {format_scale(chosen)} would not pay."
    coarser = list(ious)[position - 1]
    losses = ious[chosen] - ious[coarser]
    name = dataset.manifest.classes[losses.argmax()].name
    return f"{reason} At {format_scale(coarser)}, '{name}' would lose {100 * losses.max():.0f} points of IoU."


def _frozen_network(settings: TrainSettings, dataset: Dataset, sources: SourceModels) -> Network:
    torch.manual_seed(0)
    names = band_names(dataset.bands)
    if sources.start_from is None:
        return starting_network(settings, [len(dataset.manifest.classes)], names)
    network = load_network(sources.start_from)
    network.set_bands(names)
    return network


def choose_scale(settings: TrainSettings, datasets: Sequence[Dataset], sources: SourceModels) -> ScaleChoice:
    """Return the coarsest scale at which no class of the main dataset suffers."""
    main = datasets[0]
    known = _known_scale(main, sources)
    if 0 < settings.step_limit < FEWEST_STEPS_TO_CHOOSE:
        return ScaleChoice(known, f"A run of under {FEWEST_STEPS_TO_CHOOSE} steps tries no other scale.")
    main.prefetch("val", "train")
    network = _frozen_network(settings, main, sources)
    candidates = candidate_scales(settings, main, sources)
    planned = fill_in_sizes(settings.model_copy(update={"scale": known}), datasets).planned_steps
    batches = min(MOST_PROBED_BATCHES, math.ceil(planned / STEPS_PER_PROBED_BATCH))
    ious: dict[Scale, np.ndarray] = {}
    with Progress("Trying scales", len(candidates)) as progress:
        for scale in candidates:
            # Enlarging adds no detail, so it is tried only if the finest scale so far is the best.
            if ious and max(scale) > max(1, *known) and coarsest_without_loss(ious) != list(ious)[-1]:
                break
            at_scale = fill_in_sizes(settings.model_copy(update={"scale": scale}), datasets)
            ious[scale] = probe(network, main, at_scale, batches)
            progress.advance()
    chosen = coarsest_without_loss(ious)
    return ScaleChoice(chosen, _reason(ious, chosen, main))


def resolve_auto_settings(
    settings: TrainSettings, datasets: Sequence[Dataset], sources: SourceModels
) -> tuple[TrainSettings, str | None]:
    """Give each automatic setting a value, and return the reason for the scale if it was one of them."""
    if settings.scale != "auto":
        return fill_in_sizes(settings, datasets), None
    choice = choose_scale(settings, datasets, sources)
    return fill_in_sizes(settings.model_copy(update={"scale": choice.scale}), datasets), choice.reason
