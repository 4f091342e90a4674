"""Batches of crops. A batch is a function of the settings and its number, so a resumed run sees the same."""

import math
from collections.abc import Sequence

import numpy as np

from uavseg.classes import IGNORE
from uavseg.data.augmentation import Augmenter
from uavseg.data.crops import Crop, read_crop
from uavseg.data.dataset import Dataset
from uavseg.errors import UserError
from uavseg.training.data.rare_classes import class_places
from uavseg.training.data.settings import CropSettings

TRIES_FOR_A_LABELLED_CROP = 10


def labelled_areas(dataset: Dataset) -> list[int]:
    """Return each training sample's labelled area, in pixels at the dataset's ground resolution."""
    return [math.ceil(sum(s.class_pixels) * dataset.ground_factor(s) ** 2) for s in dataset.split("train")]


def _stack(crops: Sequence[Crop]) -> Crop:
    return np.stack([rgb for rgb, _ in crops]), np.stack([labels for _, labels in crops])


class TrainingBatches:
    """`batches[step]` holds `batch_size` augmented crops of each dataset, one dataset after the other.

    Processes that train together each take their `share` of those crops. Crops of `unlabelled` photos take
    the place of up to half of the main dataset's.
    """

    def __init__(
        self,
        datasets: Sequence[Dataset],
        settings: CropSettings,
        share: slice = np.s_[:],
        unlabelled: Dataset | None = None,
    ) -> None:
        self._datasets, self._settings, self._share = datasets, settings, share
        self.scales = settings.head_scales([dataset.metres_per_pixel for dataset in datasets])
        self._samples = [dataset.split("train") for dataset in datasets]
        # An image is drawn in proportion to its labelled area.
        self._areas = [np.cumsum(labelled_areas(dataset)) for dataset in datasets]
        for dataset, areas in zip(datasets, self._areas, strict=True):
            if not areas[-1]:
                raise UserError(f"The training split of {dataset.folder} has no labelled pixel. Add labels.")
        self._places = [class_places(dataset) if settings.rare_share else [] for dataset in datasets]
        self._augment = Augmenter(settings.augmentation)
        self._unlabelled, self._unlabelled_share = None, 0.0
        if unlabelled:
            self._unlabelled = TrainingBatches([unlabelled], settings.model_copy(update={"rare_share": 0}))
            area = self._unlabelled._areas[0][-1]
            self._unlabelled_share = min(0.5, area / (area + self._areas[0][-1]))

    def __getitem__(self, step: int) -> Crop:
        size = self._settings.batch_size
        positions = range(step * size, (step + 1) * size)[self._share]
        return _stack([self._crop(head, n) for head in range(len(self._datasets)) for n in positions])

    def _crop(self, head: int, position: int) -> Crop:
        settings = self._settings
        if settings.patches:
            epoch, index = divmod(position, settings.patches)
            position = np.random.default_rng([settings.seed, 1, epoch]).permutation(settings.patches)[index]
        rng = np.random.default_rng([settings.seed, 0, head, position])
        scale = np.multiply(self.scales[head], settings.zoom ** rng.uniform(-1, 1)).tolist()
        if self._unlabelled and not head and rng.random() < self._unlabelled_share:
            rgb, labels = self._unlabelled._anywhere(0, scale, rng)
            return self._augment(rgb, np.full_like(labels, IGNORE), rng)
        by_class = self._places[head] and rng.random() < settings.rare_share
        return self._augment(*(self._around_a_class if by_class else self._anywhere)(head, scale, rng), rng)

    def _anywhere(self, head: int, scale: list[float], rng: np.random.Generator) -> Crop:
        areas, size = self._areas[head], self._settings.crop_size
        sample = self._samples[head][np.searchsorted(areas, rng.integers(areas[-1]), side="right")]
        for _ in range(TRIES_FOR_A_LABELLED_CROP):
            rgb, labels = read_crop(self._datasets[head], sample, size, scale, rng.random(2).tolist())
            if labels.min() != IGNORE:
                break
        return rgb, labels

    def _around_a_class(self, head: int, scale: list[float], rng: np.random.Generator) -> Crop:
        places, size = self._places[head], self._settings.crop_size
        number, *point = rng.choice(places[rng.integers(len(places))])
        sample = self._samples[head][int(number)]
        sides = np.array([sample.width, sample.height])
        window = size / np.array(scale) / self._datasets[head].ground_factor(sample)
        corner = point * sides - window * rng.uniform(0.1, 0.9, 2)
        place = np.clip(corner / np.maximum(sides - window, 1), 0, 1)
        return read_crop(self._datasets[head], sample, size, scale, place.tolist())


class ValidationBatches:
    """Fixed, unaugmented crops on a grid over the validation images; a sample of them if there are many."""

    def __init__(self, dataset: Dataset, settings: CropSettings, scale: Sequence[float]) -> None:
        self._dataset, self._settings, self._scale = dataset, settings, scale
        self.classes = len(dataset.manifest.classes)

        def places(length: int, factor: float) -> list[float]:
            return np.linspace(0, 1, math.ceil(length * factor / settings.crop_size)).tolist()

        grid = [
            (sample, (x, y))
            for sample in dataset.manifest.samples
            if sample.split == "val"
            for y in places(sample.height, scale[1] * dataset.ground_factor(sample))
            for x in places(sample.width, scale[0] * dataset.ground_factor(sample))
        ]
        chosen = np.random.default_rng(0).permutation(len(grid))[: settings.validation_patches]
        self._grid = [grid[index] for index in sorted(chosen)]

    def __len__(self) -> int:
        return math.ceil(len(self._grid) / self._settings.batch_size)

    def __getitem__(self, batch: int) -> Crop:
        size = self._settings.batch_size
        return _stack(
            [
                read_crop(self._dataset, sample, self._settings.crop_size, self._scale, place)
                for sample, place in self._grid[batch * size : (batch + 1) * size]
            ]
        )
