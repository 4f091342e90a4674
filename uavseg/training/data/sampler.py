"""Batches of crops. A batch is a function of the settings and its number, so a resumed run sees the same."""

import math
from collections.abc import Sequence

import numpy as np

from uavseg.classes import IGNORE
from uavseg.data.augmentation import Augmenter
from uavseg.data.crops import Crop, filling_a_crop, read_crop
from uavseg.data.dataset import Dataset, Sample
from uavseg.data.parts import without_context
from uavseg.errors import UserError
from uavseg.imaging.bands import band_names, input_dtype
from uavseg.training.data.rare_classes import class_places
from uavseg.training.data.settings import RELIT_RECIPES, CropSettings

TRIES_FOR_A_LABELLED_CROP = 10
# For sparse labels.
UNLABELLED_GROUND_SHARE, PASTED_EXAMPLES = 0.25, 2


def labelled_areas(dataset: Dataset) -> list[int]:
    """Return each training sample's labelled area, in pixels at the dataset's ground resolution."""
    return [math.ceil(sum(s.class_pixels) * dataset.ground_factors(s).prod()) for s in dataset.split("train")]


def paste(source: Crop, class_index: int, target: Crop, rng: np.random.Generator) -> Crop:
    """Copy the pixels of one class onto a labelled part of `target`, which gives them a labelled outline."""
    own, labelled = np.flatnonzero(source[1] == class_index), np.flatnonzero(target[1] != IGNORE)
    shift = (0, 0)
    if len(own) and len(labelled):
        start, end = (np.divmod(rng.choice(each), target[1].shape[1]) for each in (own, labelled))
        shift = end[0] - start[0], end[1] - start[1]
    pixels, labels = (np.roll(each, shift, (0, 1)) for each in source)
    mask = labels == class_index
    return np.where(mask[..., None], pixels, target[0]), np.where(mask, labels, target[1])


def _stack(crops: Sequence[Crop]) -> Crop:
    return np.stack([rgb for rgb, _ in crops]), np.stack([labels for _, labels in crops])


