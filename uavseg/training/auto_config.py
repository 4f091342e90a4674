"""Choosing the crop, the batch and the training's length for the dataset and the device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from uavseg.data.dataset import Dataset
from uavseg.inference.engines.engine import resolve_device
from uavseg.inference.tiling import SMALLEST_TILE
from uavseg.networks.factory import build_network
from uavseg.networks.sizes import SIZE_MULTIPLE
from uavseg.resources import local_world_size, memory_budget, world_size
from uavseg.training.data.sampler import labelled_areas
from uavseg.training.data.settings import usual_side
from uavseg.training.presets import shape_settings
from uavseg.training.settings import MAX_STEPS, TrainSettings

LARGEST_CROP = {"cuda": 512, "cpu": 256}
USUAL_BATCH, SMALL_BATCH = 8, 4
STEPS_PER_ROOT_MEGAPIXEL = {"cuda": 400, "cpu": 40}
FEWEST_STEPS, MOST_STEPS = 200, 80_000

PROBED_CROP = 256
USABLE_MEMORY = 0.7
# The weights, their gradients and AdamW's two moments, in float32.
BYTES_PER_PARAMETER = 16


def memory_needs(settings: TrainSettings, class_counts: Sequence[int]) -> tuple[int, float]:
    """The bytes that training takes whatever the batch, and those for each pixel of one dataset's crops.

    The second counts what a float32 backward pass keeps, which is more than mixed precision needs.
    """
    kept: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        kept[id(storage)] = storage
        return tensor

    with torch.device("meta"):
        network = build_network(shape_settings(settings), class_counts)
        images = torch.empty(2 * len(class_counts), PROBED_CROP, PROBED_CROP, 3, dtype=torch.uint8)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            network(images)
    weights = {id(parameter.untyped_storage()) for parameter in network.parameters()}
    maps = sum(storage.nbytes() for key, storage in kept.items() if key not in weights)
    # The loss holds about six float32 copies of the full-size logits.
    per_pixel = maps / (2 * PROBED_CROP**2) + 24 * sum(class_counts)
    return BYTES_PER_PARAMETER * sum(each.numel() for each in network.parameters()), per_pixel


def _fitting_pixels(settings: TrainSettings, datasets: Sequence[Dataset], device: str) -> float:
    """How many pixels a batch may have, over all processes."""
    memory = torch.cuda.mem_get_info()[0] if device == "cuda" else memory_budget() / local_world_size()
    fixed, per_pixel = memory_needs(settings, [len(dataset.manifest.classes) for dataset in datasets])
    return world_size() * max(0, USABLE_MEMORY * memory - fixed) / per_pixel


def fill_in_sizes(settings: TrainSettings, datasets: Sequence[Dataset]) -> TrainSettings:
    """Give the crop size, the batch size and the length a value, at the scale that `settings` have."""
    device = resolve_device(settings.device)
    across, down = settings.factors
    crop = settings.crop_size
    batch = settings.batch_size
    if not crop or not batch:
        room = _fitting_pixels(settings, datasets, device)
        share = world_size()
        if not crop:
            image = usual_side(datasets[0]) * min(across, down)
            fitting = math.sqrt(room / (batch or max(SMALL_BATCH, 2 * share)))
            largest = int(min(image, fitting, LARGEST_CROP[device]))
            crop = max(SMALLEST_TILE, largest // SIZE_MULTIPLE * SIZE_MULTIPLE)
        batch = batch or share * max(2, int(min(USUAL_BATCH, room / crop**2)) // share)
    values = {"crop_size": crop, "batch_size": batch}
    if settings.is_open_ended:
        values["max_steps"] = settings.max_steps or MAX_STEPS[device]
    elif not settings.steps:
        megapixels = sum(labelled_areas(datasets[0])) * across * down / 1e6
        steps = STEPS_PER_ROOT_MEGAPIXEL[device] * math.sqrt(megapixels * USUAL_BATCH / batch)
        values["steps"] = int(min(max(round(steps, -2), FEWEST_STEPS), MOST_STEPS))
    return settings.model_copy(update=values)
