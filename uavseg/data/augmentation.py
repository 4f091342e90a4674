"""Augmentation recipes. This is the only module that uses albumentations."""

from collections.abc import Callable, Sequence

import albumentations as A
import cv2
import numpy as np

from uavseg.classes import IGNORE
from uavseg.imaging.bands import COLOURS, HEIGHT

# Without `fill_mask`, what a warp uncovers would be labelled as the first class.
_UNLABELLED_BORDER = {"border_mode": cv2.BORDER_CONSTANT, "fill": 0, "fill_mask": IGNORE}
# Natural logarithms of the gains. Highlights clip, so a photo is darkened further than it is brightened.
EXPOSURES, WHITE_BALANCE = (-0.45, 0.27), 0.12


def _colour() -> list[A.BasicTransform]:
    return [A.RandomBrightnessContrast(0.2, 0.2, p=0.7), A.RGBShift(12, 12, 12, p=0.5)]


# In each recipe, the changes of geometry come first.
RECIPES: dict[str, Callable[[], list[A.BasicTransform]]] = {
    "none": list,
    "aerial": lambda: [A.HorizontalFlip(), *_colour()],
    "nadir": lambda: [A.D4(), *_colour()],
    "csn": lambda: [
        A.D4(),
        A.Rotate(45, p=0.5, **_UNLABELLED_BORDER),
        A.RandomBrightnessContrast(0.2, 0, p=0.5),
        A.GaussNoise(std_range=(0.01, 0.05), p=0.25),
        A.GaussianBlur(sigma_limit=(0.5, 1.5), p=0.25),
    ],
    # The CSN paper's test images: turned, enlarged and seen from another angle.
    "distortion": lambda: [
        A.Affine(scale=(1, 1.5), rotate=(-180, 180), keep_ratio=True, p=1, **_UNLABELLED_BORDER),
        A.Perspective(scale=(0.03, 0.1), p=1, **_UNLABELLED_BORDER),
    ],
}


class Augmenter:
    """Applies one of the RECIPES to an image and its labels. Heights are moved, but never changed.

    With `relight`, an RGB image's exposure and white balance are changed as well.
    """

    def __init__(self, recipe: str, band_names: Sequence[str] = COLOURS, relight: bool = False) -> None:
        transforms, self._band_names = RECIPES[recipe](), tuple(band_names)
        geometry = [each for each in transforms if isinstance(each, A.DualTransform)]
        if self._band_names != COLOURS:
            transforms = [each for each in transforms if not isinstance(each, A.RGBShift)]
        self._transforms = A.Compose(transforms)
        self._geometry = A.Compose(geometry)
        self._relight = relight and self._band_names == COLOURS

    def __call__(
        self, pixels: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the changed pixels and labels, which depend on `rng` alone and not on earlier calls."""
        seed = int(rng.integers(2**31))
        changed, moved_labels = _apply(self._transforms, pixels, labels, seed)
        if HEIGHT in self._band_names:
            is_height = np.array(self._band_names) == HEIGHT
            changed = np.where(is_height, _apply(self._geometry, pixels, labels, seed)[0], changed)
        return _relit(changed, rng) if self._relight else changed, moved_labels


def _relit(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Multiply the colours by random gains, as a change of exposure and white balance does."""
    gains = np.exp(rng.uniform(*EXPOSURES) + rng.uniform(-WHITE_BALANCE, WHITE_BALANCE, 3))
    return cv2.transform(rgb, np.diag(gains)).clip(0, 255)


def _apply(
    transforms: A.Compose, pixels: np.ndarray, labels: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    transforms.set_random_seed(seed)
    cv2.setRNGSeed(seed)
    # Albumentations takes floats from 0 to 1.
    is_float = pixels.dtype != np.uint8
    result = transforms(image=pixels / 255 if is_float else pixels, mask=labels)
    return result["image"] * 255 if is_float else result["image"], result["mask"]
