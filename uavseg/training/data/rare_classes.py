"""Where each class can be found, so that crops can be drawn around rare ones."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import numpy as np

from uavseg.data.dataset import Dataset, Sample
from uavseg.progress import track
from uavseg.resources import cpu_budget

OVERVIEW_SIDE = 1024
MOST_PLACES_IN_AN_IMAGE = 64


def _places_in(dataset: Dataset, number: int, sample: Sample) -> dict[int, np.ndarray]:
    labels = dataset.read_label_overview(sample, OVERVIEW_SIDE)
    rng, places = np.random.default_rng(number), {}
    for index in np.flatnonzero(sample.class_pixels).tolist():
        if len(found := np.flatnonzero(labels == index)):
            # By the root, so that one large region does not crowd out the small ones of other images.
            count = min(MOST_PLACES_IN_AN_IMAGE, math.ceil(math.sqrt(len(found)) / 8))
            rows, columns = np.divmod(rng.choice(found, count), labels.shape[1])
            across, down = (columns + 0.5) / labels.shape[1], (rows + 0.5) / labels.shape[0]
            places[index] = np.stack([np.full(count, number), across, down], 1)
    return places


@lru_cache(maxsize=4)
def class_places(dataset: Dataset) -> dict[int, np.ndarray]:
    """Return rows of a training sample's number and a point in it (0 to 1), for each class that occurs."""
    samples = dataset.split("train")
    with ThreadPoolExecutor(cpu_budget()) as pool:
        finding = pool.map(partial(_places_in, dataset), range(len(samples)), samples)
        found = list(track(finding, "Locating classes", len(samples)))
    present = sorted({index for places in found for index in places})
    return {i: np.concatenate([places[i] for places in found if i in places]) for i in present}
