"""Choosing the scale at which a network sees the imagery.

A coarser scale shows more ground in each crop and is cheaper to predict at, while a finer one keeps thin and
small things. The candidates are a factor of two apart, and `scale_probe` estimates each class's IoU at each.
A class's regret at a scale is how far it stays below its own best. The coarsest scale is chosen whose root
mean square regret is near the least. Squaring lets one class that suffers outweigh small gains of many.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from uavseg.data.dataset import Dataset
from uavseg.imaging.bands import band_names
from uavseg.imaging.decode import MAX_PIXELS
from uavseg.imaging.resampling import resolution_factor
from uavseg.imaging.types import Resolution
from uavseg.inference.bundle import Bundle, load_network
from uavseg.inference.engines.engine import resolve_device
from uavseg.inference.scale import scale_for
from uavseg.networks.network import Network
from uavseg.progress import track
from uavseg.training.auto_config import LARGEST_CROP, fill_in_sizes
from uavseg.training.build import starting_network
from uavseg.training.data.settings import SMALLEST_FACTOR, Scale, format_scale, usual_side
from uavseg.training.scale_probe import probe
from uavseg.training.settings import TrainSettings
from uavseg.training.source_models import MOST_TEACHER_ZOOM, SourceModels

FINEST_SCALE = 2
# A teacher works at its own scale, on all the ground that the student's crops show.
MOST_COARSER_THAN_TEACHER = 2
TOLERATED_REGRET = 0.01
# These keep the choice under a fifth of the run's time.
FEWEST_STEPS_TO_CHOOSE = 100
STEPS_PER_PROBED_BATCH = 50
MOST_PROBED_BATCHES = 64


def _scale_range(settings: TrainSettings, dataset: Dataset) -> tuple[float, float]:
    """The usual image must fill half of a crop, and the largest must stay within the predictor's limit."""
    crop = settings.crop_size or LARGEST_CROP[resolve_device(settings.device)]
    least = max(SMALLEST_FACTOR, crop / 2 / usual_side(dataset))
    largest_image = max(sample.width * sample.height for sample in dataset.split("train"))
    most = min(FINEST_SCALE, math.sqrt(MAX_PIXELS / largest_image))
    return min(1, least), max(1, most)


def _known_scale(settings: TrainSettings, dataset: Dataset, sources: SourceModels) -> Scale:
    """Return the scale at which the starting model, or else the teacher, would see the dataset."""
    source = sources.start_from or sources.teacher
    if source is None:
        return 1.0, 1.0
    factor = resolution_factor(dataset.metres_per_pixel, source.info.metres_per_pixel)
    if factor == 1:
        return source.info.tiling.scale
    factors = factor * np.array(source.info.tiling.scale)
    across, down = factors.clip(*_scale_range(settings, dataset)).tolist()
    return across, down


def _suits_teacher(scale: Scale, teacher: Bundle, dataset: Dataset) -> bool:
    ratios = np.divide(scale, scale_for(teacher.info, Resolution(dataset.metres_per_pixel))).round(6)
    return ratios.min() >= 1 / MOST_COARSER_THAN_TEACHER and ratios.max() <= MOST_TEACHER_ZOOM


def candidate_scales(settings: TrainSettings, dataset: Dataset, sources: SourceModels) -> list[Scale]:
    """Return the scales to try, coarsest first."""
    least, most = _scale_range(settings, dataset)
    known = _known_scale(settings, dataset, sources)
    candidates = []
    for power in range(-8, 9):
        scale = known[0] * 2.0**power, known[1] * 2.0**power
        if scale != known and (min(scale) < least or max(scale) > most):
            continue
        if sources.teacher is None or _suits_teacher(scale, sources.teacher, dataset):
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


def _probe_in_turn(
    network: Network, dataset: Dataset, candidates: Sequence[TrainSettings], known: Scale
) -> dict[Scale, np.ndarray]:
    ious: dict[Scale, np.ndarray] = {}
    for settings in track(candidates, "Trying scales", len(candidates)):
        # Enlarging adds no detail, so it is tried only if the finest scale so far is the best.
        is_enlarged = max(settings.factors) > max(1, *known)
        if is_enlarged and ious and coarsest_without_loss(ious) != list(ious)[-1]:
            continue
        batches = min(MOST_PROBED_BATCHES, math.ceil(settings.planned_steps / STEPS_PER_PROBED_BATCH))
        ious[settings.factors] = probe(network, dataset, settings, batches)
    return ious


def resolve_auto_settings(
    settings: TrainSettings, datasets: Sequence[Dataset], sources: SourceModels
) -> tuple[TrainSettings, str | None]:
    """Give each automatic setting a value, and return the reason for the scale if it was one of them."""

    def at_scale(scale: Scale) -> TrainSettings:
        return fill_in_sizes(settings.model_copy(update={"scale": scale}), datasets)

    if settings.scale != "auto":
        return at_scale(settings.scale), None
    main = datasets[0]
    known = _known_scale(settings, main, sources)
    if 0 < settings.step_limit < FEWEST_STEPS_TO_CHOOSE:
        return at_scale(known), f"A run of under {FEWEST_STEPS_TO_CHOOSE} steps tries no other scale."
    # The sizes are settled first, while the probe holds none of the device's memory.
    candidates = {scale: at_scale(scale) for scale in candidate_scales(settings, main, sources)}
    main.prefetch("val", "train")
    network = _frozen_network(settings, main, sources)
    ious = _probe_in_turn(network, main, list(candidates.values()), known)
    chosen = coarsest_without_loss(ious)
    return candidates[chosen], _reason(ious, chosen, main)