class CropSampler:
    """Draws random crops of one dataset's training split."""

    def __init__(self, dataset: Dataset, settings: CropSettings, scale: Sequence[float]) -> None:
        self._dataset, self._settings, self._scale = dataset, settings, scale
        self._samples, self._areas = dataset.split("train"), np.cumsum(labelled_areas(dataset))
        self.labelled_area = int(self._areas[-1])
        if not self.labelled_area:
            raise UserError(f"The training split of {dataset.folder} has no labelled pixel. Add labels.")
        self._sparse = settings.is_sparse(dataset)
        self._places = class_places(dataset) if settings.rare_share or self._sparse else {}
        self._class_pixels = np.array(dataset.manifest.class_pixels("train"))[list(self._places)]
        self._image_pixels = np.array([s.width * s.height - s.nodata_pixels for s in self._samples])

    def draw(self, rng: np.random.Generator) -> Crop:
        """Draw one crop, at a random zoom."""
        scale = np.multiply(self._scale, self._settings.zoom ** rng.uniform(-1, 1)).tolist()
        if self._sparse and self._places:
            return self._among_examples(scale, rng)
        if self._places and rng.random() < self._settings.rare_share:
            return self._around(rng.choice(list(self._places)), scale, rng)
        # An image is drawn in proportion to its labelled area.
        sample = self._samples[np.searchsorted(self._areas, rng.integers(self.labelled_area), side="right")]
        for _ in range(TRIES_FOR_A_LABELLED_CROP):
            pixels, labels = self._read(sample, scale, rng.random(2))
            if labels.min() != IGNORE:
                break
        return pixels, labels

    def anywhere(self, scale: Sequence[float], rng: np.random.Generator) -> Crop:
        """Draw a crop evenly from all of the imagery, labelled or not."""
        number = rng.choice(len(self._samples), p=self._image_pixels / self._image_pixels.sum())
        return self._read(self._samples[number], scale, rng.random(2))

    def _among_examples(self, scale: list[float], rng: np.random.Generator) -> Crop:
        """Draw a crop at an example or on unlabelled ground, and paste other examples onto it."""
        classes = list(self._places)
        if rng.random() < UNLABELLED_GROUND_SHARE:
            crop = self.anywhere(scale, rng)
        else:
            by_area = rng.random() >= self._settings.rare_share
            shares = self._class_pixels / self._class_pixels.sum() if by_area else None
            crop = self._around(rng.choice(classes, p=shares), scale, rng)
        for index in rng.choice(classes, PASTED_EXAMPLES):
            crop = paste(self._around(index, scale, rng), index, crop, rng)
        return crop

    def _around(self, class_index: int, scale: list[float], rng: np.random.Generator) -> Crop:
        number, *point = rng.choice(self._places[class_index])
        sample = self._samples[int(number)]
        sides = np.array([sample.width, sample.height])
        window = self._settings.crop_size / np.array(scale) / self._dataset.ground_factors(sample)
        corner = point * sides - window * rng.uniform(0.1, 0.9, 2)
        return self._read(sample, scale, np.clip(corner / np.maximum(sides - window, 1), 0, 1))

    def _read(self, sample: Sample, scale: Sequence[float], place: np.ndarray) -> Crop:
        return read_crop(self._dataset, sample, self._settings.crop_size, scale, place.tolist())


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
        self._settings, self._share = settings, share
        self.scales = settings.head_scales(datasets)
        self._samplers = [CropSampler(d, settings, s) for d, s in zip(datasets, self.scales, strict=True)]
        pixel_bytes = len(datasets[0].bands) * input_dtype(datasets[0].bands).itemsize + 1
        self.batch_bytes = len(datasets) * settings.batch_size * settings.crop_size**2 * pixel_bytes
        """Of all processes' shares together."""
        relight = settings.relight and settings.augmentation in RELIT_RECIPES
        self._augment = Augmenter(settings.augmentation, band_names(datasets[0].bands), relight)
        self._unlabelled, self._unlabelled_share = None, 0.0
        if unlabelled:
            plain = settings.model_copy(update={"rare_share": 0, "sparse_labels": False})
            self._unlabelled = CropSampler(unlabelled, plain, self.scales[0])
            area = self._unlabelled.labelled_area
            self._unlabelled_share = min(0.5, area / (area + self._samplers[0].labelled_area))

    def __getitem__(self, step: int) -> Crop:
        size = self._settings.batch_size
        positions = range(step * size, (step + 1) * size)[self._share]
        return _stack([self._crop(head, n) for head in range(len(self._samplers)) for n in positions])

    def _crop(self, head: int, position: int) -> Crop:
        settings = self._settings
        if settings.patches:
            epoch, index = divmod(position, settings.patches)
            position = np.random.default_rng([settings.seed, 1, epoch]).permutation(settings.patches)[index]
        rng = np.random.default_rng([settings.seed, 0, head, position])
        if self._unlabelled and not head and rng.random() < self._unlabelled_share:
            pixels, labels = self._unlabelled.draw(rng)
            return self._augment(pixels, np.full_like(labels, IGNORE), rng)
        return self._augment(*self._samplers[head].draw(rng), rng)


class GroundBatches:
    """`batches[n]` holds unaugmented crops from anywhere in the training images, labelled or not."""

    def __init__(self, dataset: Dataset, settings: CropSettings) -> None:
        self._sampler, self._settings = CropSampler(dataset, settings, settings.factors), settings

    def __getitem__(self, batch: int) -> Crop:
        rng, settings = np.random.default_rng([self._settings.seed, 2, batch]), self._settings
        return _stack([self._sampler.anywhere(settings.factors, rng) for _ in range(settings.batch_size)])


class ValidationBatches:
    """Fixed, unaugmented crops on a grid over a split's images; a sample of them if there are many."""

    def __init__(
        self, dataset: Dataset, settings: CropSettings, scale: Sequence[float], split: str = "val"
    ) -> None:
        self._dataset, self._settings, self._scale = dataset, settings, scale
        self.classes = len(dataset.manifest.classes)

        def places(length: int, factor: float) -> list[float]:
            # A pixel too many is not worth a further crop.
            count = math.ceil((length - 1) * factor / settings.crop_size)
            return np.linspace(0, 1, max(1, count)).tolist()

        # A crop of a block's surroundings alone would hold no label.
        samples = [without_context(sample) for sample in dataset.manifest.samples if sample.split == split]
        samples = [filling_a_crop(dataset, sample, settings.crop_size, scale) for sample in samples]
        grid = [
            (sample, (x, y))
            for sample in samples
            for y in places(sample.height, scale[1] * dataset.ground_factors(sample)[1])
            for x in places(sample.width, scale[0] * dataset.ground_factors(sample)[0])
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
