"""Groups whole held-out images into the places over which scores are resampled.

Images are in one place if they share ground, a held-out site, a run, or a group that the user held out. If
that leaves too few places and the images are laid out, they are grouped by the cells of a grid instead.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import shapely

from uavseg.data.dataset import HELD_OUT, MIN_PLACES, PlaceKind, Sample
from uavseg.data.overlap.layout import Layout, label_patches, members_by_label
from uavseg.ingest.splits.sites import Sites, ties
from uavseg.union_find import label_components

_CELLS = 36


def with_places(images: Sequence[Sample], sites: Sites, is_chosen: np.ndarray) -> list[Sample]:
    """Return the images with their places. `is_chosen` flags those whose side is not the user's choice."""
    sides = np.array([image.split for image in [*images, *sites.images[len(images) :]]])
    is_mixed = sites.in_sites_of(sides == "train")
    placed = [image.model_copy(update={"place": image.group}) for image in images]
    for side in HELD_OUT:
        members = np.flatnonzero(sides[: len(images)] == side)
        labels = _label_places(sites, sides == side, is_chosen, is_mixed)[members]
        is_laid_out = sites.is_laid_out[members].all()
        kind: PlaceKind = "site"
        if is_mixed[members].any():
            kind = "block" if is_laid_out else "run"
        if is_laid_out and 0 < len(set(labels)) < MIN_PLACES:
            labels = _label_cells(sites.layout, members)
            kind = "block"
        places = [members[rows] for rows in members_by_label(labels).values()]
        repeats = Counter(images[place[0]].group for place in places)
        for place in places:
            first = images[place[0]]
            name = first.group if repeats[first.group] == 1 else first.name
            for at in place:
                placed[at] = images[at].model_copy(update={"place": name, "place_kind": kind})
    return placed


def _label_places(sites: Sites, is_in: np.ndarray, is_chosen: np.ndarray, is_mixed: np.ndarray) -> np.ndarray:
    """Label the images that are in one split. `is_mixed` flags those whose site is partly trained on."""
    members = np.flatnonzero(is_in & ~sites.is_gone)
    pairs = ties(dict(zip(members, label_patches(sites.extents[members]), strict=True)))
    groups = {}
    whole_sites = {}
    for at in members:
        is_placed = sites.has_position[at] or sites.is_loose[at]
        if not is_chosen[at] and (sites.scenes[at] or not is_placed):
            groups[at] = sites.images[at].group
        if is_chosen[at] and not is_mixed[at]:
            whole_sites[at] = sites.labels[at]
    pairs += ties(groups) + ties(whole_sites)
    for first, second in pairwise(sites.row):
        is_in_one_site = sites.labels[first] == sites.labels[second]
        if is_in[first] and is_in[second] and is_chosen[first] and is_in_one_site:
            pairs.append((first, second))
    return label_components(len(is_in), pairs)


def _label_cells(layout: Layout, members: np.ndarray) -> np.ndarray:
    """Label images by the cell that their centre lies in. Images that overlap get larger cells."""
    outlines = layout.outlines[members]
    area = shapely.union_all(outlines).area
    overlap = area < 0.95 * shapely.area(outlines).sum()
    side = max(math.sqrt(area / _CELLS), np.median(layout.sides[members]) * (2 if overlap else 1))
    centres = shapely.get_coordinates(shapely.centroid(outlines))
    cells = np.floor((centres - shapely.total_bounds(outlines)[:2]) / side)
    return np.unique(cells, axis=0, return_inverse=True)[1]
