"""Pictures of the images that a model does best and worst on."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from uavseg.classes import IGNORE
from uavseg.evaluation.metrics import score
from uavseg.evaluation.scoring import ScoredImage
from uavseg.imaging.bands import band_names, to_rgb
from uavseg.imaging.overlay import overlay, thumbnail
from uavseg.inference.bundle import BundleInfo
from uavseg.reports.html import data_uri

SHOWN = 3
ERROR_COLOUR = np.array([255, 40, 40], np.uint8)


@dataclass(frozen=True)
class Example:
    """An image's mIoU, and its pictures as data URIs by caption."""

    name: str
    miou: float
    pictures: dict[str, str]


class BestWorstExamples:
    """Collects the best and worst images by mIoU, in memory that does not grow with the dataset."""

    def __init__(self, info: BundleInfo, unscored: Collection[int]) -> None:
        self._classes, self._bands, self._unscored = info.classes, band_names(info.bands), unscored
        self._kept: list[Example] = []

    def add(self, image: ScoredImage) -> None:
        """Keep pictures of the image if it is among the best or the worst so far."""
        # One stray pixel of an absent class should not sink an image, so only its own classes count.
        left_out = {*self._unscored, *np.flatnonzero(image.matrix.sum(1) == 0).tolist()}
        if len(left_out) == len(self._classes):
            return
        miou = score(image.matrix, [label.name for label in self._classes], left_out).miou
        if len(self._kept) == 2 * SHOWN and self._kept[SHOWN - 1].miou <= miou <= self._kept[SHOWN].miou:
            return
        rgb = thumbnail(to_rgb(image.pixels, self._bands))
        truth, predicted = thumbnail(image.truth), thumbnail(image.predicted)
        wrong = (truth != predicted) & (truth != IGNORE)
        pictures = {
            "Image": rgb,
            "Truth": overlay(rgb, truth, self._classes),
            "Prediction": overlay(rgb, predicted, self._classes),
            "Errors": np.where(wrong[..., None], ERROR_COLOUR, rgb // 2),
        }
        self._kept.append(Example(image.name, miou, {title: data_uri(p) for title, p in pictures.items()}))
        self._kept.sort(key=lambda example: example.miou)
        del self._kept[SHOWN:-SHOWN]

    def groups(self) -> dict[str, list[Example]]:
        """Return the examples under the report's two headings."""
        half = len(self._kept) // 2
        return {"Best images": self._kept[half:][::-1], "Worst images": self._kept[:half]}
