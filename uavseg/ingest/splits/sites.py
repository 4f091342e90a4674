"""What is known of where a source's images lie, before any of them is held out.

Images that share ground or a scene's name form a site. Within a site, an image is of one of three kinds:

- *Laid out*: its position among the others is known, so a block can be cut out of it.
- *Loose*: its GPS position is known and its heading is not, so it may show anything within its reach.
- Neither: only its name says which frames are its neighbours.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import shapely

from uavseg.data.dataset import Sample
from uavseg.data.overlap.fingerprints import blank_fingerprints
from uavseg.data.overlap.layout import Layout, label_patches, members_by_label
from uavseg.ingest.source.names import natural_order
from uavseg.ingest.splits.blocks import z_order
from uavseg.ingest.splits.footprints import chip_offsets
from uavseg.ingest.splits.groups import identity
from uavseg.ingest.splits.history import ImageSide, recall_sides
from uavseg.union_find import label_components

MOSTLY = 2 / 3
MIN_LINKED = 5
_MOST_SCALE_DRIFT = 4
_BY_POSITION = -1
"""Labels the layout of all images whose position is known."""


class Sites:
    """The source's images, followed by stand-ins for earlier ones that are gone. Arrays cover both."""

    def __init__(
        self,
        images: Sequence[Sample],
        is_scene: Sequence[bool],
        fingerprints: np.ndarray,
        earlier: Mapping[str, ImageSide],
    ) -> None:
        self.count = len(images)
        self.images, self.is_old = recall_sides(images, earlier)
        self.is_gone = np.arange(len(self.images)) >= self.count
        self.had_blocks = np.array([_trains_beside_blocks(image) for image in self.images])
        self.scenes = [image.group if named else "" for image, named in zip(images, is_scene, strict=True)]
        self.names = [identity(image.name).casefold() for image in self.images]
        self._by_name = np.array(sorted(range(len(self.names)), key=lambda at: natural_order(self.names[at])))
        self.layout = _lay_out(self.images, self.count, fingerprints)
        self.has_position = self.layout.is_exact | self.layout.on_earth
        has_reach = ~shapely.is_empty(self.layout.reach)
        self.labels = self._label_sites(has_reach)
        self.is_laid_out = self._find_laid_out(has_reach)
        # The GPS tags of a video that hovers, or has one tag for all frames, say less than its matches.
        is_adrift = has_reach & self.is_laid_out
        self.is_loose = has_reach & ~is_adrift
        self.is_unusable = self.in_sites_of(is_adrift) & ~is_adrift
        """Flags the images of such a video's site, which may show any of its ground."""
        self.extents = np.where(self.is_loose, self.layout.reach, self.layout.outlines)
        """All the ground that each image may show."""
        self.row = self._line_up()

    def in_sites_of(self, members: np.ndarray) -> np.ndarray:
        """Flag the images that share a site with one of these."""
        return np.isin(self.labels, self.labels[members])

    def _label_sites(self, has_reach: np.ndarray) -> np.ndarray:
        """An image with no position and no scene joins those that are named next to it."""
        is_placed = self.has_position | has_reach
        unnamed = [at for at in self._by_name.tolist() if at < self.count and not self.scenes[at]]
        extents = np.where(has_reach, self.layout.reach, self.layout.outlines)
        near = shapely.buffer(extents, self.layout.sides / 20, join_style="mitre")
        pairs = [pair for pair in pairwise(unnamed) if not is_placed[list(pair)].all()]
        pairs += ties({at: scene for at, scene in enumerate(self.scenes) if scene})
        pairs += ties(dict(enumerate(self.names)))
        pairs += ties(dict(enumerate(label_patches(near))))
        pairs += enumerate(self.layout.links.tolist())
        return label_components(len(near), pairs)

    def _find_laid_out(self, has_reach: np.ndarray) -> np.ndarray:
        """Flag the images of each site's one layout. Two layouts of a site could share ground unseen."""
        links = self.layout.links
        layouts = np.where(np.isin(links, links[self.has_position]), _BY_POSITION, links)
        is_in_use = self.is_old & ~has_reach & [image.split != "buffer" for image in self.images]
        weights = np.array([1 + sum(image.class_pixels) for image in self.images])
        flags = np.zeros(len(links), bool)
        for site in map(np.array, members_by_label(self.labels).values()):
            with_blocks = site[self.had_blocks[site]]
            present = site[~self.is_gone[site]]
            if len(with_blocks):
                flags[site] = np.isin(layouts[site], layouts[with_blocks])
            elif len(present):
                flags[present] = _main_layout(layouts[present], weights[present], is_in_use[present])
        return flags & ~_find_oblique(self.layout)

    def _line_up(self) -> np.ndarray:
        """Order the images for runs: by GPS or else by name, with linked ones after the first of them."""
        row = self._by_name[~self.is_loose[self._by_name]].tolist()
        loose = self._by_name[self.is_loose[self._by_name]]
        if len(loose):
            centres = shapely.get_coordinates(shapely.centroid(self.extents[loose]))
            cells = 255 * (centres - centres.min(axis=0)) / (1 + np.ptp(centres, axis=0).max())
            keys = [z_order(x, y) for x, y in cells.astype(int)]
            row += loose[np.argsort(keys, kind="stable")].tolist()
        links = self.layout.links.tolist()
        first_ranks: dict[int, int] = {}
        for rank, at in enumerate(row):
            first_ranks.setdefault(links[at], rank)
        return np.array(sorted(row, key=lambda at: first_ranks[links[at]]))


def ties(keys: Mapping[Any, Hashable]) -> list[tuple[int, int]]:
    """Return pairs that connect the images with equal keys."""
    first: dict[Hashable, int] = {}
    return [(first.setdefault(key, at), at) for at, key in keys.items()]


def _lay_out(images: Sequence[Sample], count: int, fingerprints: np.ndarray) -> Layout:
    """Only the first `count` images have fingerprints. The others are placed by their footprints."""
    present = images[:count]
    unreferenced = {at: image.name for at, image in enumerate(present) if not image.is_georeferenced}
    offsets = chip_offsets(unreferenced, [(image.width, image.height) for image in present])
    return Layout(images, np.concatenate([fingerprints, blank_fingerprints(len(images) - count)]), offsets)


def _main_layout(layouts: np.ndarray, weights: np.ndarray, is_in_use: np.ndarray) -> np.ndarray:
    """Flag the images of a site that are laid out together, if its others can be set aside."""
    names, numbers = np.unique(layouts, return_inverse=True)
    main = names[np.bincount(numbers, weights).argmax()]
    is_main = layouts == main
    is_most = weights[is_main].sum() >= MOSTLY * weights.sum()
    is_sure = main == _BY_POSITION or is_main.sum() >= MIN_LINKED
    if is_most and is_sure and not is_in_use[~is_main].any():
        return np.asarray(is_main)
    return np.zeros(len(layouts), bool)


def _find_oblique(layout: Layout) -> np.ndarray:
    """Flag the linked images whose scale drifts, since an oblique view has no one scale."""
    flags = np.zeros(len(layout.links), bool)
    for members in map(np.array, members_by_label(layout.links).values()):
        sides = layout.sides[members[~layout.is_exact[members]]]
        if len(sides) >= MIN_LINKED:
            lower, upper = np.quantile(sides, [0.25, 0.75])
            flags[members] = upper > _MOST_SCALE_DRIFT * lower
    return flags


def _trains_beside_blocks(image: Sample) -> bool:
    return image.split == "train" and any(block.split != "buffer" for block in image.blocks)
