"""Pictures of the images that a model does best and worst on."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from uavseg.evaluation.metrics import score
from uavseg.evaluation.scoring import ScoredImage
from uavseg.imaging.bands import band_names, to_rgb
from uavseg.inference.bundle import BundleInfo
from uavseg.reports.html import percent
from uavseg.reports.viewer import View, array_views

SHOWN = 3


@dataclass(frozen=True)
class Example:
    """An image's mIoU and pictures."""

    miou: float
    views: list[View]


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
        name, rgb = f"{image.name} (mIoU {percent(miou)}%)", to_rgb(image.pixels, self._bands)
        layers = {"Truth": image.truth, "Prediction": image.predicted}
        self._kept.append(Example(miou, array_views(name, rgb, layers, self._classes)))
        self._kept.sort(key=lambda example: example.miou)
        del self._kept[SHOWN:-SHOWN]

    def groups(self) -> dict[str, list[View]]:
        """Return the pictures under the report's two headings."""
        half = len(self._kept) // 2
        groups = {"Worst images": self._kept[:half], "Best images": self._kept[half:][::-1]}
        return {title: [view for each in kept for view in each.views] for title, kept in groups.items()}
