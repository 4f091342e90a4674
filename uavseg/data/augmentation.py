"""Augmentation recipes. This is the only module that uses albumentations."""

from collections.abc import Callable, Sequence

import albumentations as A
import cv2
import numpy as np

from uavseg.classes import IGNORE
from uavseg.imaging.bands import COLOURS, HEIGHT

# Without `fill_mask`, what a warp uncovers would be labelled as the first class.
_UNLABELLED_BORDER = {"border_mode": cv2.BORDER_CONSTANT, "fill": 0, "fill_mask": IGNORE}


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

# The logarithms of the largest factors of saturation, contrast, gamma and exposure, at a strength of 1.
JITTER = np.array([0.5, 0.4, 0.3, 0.35])
WHITE_BALANCE_JITTER = 0.12


def jitter_colours(
    pixels: np.ndarray, band_names: Sequence[str], strength: float, rng: np.random.Generator
) -> np.ndarray:
    """Show an image as another camera might on another day. Bands share all but saturation and balance."""
    saturation, contrast, gamma, exposure = np.exp(strength * JITTER * rng.uniform(-1, 1, 4)).tolist()
    gains = np.full(len(band_names), 255 * exposure, np.float32)
    if tuple(band_names[:3]) == COLOURS:
        gains[:3] *= np.exp(strength * WHITE_BALANCE_JITTER * rng.uniform(-1, 1, 3))
        mixing = np.eye(len(band_names))
        mixing[:3, :3] = saturation * np.eye(3) + (1 - saturation) / 3
        pixels = cv2.transform(pixels, mixing)
    mean = float(pixels[::8, ::8].mean())

    def tone(values: np.ndarray) -> np.ndarray:
        return (((mean + (values - mean) * contrast) / 255).clip(0, 1) ** gamma * gains).clip(0, 255)

    if pixels.dtype != np.uint8:
        return tone(pixels)
    table = tone(np.arange(256, dtype=np.float32)[:, None, None]).round().astype(np.uint8)
    return cv2.LUT(pixels, table).reshape(pixels.shape)


class Augmenter:
    """Applies one of the RECIPES to an image and its labels. Heights are moved, but never changed.

    With `colour_jitter`, `jitter_colours` takes the place of the recipe's changes of colour.
    """

    def __init__(self, recipe: str, band_names: Sequence[str] = COLOURS, colour_jitter: float = 0) -> None:
        transforms, self._band_names = RECIPES[recipe](), tuple(band_names)
        geometry = [each for each in transforms if isinstance(each, A.DualTransform)]
        if self._band_names != COLOURS:
            transforms = [each for each in transforms if not isinstance(each, A.RGBShift)]
        self._jitter = colour_jitter if transforms else 0
        self._transforms = A.Compose(geometry if self._jitter else transforms)
        self._geometry = A.Compose(geometry)

    def __call__(
        self, pixels: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the changed pixels and labels, which depend on `rng` alone and not on earlier calls."""
        seed = int(rng.integers(2**31))
        changed, moved_labels = _apply(self._transforms, pixels, labels, seed)
        if self._jitter:
            changed = jitter_colours(changed, self._band_names, self._jitter, rng)
        if HEIGHT in self._band_names:
            is_height = np.array(self._band_names) == HEIGHT
            changed = np.where(is_height, _apply(self._geometry, pixels, labels, seed)[0], changed)
        return changed, moved_labels


def _apply(
    transforms: A.Compose, pixels: np.ndarray, labels: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    transforms.set_random_seed(seed)
    cv2.setRNGSeed(seed)
    # Albumentations takes floats from 0 to 1.
    is_float = pixels.dtype != np.uint8
    result = transforms(image=pixels / 255 if is_float else pixels, mask=labels)
    return result["image"] * 255 if is_float else result["image"], result["mask"]
