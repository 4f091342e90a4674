"""Augmentation recipes. This is the only module that uses albumentations."""

from collections.abc import Callable

import albumentations as A
import cv2
import numpy as np

from uavseg.classes import IGNORE

# Without `fill_mask`, what a warp uncovers would be labelled as the first class.
_UNLABELLED_BORDER = {"border_mode": cv2.BORDER_CONSTANT, "fill": 0, "fill_mask": IGNORE}


def _colour() -> list[A.BasicTransform]:
    return [A.RandomBrightnessContrast(0.2, 0.2, p=0.7), A.RGBShift(12, 12, 12, p=0.5)]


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
    """Applies one of the RECIPES to an image and its labels."""

    def __init__(self, recipe: str) -> None:
        self._transforms = A.Compose(RECIPES[recipe]())

    def __call__(
        self, rgb: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The result depends on `rng` alone, not on the worker or on what it did before."""
        seed = int(rng.integers(2**31))
        self._transforms.set_random_seed(seed)
        cv2.setRNGSeed(seed)
        result = self._transforms(image=rgb, mask=labels)
        return result["image"], result["mask"]
