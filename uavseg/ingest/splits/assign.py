"""Splits a dataset's ground into train, val and test.

Only new ground is divided: an image that has been split before keeps its side and its blocks. The unit that
is held out is the first of these that fits:

1. Blocks, where the images are laid out and the sites are few.
2. Whole sites, if none is most of the data.
3. Runs of consecutive frames.

Whatever is held out whole is then taken out of the training images that show its ground too.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import shapely

from uavseg.data.dataset import HELD_OUT, SPLITS, Block, MapArea, PlaceKind, Sample
from uavseg.data.overlap.layout import members_by_label
from uavseg.data.parts import ReadLabels
from uavseg.errors import UserError
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.splits import blocks, leaks
from uavseg.ingest.splits.choice import Choice
from uavseg.ingest.splits.history import ImageSide
from uavseg.ingest.splits.places import with_places
from uavseg.ingest.splits.sites import MOSTLY, Sites, ties
from uavseg.ingest.workers import map_or_raise
from uavseg.storage.documents import json_digest
from uavseg.union_find import label_components

logger = logging.getLogger(__name__)

TEST_FRACTION = 0.15
TEST_FRACTION_IN_BLOCKS = 0.19
"""Larger, since the margins are not scored."""
MIN_IMAGES_FOR_TEST = 20
MANY_SITES = 5
MIN_CELLS = 20
NEAR_FRAMES = 3
"""Frames this close in a sequence may overlap, whether or not they match."""


class SplitResult(NamedTuple):
    """The whole images with their sides and blocks, the samples cut from them, and what the user is told."""

    images: list[Sample]
    samples: list[Sample]
    split_map: list[MapArea]
    duplicates: list[tuple[str, ...]]
    notes: list[str]
    follows_earlier: bool
    """Whether the earlier sides apply to any image or ground."""
    moved_share: float
    """How much of the ground that was held out is trained on, since the earlier sides conflict."""

    @property
    def manifest_fields(self) -> dict[str, Any]:
        """The fields of a Manifest that hold the split."""
        return {
            "samples": tuple(self.samples),
            "uncut": tuple(image for image in self.images if image.blocks),
            "split_map": tuple(self.split_map),
            "duplicates": tuple(self.duplicates),
        }


def fractions_to_hold_out(images: Sequence[Sample], settings: IngestSettings) -> tuple[float, float]:
    """Return the shares of the training ground that ingest is to move to val and to test."""
    supplied = {image.split for image in images}
    val = 0 if "val" in supplied else settings.val_fraction
    if settings.test_fraction and "test" in supplied:
        raise UserError("test_fraction cannot apply, since the source has a test split. Leave it out.")
    by_default = TEST_FRACTION if val and "test" not in supplied else 0
    test = by_default if settings.test_fraction is None else settings.test_fraction
    if settings.test_fraction and val + test >= 1:
        raise UserError("val_fraction and test_fraction leave nothing to train on. Give smaller ones.")
    return (val, test) if "train" in supplied else (0, 0)


def split_images(
    images: Sequence[Sample],
    is_scene: Sequence[bool],
    fingerprints: np.ndarray,
    fractions: tuple[float, float],
    settings: IngestSettings,
    read: ReadLabels,
    earlier: Mapping[str, ImageSide],
) -> SplitResult:
    """Split whole images. Those that are not in train already have the side that the user gave them.

    `is_scene` says whose group names a flight, video or site.
    """
    logger.info("Finding the images that share ground")
    sites = Sites(images, is_scene, fingerprints, earlier)
    layout = sites.layout
    needs_side = np.array([image.split == "train" for image in sites.images]) & ~sites.is_old
    needs_side &= any(fractions) or bool(earlier)
    whole = _Splitter(sites, needs_side, fractions, settings, read).split()
    is_chosen = sites.is_old | needs_side
    whole = with_places(whole, sites, is_chosen)
    whole = blocks.with_border_strips(layout, whole, is_chosen)
    whole = leaks.with_shared_ground(whole, images, layout)
    pairs = [pair[:2] for pair in layout.duplicates]
    copies = members_by_label(label_components(len(images), pairs)).values()
    return SplitResult(
        whole,
        blocks.cut_images(layout, whole, read),
        blocks.draw_map(layout, whole, np.flatnonzero(sites.is_laid_out[: len(images)])),
        [tuple(images[at].name for at in members) for members in copies if len(members) > 1],
        leaks.leak_notes(whole, images, is_scene, layout),
        _follows_earlier(sites),
        leaks.moved_share([*whole, *sites.images[len(images) :]], sites.is_old, layout),
    )


def _follows_earlier(sites: Sites) -> bool:
    """Return whether any image is an earlier one, or lies on the ground of one."""
    earlier = shapely.STRtree(sites.extents[sites.is_gone])
    on_their_ground = earlier.query(sites.extents[~sites.is_gone], "intersects")
    return bool(sites.is_old[~sites.is_gone].any() or on_their_ground.size)


class _Splitter:
    """Chooses `sides` and `blocks`, which are all that it changes. Arrays have an entry for each image."""

    def __init__(
        self,
        sites: Sites,
        needs_side: np.ndarray,
        fractions: tuple[float, float],
        settings: IngestSettings,
        read: ReadLabels,
    ) -> None:
        self._sites = sites
        self._layout = sites.layout
        self._fractions = fractions
        self._settings = settings
        self._read = read
        self._is_new = needs_side & ~sites.is_unusable
        self._pixels = np.array([image.class_pixels for image in sites.images], float)
        self._has_room = sites.is_old & ~sites.is_gone & [bool(image.labelled) for image in sites.images]
        """Flags the earlier images of which some ground has had no labels, and so is on no side."""
        self._labelled = self._find_labelled()
        self._in_conflict = self._find_conflicts()
        self.sides = np.array([image.split for image in sites.images], "<U6")
        self.sides[needs_side & sites.is_unusable] = "buffer"
        self.blocks = blocks.held_blocks(sites.layout, sites.images)

    def split(self) -> list[Sample]:
        """Return the source's whole images with their sides and blocks."""
        # As a block, such an image loses the ground that was trained on and keeps the rest.
        in_conflict = self._in_conflict
        self._add_blocks(
            self.sides[in_conflict], self._layout.outlines[in_conflict], self._margins()[in_conflict]
        )
        if self._is_new.any() or self._has_new_labels():
            self._hold_out()
        tree = shapely.STRtree([block.shape for block in self.blocks])
        return [self._describe(at, tree) for at in range(self._sites.count)]

    def _hold_out(self) -> None:
        sites = self._sites
        # The shares are those of the pool, of which only the free images can still be given a side.
        pool = sites.is_old | self._is_new
        free = self._is_new & ~self._join_held_out_sites()
        present = pool & ~sites.is_gone
        laid_out = np.flatnonzero(present & sites.is_laid_out)
        grid = blocks.lay_grid(self._layout, laid_out)
        has_many_sites = len(set(sites.labels[present])) >= MANY_SITES and self._largest_site(pool) <= 0.5
        in_blocks = sites.in_sites_of(sites.had_blocks)
        if not has_many_sites and len(grid.cells) >= MIN_CELLS:
            in_blocks |= sites.in_sites_of(laid_out)
            self._hold_out_blocks(grid, np.flatnonzero((free | self._has_room) & sites.is_laid_out))
            pool &= ~in_blocks  # These sites have their shares now.
        # A photo that cannot be placed may show any block of its site.
        self.sides[free & in_blocks & ~sites.is_laid_out & ~sites.is_loose] = "buffer"
        free &= ~in_blocks
        if free.any() and self._largest_site(pool) <= MOSTLY:
            self._hold_out_sites(free, pool)
        elif free.any():
            self._hold_out_runs(free, pool)
        self._score_overlaps_once(grid)
        self._keep_sides_apart()

    def _join_held_out_sites(self) -> np.ndarray:
        """Put the new images of a site that was held out whole on its side, and flag them."""
        has_joined = np.zeros(len(self.sides), bool)
        for members in map(np.array, members_by_label(self._sites.labels).values()):
            earlier = set(self.sides[members[self._sites.is_old[members]]]) - {"buffer"}
            if earlier in ({"val"}, {"test"}):
                new = members[self._is_new[members]]
                self.sides[new] = earlier.pop()
                has_joined[new] = True
        return has_joined

    def _largest_site(self, flags: np.ndarray) -> float:
        weights = np.bincount(self._sites.labels[flags], self._pixels[flags].sum(axis=1))
        return float(weights.max() / weights.sum())

    def _choice(self, kind: PlaceKind, pixels: np.ndarray, scored: np.ndarray, weights: np.ndarray) -> Choice:
        return Choice(kind, pixels, scored, weights, *self._fractions, not self._settings.test_fraction)

    def _hold_out_blocks(self, grid: blocks.Grid, members: np.ndarray) -> None:
        old_ground = shapely.STRtree(self._old_ground())
        on_old_ground = old_ground.query(shapely.buffer(grid.cells, -grid.margins / 2), "intersects")[0]
        grid = blocks.Grid(np.delete(grid.cells, on_old_ground), np.delete(grid.margins, on_old_ground))
        pixels, scored = blocks.count_cells(grid, self._layout, self._sites.images, members, self._read)
        labelled = np.flatnonzero(pixels.any(axis=1))
        if not len(labelled):
            return
        choice = self._choice("block", pixels[labelled], scored[labelled], pixels[labelled].sum(axis=1))
        if choice.test and choice.test_is_optional and choice.val + TEST_FRACTION_IN_BLOCKS < 0.5:
            choice = replace(choice, test=TEST_FRACTION_IN_BLOCKS)
        self._add_blocks(choice.choose(self._settings.seed), grid.blocks[labelled], grid.margins[labelled])

    def _hold_out_sites(self, free: np.ndarray, pool: np.ndarray) -> None:
        members = np.flatnonzero(free & ~self._sites.in_sites_of(self._sites.is_old))
        if len(members):
            units = np.unique(self._sites.labels[members], return_inverse=True)[1]
            self._choose_whole("site", members, units, pool, np.zeros((2, 0), int))

    def _hold_out_runs(self, free: np.ndarray, pool: np.ndarray) -> None:
        sites = self._sites
        row = sites.row[(free | (pool & sites.is_old))[sites.row]]
        is_left = free[row]
        for start, stop in pairwise(np.flatnonzero(sites.is_old[row])):
            around = set(self.sides[row[[start, stop]]])
            # New frames within a run join it. A longer stretch is another flight.
            if stop - start <= len(row) / 10:
                self.sides[row[start + 1 : stop]] = around.pop() if len(around) == 1 else "buffer"
                is_left[start + 1 : stop] = False
        row = row[is_left]
        if not len(row):
            return
        links = self._layout.links[row]
        linked = np.bincount(links)[links]
        starts_a_set = np.diff(links, prepend=-1) != 0
        # Linked images stay together, unless they are too many for one run.
        is_in_a_long_set = linked > len(row) / 5
        units = np.cumsum(starts_a_set | is_in_a_long_set) - 1
        self._choose_whole("run", row, units, pool, self._overlapping_pairs(row))
        self._trim_runs(row, row[(linked == 1) & ~sites.is_loose[row]])

    def _choose_whole(
        self, kind: PlaceKind, members: np.ndarray, units: np.ndarray, pool: np.ndarray, pairs: np.ndarray
    ) -> None:
        """Give whole images the sides of their units. The earlier ones in `pool` count towards the shares."""
        pixels = np.zeros((units.max() + 1, self._pixels.shape[1]))
        np.add.at(pixels, units, self._pixels[members])
        weights = np.bincount(units) if kind == "run" else pixels.sum(axis=1)
        is_earlier = pool & self._sites.is_old
        earlier = [self._pixels[is_earlier & (self.sides == side)].sum(axis=0) for side in SPLITS[:3]]
        choice = self._choice(kind, pixels, pixels, weights)
        choice = replace(choice, earlier=np.array(earlier), neighbours=np.unique(units[pairs], axis=1))
        if choice.test_is_optional and pool.sum() < MIN_IMAGES_FOR_TEST:
            choice = replace(choice, test=0)
        self.sides[members] = choice.choose(self._settings.seed)[units]

    def _overlapping_pairs(self, row: np.ndarray) -> np.ndarray:
        """Return the positions in the row of images that overlap or copy each other, both ways round."""
        # Chips that only touch need no buffer, since a margin is cut out of them.
        inner = shapely.buffer(self._sites.extents[row], -self._layout.scales[row])
        neighbours = shapely.STRtree(inner).query(inner, "intersects")
        names = {position: self._sites.names[at] for position, at in enumerate(row)}
        copies = np.reshape(ties(names), (-1, 2)).T
        return np.hstack([neighbours, copies, copies[::-1]])

    def _trim_runs(self, row: np.ndarray, unplaced: np.ndarray) -> None:
        """Set aside the unplaced frames at both ends of each held-out run."""
        sides = self.sides.tolist()
        for side, frames in groupby(row.tolist(), lambda at: sides[at]):
            run = list(frames)
            margin = min(NEAR_FRAMES, len(run) // 6)
            if side in HELD_OUT and margin:
                ends = np.array(run[:margin] + run[-margin:])
                self.sides[ends[np.isin(ends, unplaced)]] = "buffer"

    def _score_overlaps_once(self, grid: blocks.Grid) -> None:
        """Cover the held-out sites in which images overlap with blocks, of which each is scored once."""
        is_held = np.isin(self.sides, HELD_OUT)
        held = np.flatnonzero(self._is_new & self._sites.is_laid_out & is_held)
        old_ground = shapely.union_all(self._layout.outlines[self._sites.is_old & is_held])
        for rows in members_by_label(self._sites.labels[held]).values():
            outlines = self._layout.outlines[held[rows]]
            ground = shapely.union_all(outlines) - old_ground
            if ground.area < 0.95 * shapely.area(outlines).sum():
                cells = shapely.intersection(grid.cells[shapely.intersects(grid.cells, ground)], ground)
                cells = cells[shapely.area(cells) > 0]
                self._add_blocks(self.sides[held[rows[0]]].repeat(len(cells)), cells, np.zeros(len(cells)))

    def _keep_sides_apart(self) -> None:
        """Take the ground of whole held-out images out of the new ones, or else set those aside."""
        sites = self._sites
        is_held = (sites.is_old | self._is_new) & np.isin(self.sides, HELD_OUT)
        is_whole = is_held & ~self._in_conflict & [not image.blocks for image in sites.images]
        margins = self._margins()
        # The ground of an image that is gone is scored on those that replaced it.
        left = is_whole & sites.is_gone
        self._add_blocks(self.sides[left], sites.extents[left], margins[left])
        is_train = self.sides == "train"
        held_ground = [*sites.extents[is_whole], *(block.shape for block in self.blocks)]
        # A photo whose heading is unknown can neither lose a block nor be taken out of another photo.
        self._set_aside(is_train & sites.is_loose, held_ground)
        self._set_aside(is_train, sites.extents[is_held & sites.is_loose & ~sites.is_gone])
        # A new image of ground that was trained on is never held out.
        self._set_aside(is_held, sites.extents[is_train & sites.is_old])
        for at in np.flatnonzero(is_whole & ~sites.is_gone & (self.sides != "buffer")):
            name = sites.images[at].name
            self.blocks.append(blocks.HeldBlock(name, "buffer", sites.extents[at], margins[at]))

    def _margins(self) -> np.ndarray:
        """Return the margin around each image, if it is held out whole."""
        margins = np.maximum(self._layout.errors, blocks.MARGIN_PIXELS * self._layout.scales)
        return np.asarray(np.minimum(margins, self._layout.sides / 8))

    def _find_conflicts(self) -> np.ndarray:
        """Flag the images that were held out whole, and whose ground another earlier image trained on."""
        sites = self._sites
        whole = []
        trained = []
        for at in np.flatnonzero(sites.is_old & ~sites.is_gone & ~sites.is_loose).tolist():
            image = sites.images[at]
            if image.split == "train":
                trained.append((at, blocks.trained_shape(image)))
            elif image.is_held_out and not image.blocks:
                whole.append((at, image.shape))
        flags = np.zeros(len(sites.images), bool)
        if whole:
            flags[[at for at, _ in whole]] = shapely.area(self._layout.shared(whole, trained)) > 0
        return flags

    def _set_aside(self, flags: np.ndarray, ground: Sequence[shapely.Geometry] | np.ndarray) -> None:
        """Move the new ones of the flagged images to the buffer if they touch this ground."""
        members = np.flatnonzero(flags & self._is_new)
        touching = shapely.STRtree(ground).query(self._sites.extents[members], "intersects")[0]
        self.sides[members[touching]] = "buffer"

    def _add_blocks(self, sides: np.ndarray, shapes: np.ndarray, margins: np.ndarray) -> None:
        number = max((int(re.findall(r"\d+", block.name)[0]) for block in self.blocks), default=0)
        # Sources that were split apart can be merged, and their blocks must not share names.
        digests = [image.image_digest for image in self._sites.images]
        mark = json_digest([digests, shapely.to_wkt(shapes).tolist()])
        for side, shape, margin in zip(sides.tolist(), shapes, margins, strict=True):
            if side in HELD_OUT and shape.area:
                number += 1
                self.blocks.append(blocks.HeldBlock(f"block {number}-{mark[:8]}", side, shape, margin))

    def _find_labelled(self) -> dict[int, shapely.Geometry]:
        """Return all that has ever had labels in each image that can get blocks, in its pixels."""
        members = np.flatnonzero(self._has_room | (self._is_new & self._sites.is_laid_out)).tolist()
        images = [self._sites.images[at] for at in members]
        shapes = map_or_raise(partial(blocks.labelled_shape, read=self._read), images, "Finding labels")
        labelled = {}
        for at, image, shape in zip(members, images, shapes, strict=True):
            labelled[at] = shape | shapely.from_wkt(image.labelled) if self._has_room[at] else shape
        return labelled

    def _has_new_labels(self) -> bool:
        return any(
            self._labelled[at].area > shapely.from_wkt(self._sites.images[at].labelled).area
            for at in np.flatnonzero(self._has_room).tolist()
        )

    def _old_ground(self) -> list[shapely.Geometry]:
        """Return the ground that is on a side already."""
        ground = [block.shape for block in self.blocks]
        for at in np.flatnonzero(self._sites.is_old).tolist():
            labelled = self._sites.images[at].labelled
            if labelled is None or self._sites.is_loose[at]:
                ground.append(self._sites.extents[at])
            else:
                ground.append(self._layout.to_plane(at, shapely.from_wkt(labelled)))
        return ground

    def _describe(self, at: int, tree: shapely.STRtree) -> Sample:
        """Return an image with all that the split stores of it. `tree` holds the shapes of the blocks."""
        image = self._sites.images[at]
        side = str(self.sides[at])
        changes: dict[str, Any] = {"split": side, "laid_at": None}
        footprint = self._layout.footprint(at, image.shape)
        if footprint and not image.is_georeferenced:
            changes["laid_at"] = footprint.model_copy(update={"kind": "oriented"})
        if side != "buffer" and (self._is_new[at] or self._has_room[at] or self._in_conflict[at]):
            changes["blocks"] = image.blocks + self._added_blocks(at, tree)
        if side == "train" and at in self._labelled:
            is_whole = self._labelled[at].area >= image.shape.area
            changes["labelled"] = None if is_whole else self._labelled[at].normalize().wkt
        return image.model_copy(update=changes)

    def _added_blocks(self, at: int, tree: shapely.STRtree) -> tuple[Block, ...]:
        """Return the blocks that an image gets. An earlier one gets them only where it has had no labels."""
        image = self._sites.images[at]
        near = tree.query(self._layout.outlines[at], "dwithin", self._layout.sides[at] / 2)
        shown = [self.blocks[row] for row in sorted(near)]
        shown = [block for block in shown if self.sides[at] in ("train", block.split)]
        if self._has_room[at]:
            known = {block.name for block in image.blocks}
            used = self._layout.to_plane(at, shapely.from_wkt(image.labelled))
            shown = [block for block in shown if block.name not in known and block.shape.disjoint(used)]
        return blocks.blocks_in(self._layout, at, shown)
