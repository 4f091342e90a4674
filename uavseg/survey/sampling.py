"""Drawing check points at random within each class of a mask."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uavseg.errors import UserError
from uavseg.storage.paths import Location
from uavseg.survey.labelling import labelling_page
from uavseg.survey.mask import Mask
from uavseg.survey.outputs import new_layer_and_page
from uavseg.survey.points import MAX_POINTS, CheckPoint, write_points

logger = logging.getLogger(__name__)

FEWEST_IN_A_CLASS = 2
MAX_POINTS_ON_A_PAGE = 2000


@dataclass(frozen=True)
class CheckSample:
    """The files of a sample of check points."""

    points: Path
    """The GeoPackage, whose `class` attribute is to be filled in."""
    page: Path | None
    """The page that shows one point at a time. It needs the imagery, and holds at most 2,000 points."""
    count: int
    classes: list[str]
    """The names to choose from, beside `none of these`."""


def allocate(pixels: np.ndarray, count: int) -> np.ndarray:
    """Share out `count` points among classes with so many `pixels`: half equally, and half by their areas.

    The first half measures the rare classes. The second finds what the map has missed in the common ones.
    """
    sizes, most = np.minimum(pixels, FEWEST_IN_A_CLASS), min(MAX_POINTS, pixels.sum())
    if not sizes.sum() <= count <= most:
        raise UserError(f"This mask takes a --count from {sizes.sum():,} to {most:,}, not {count:,}.")
    wanted = count * (1 / np.count_nonzero(pixels) + pixels / pixels.sum()) / 2
    for _ in range(count - sizes.sum()):
        sizes[np.where(sizes < pixels, wanted - sizes, -np.inf).argmax()] += 1
    return sizes


def draw_points(mask: Mask, count: int, seed: int) -> list[CheckPoint]:
    """Draw pixels, of which all in one class are equally likely, and number them in a random order."""
    tally, rng = mask.tally, np.random.default_rng([seed, count])
    ends = tally.pixels.cumsum(0)
    # A pixel is drawn by its rank within its class, so only the blocks that hold points are read again.
    ranks = [
        rng.choice(total, size, replace=False)
        for total, size in zip(ends[-1], allocate(ends[-1], count), strict=True)
    ]
    blocks = [np.searchsorted(ends[:, index], each, side="right") for index, each in enumerate(ranks)]
    pixels = []
    for block in np.unique(np.concatenate(blocks)):
        left, top, width, _ = box = tally.blocks[block]
        ids, starts = mask.read(box), ends[block] - tally.pixels[block]
        for index, label in enumerate(mask.classes):
            if len(here := ranks[index][blocks[index] == block]):
                rows, columns = np.divmod(np.flatnonzero(ids == label.id)[here - starts[index]], width)
                pixels += np.column_stack([left + columns, top + rows]).tolist()
    shuffled = rng.permutation(pixels).tolist()
    return [CheckPoint(tally.checksum, seed, count, number, *at) for number, at in enumerate(shuffled, 1)]


def sample(mask: Mask, out: Path, count: int, seed: int, image: Location | None) -> CheckSample:
    """Write check points to the GeoPackage `out`, and the page for labelling them beside it."""
    page = new_layer_and_page(out)
    if not 0 <= seed < 2**63:
        raise UserError(f"The seed {seed} is negative or too large. Give a number such as 1.")
    with mask.open_imagery(image) as imagery:
        points, text = draw_points(mask, count, seed), None
        if imagery and count <= MAX_POINTS_ON_A_PAGE:
            text = labelling_page(mask, imagery, points, out.with_suffix(".csv").name)
        elif imagery:
            logger.warning(f"A page holds at most {MAX_POINTS_ON_A_PAGE:,} points, so label these in a GIS.")
    write_points(out, mask, points, text)
    return CheckSample(out, page if text else None, count, [label.name for label in mask.classes])
