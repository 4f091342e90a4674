"""Splits a dataset's ground into train, val and test.

Images that share ground or a scene's name form a site. Of many sites, some are held out whole. Otherwise,
blocks are held out wherever the images could be laid out, and runs of frames where they could not. Only new
ground is divided: an image that has been split before keeps its side and its blocks.
"""

import logging
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import shapely

from uavseg.data.dataset import MIN_PLACES, SPLITS, Block, Footprint, MapArea, PlaceKind, Sample
from uavseg.data.overlap.fingerprints import blank_fingerprints
from uavseg.data.overlap.layout import Layout, label_patches, members_by_label
from uavseg.data.parts import ReadLabels
from uavseg.errors import UserError
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.names import natural_order
from uavseg.ingest.splits import blocks, leaks
from uavseg.ingest.splits.choice import Choice
from uavseg.ingest.splits.footprints import chip_offsets
from uavseg.ingest.splits.groups import identity
from uavseg.ingest.splits.history import ImageSide, find_sides
from uavseg.ingest.workers import map_in_threads
from uavseg.storage.documents import json_digest
from uavseg.union_find import label_components

logger = logging.getLogger(__name__)

TEST_FRACTION = 0.15
TEST_FRACTION_IN_BLOCKS = 0.19
"""Larger, since the margins are not scored."""
MIN_IMAGES_FOR_TEST = 20
MANY_SITES = 5
MIN_CELLS = 20
MIN_LINKED = 5
NEAR_FRAMES = 3
"""Frames this close in a sequence may overlap, whether or not they match."""
_MOSTLY = 2 / 3
_MOST_SCALE_DRIFT = 4
_BY_POSITION = -1
"""Labels the layout of all images whose position is known."""
_HELD_OUT = ("val", "test")
_REMEMBERED = ("split", "blocks", "labelled")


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
    splitter = _Splitter(images, is_scene, fingerprints, fractions, earlier, settings, read)
    splitter.hold_out()
    layout = splitter.layout
    whole = blocks.with_border_strips(layout, splitter.result(), splitter.is_old | splitter.is_new)
    whole = leaks.with_shared_ground(whole, images, layout)
    samples = blocks.cut_images(layout, whole, read)
    pairs = [pair[:2] for pair in layout.duplicates]
    copies = members_by_label(label_components(len(images), pairs)).values()
    return SplitResult(
        whole,
        samples,
        blocks.draw_map(layout, whole, np.flatnonzero(splitter.is_laid_out[: len(images)])),
        [tuple(images[at].name for at in members) for members in copies if len(members) > 1],
        leaks.leak_notes(whole, images, is_scene, layout),
        splitter.follows_earlier(),
        leaks.moved_share([*whole, *splitter.images[len(images) :]], splitter.is_old, layout),
    )


class _Splitter:
    """The sides while they are chosen. Each array has an entry for every image."""

    def __init__(
        self,
        images: Sequence[Sample],
        is_scene: Sequence[bool],
        fingerprints: np.ndarray,
        fractions: tuple[float, float],
        earlier: Mapping[str, ImageSide],
        settings: IngestSettings,
        read: ReadLabels,
    ) -> None:
        self._fractions = fractions
        self._settings = settings
        self._read = read
        self._count = len(images)
        sides, replaced = find_sides(images, earlier)
        self.images = [
            image.model_copy(update={field: getattr(side, field) for field in _REMEMBERED}) if side else image
            for image, side in zip(images, sides, strict=True)
        ] + replaced
        self.is_gone = np.arange(len(self.images)) >= self._count
        self.is_old = np.array([*map(bool, sides), *[True] * len(replaced)])
        self.sides = np.array([image.split for image in self.images], "<U6")
        self.is_new = ~self.is_old & (self.sides == "train") & (any(fractions) or bool(earlier))
        self.pixels = np.array([image.class_pixels for image in self.images], float)
        unreferenced = {
            at: image.name
            for at, image in enumerate(images)
            if not (image.footprint and image.footprint.kind == "raster")
        }
        self.layout = Layout(
            self.images,
            np.concatenate([fingerprints, blank_fingerprints(len(replaced))]),
            chip_offsets(unreferenced, [(image.width, image.height) for image in images]),
        )
        self.is_loose = ~shapely.is_empty(self.layout.reach)
        self.extents = np.where(self.is_loose, self.layout.reach, self.layout.outlines)
        self.has_position = self.layout.is_exact | self.layout.on_earth
        self.names = [identity(image.name).casefold() for image in self.images]
        self.order = np.array(sorted(range(len(self.names)), key=lambda at: natural_order(self.names[at])))
        self.scenes = [image.group if named else "" for image, named in zip(images, is_scene, strict=True)]
        self.had_blocks = np.array([_trains_beside_blocks(image) for image in self.images])
        self.sites = self._find_sites()
        self.is_laid_out = self._find_laid_out()
        self._follow_matches_alone()
        self.row = self._line_up()
        self.blocks = blocks.held_blocks(self.layout, self.images)
        self.has_room = self.is_old & ~self.is_gone & [image.labelled is not None for image in self.images]
        """Flags the earlier images of which some ground has had no labels, and so is on no side."""
        self.labelled = self._find_labelled()

    def hold_out(self) -> None:
        """Give the new images their sides, and choose the blocks on new ground."""
        if not self.is_new.any() and not self._has_new_labels():
            return
        pool = self.is_old | self.is_new
        free = self.is_new.copy()
        for members in members_by_label(self.sites).values():
            earlier = set(self.sides[members][self.is_old[members]]) - {"buffer"}
            if earlier in ({"val"}, {"test"}):
                self.sides[np.compress(free[members], members)] = earlier.pop()
                free[members] = False
        present = pool & ~self.is_gone
        laid_out = np.flatnonzero(present & self.is_laid_out)
        grid = blocks.lay_grid(self.layout, laid_out)
        has_many_sites = len(set(self.sites[present])) >= MANY_SITES and self._largest_site(pool) <= 0.5
        in_blocks = np.isin(self.sites, self.sites[self.had_blocks])
        if not has_many_sites and len(grid.cells) >= MIN_CELLS:
            in_blocks |= np.isin(self.sites, self.sites[laid_out])
            self._hold_out_blocks(grid, np.flatnonzero((free | self.has_room) & self.is_laid_out))
            pool &= ~in_blocks
        # A photo that cannot be placed may show any block of its site.
        self.sides[free & in_blocks & ~self.is_laid_out & ~self.is_loose] = "buffer"
        free &= ~in_blocks
        if (free & pool).any() and self._largest_site(pool) <= _MOSTLY:
            self._hold_out_sites(free & pool, pool)
        elif (free & pool).any():
            self._hold_out_runs(free & pool, pool)
        self._score_overlaps_once(grid)
        self._keep_sides_apart()

    def result(self) -> list[Sample]:
        """Return the whole images with their sides, blocks and places."""
        tree = shapely.STRtree([block.shape for block in self.blocks])
        places = self._find_places()
        images = []
        for at, image in enumerate(self.images[: self._count]):
            changes: dict[str, Any] = {
                "split": str(self.sides[at]),
                "place": image.group,
                "laid_at": self._laid_at(at),
                **places.get(at, {}),
            }
            if self.sides[at] != "buffer" and (self.is_new[at] or self.has_room[at]):
                changes["blocks"] = image.blocks + self._added_blocks(at, tree)
            if self.sides[at] == "train" and at in self.labelled:
                is_whole = self.labelled[at].area >= image.shape.area
                changes["labelled"] = None if is_whole else self.labelled[at].normalize().wkt
            images.append(image.model_copy(update=changes))
        return images

    def follows_earlier(self) -> bool:
        """Return whether any image is an earlier one, or lies on the ground of one."""
        earlier = shapely.STRtree(self.extents[self.is_gone])
        on_their_ground = earlier.query(self.extents[~self.is_gone], "intersects")
        return bool(self.is_old[~self.is_gone].any() or on_their_ground.size)

    def _added_blocks(self, at: int, tree: shapely.STRtree) -> tuple[Block, ...]:
        """Return the blocks that an image gets. An earlier one gets them only where it has had no labels."""
        image = self.images[at]
        near = tree.query(self.layout.outlines[at], "dwithin", self.layout.sides[at] / 2)
        shown = [self.blocks[row] for row in sorted(near)]
        shown = [block for block in shown if self.sides[at] in ("train", block.split)]
        if self.has_room[at]:
            known = {block.name for block in image.blocks}
            used = self.layout.to_plane(at, shapely.from_wkt(image.labelled))
            shown = [block for block in shown if block.name not in known and block.shape.disjoint(used)]
        return blocks.blocks_in(self.layout, at, shown)

    def _laid_at(self, at: int) -> Footprint | None:
        image = self.images[at]
        is_raster = image.footprint and image.footprint.kind == "raster"
        footprint = None if is_raster else self.layout.footprint(at, image.shape)
        return footprint.model_copy(update={"kind": "oriented"}) if footprint else None

    def _find_sites(self) -> np.ndarray:
        """Label the sites. An image with no position and no scene joins those that are named next to it."""
        is_placed = self.has_position | self.is_loose
        unnamed = [at for at in self.order.tolist() if at < self._count and not self.scenes[at]]
        near = shapely.buffer(self.extents, self.layout.sides / 20, join_style="mitre")
        pairs = [pair for pair in pairwise(unnamed) if not is_placed[list(pair)].all()]
        pairs += _ties({at: scene for at, scene in enumerate(self.scenes) if scene})
        pairs += _ties(dict(enumerate(self.names)))
        pairs += _ties(dict(enumerate(label_patches(near))))
        pairs += enumerate(self.layout.links.tolist())
        return label_components(len(near), pairs)

    def _find_laid_out(self) -> np.ndarray:
        """Flag the images of each site's one layout. Two layouts of a site could share ground unseen."""
        links = self.layout.links
        layouts = np.where(np.isin(links, links[self.has_position]), _BY_POSITION, links)
        flags = np.zeros(len(links), bool)
        for site in map(np.array, members_by_label(self.sites).values()):
            in_use = site[self.had_blocks[site]]
            if len(in_use):
                flags[site] = np.isin(layouts[site], layouts[in_use])
            elif not self.is_gone[site].all():
                flags[self._main_layout(site[~self.is_gone[site]], layouts)] = True
        return flags & ~self._find_oblique()

    def _main_layout(self, site: np.ndarray, layouts: np.ndarray) -> np.ndarray:
        """Return the images that are laid out together, if the others of their site can be set aside."""
        ((main, size),) = Counter(layouts[site].tolist()).most_common(1)
        others = site[layouts[site] != main]
        is_most = size >= _MOSTLY * len(site)
        is_sure = main == _BY_POSITION or size >= MIN_LINKED
        others_are_in_use = (self.is_old & ~self.is_loose & (self.sides != "buffer"))[others].any()
        return site[layouts[site] == main] if is_most and is_sure and not others_are_in_use else site[:0]

    def _find_oblique(self) -> np.ndarray:
        """Flag the linked images whose scale drifts, since an oblique view has no one scale."""
        flags = np.zeros(len(self.images), bool)
        for members in map(np.array, members_by_label(self.layout.links).values()):
            sides = self.layout.sides[members[~self.layout.is_exact[members]]]
            if len(sides) >= MIN_LINKED:
                lower, upper = np.quantile(sides, [0.25, 0.75])
                flags[members] = upper > _MOST_SCALE_DRIFT * lower
        return flags

    def _follow_matches_alone(self) -> None:
        """Ignore the GPS tags of a video that hovers, or has one tag for all frames."""
        is_adrift = self.is_loose & self.is_laid_out
        in_their_sites = np.isin(self.sites, self.sites[is_adrift])
        self.sides[self.is_new & in_their_sites & ~is_adrift] = "buffer"
        self.is_new &= self.sides != "buffer"
        self.is_loose &= ~is_adrift
        self.extents[is_adrift] = self.layout.outlines[is_adrift]

    def _line_up(self) -> np.ndarray:
        """Order the images for runs: by GPS or else by name, with linked ones after the first of them."""
        row = self.order[~self.is_loose[self.order]].tolist()
        loose = self.order[self.is_loose[self.order]]
        if len(loose):
            centres = shapely.get_coordinates(shapely.centroid(self.extents[loose]))
            cells = (255 * (centres - centres.min(axis=0)) / (1 + np.ptp(centres, axis=0).max())).astype(int)
            row += loose[np.argsort([blocks.z_order(*cell) for cell in cells], kind="stable")].tolist()
        firsts = {self.layout.links[at]: rank for rank, at in reversed(list(enumerate(row)))}
        return np.array(sorted(row, key=lambda at: firsts[self.layout.links[at]]))

    def _largest_site(self, flags: np.ndarray) -> float:
        weights = np.bincount(self.sites[flags], self.pixels[flags].sum(axis=1))
        return float(weights.max() / weights.sum())

    def _choice(self, kind: PlaceKind, pixels: np.ndarray, scored: np.ndarray, weights: np.ndarray) -> Choice:
        return Choice(kind, pixels, scored, weights, *self._fractions, not self._settings.test_fraction)

    def _choose_whole(
        self, kind: PlaceKind, members: np.ndarray, units: np.ndarray, pool: np.ndarray, pairs: np.ndarray
    ) -> None:
        """Give whole images the sides of their units. The earlier ones in `pool` count towards the shares."""
        pixels = np.zeros((units.max() + 1, self.pixels.shape[1]))
        np.add.at(pixels, units, self.pixels[members])
        choice = self._choice(
            kind, pixels, pixels, np.bincount(units) if kind == "run" else pixels.sum(axis=1)
        )
        earlier = [self.pixels[pool & self.is_old & (self.sides == side)].sum(axis=0) for side in SPLITS[:3]]
        choice = replace(choice, earlier=np.array(earlier), neighbours=np.unique(units[pairs], axis=1))
        if choice.test_is_optional and pool.sum() < MIN_IMAGES_FOR_TEST:
            choice = replace(choice, test=0)
        self.sides[members] = choice.choose(self._settings.seed)[units]

    def _find_labelled(self) -> dict[int, shapely.Geometry]:
        """Return all that has ever had labels in each image that can get blocks, in its pixels."""
        members = np.flatnonzero(self.has_room | (self.is_new & self.is_laid_out)).tolist()
        images = [self.images[at] for at in members]
        shapes = map_in_threads(partial(blocks.labelled_shape, read=self._read), images, "Finding labels")
        labelled = {}
        for at, image, shape in zip(members, images, shapes, strict=True):
            if isinstance(shape, UserError):
                raise shape
            labelled[at] = shape | shapely.from_wkt(image.labelled) if self.has_room[at] else shape
        return labelled

    def _has_new_labels(self) -> bool:
        return any(
            self.labelled[at].area > shapely.from_wkt(self.images[at].labelled).area
            for at in np.flatnonzero(self.has_room).tolist()
        )

    def _old_ground(self) -> list[shapely.Geometry]:
        """Return the ground that is on a side already."""
        ground = [block.shape for block in self.blocks]
        for at in np.flatnonzero(self.is_old).tolist():
            labelled = self.images[at].labelled
            if labelled is None or self.is_loose[at]:
                ground.append(self.extents[at])
            else:
                ground.append(self.layout.to_plane(at, shapely.from_wkt(labelled)))
        return ground

    def _hold_out_blocks(self, grid: blocks.Grid, members: np.ndarray) -> None:
        old_ground = shapely.STRtree(self._old_ground())
        on_old_ground = old_ground.query(shapely.buffer(grid.cells, -grid.margins / 2), "intersects")[0]
        grid = blocks.Grid(*(np.delete(each, on_old_ground) for each in grid))
        pixels, scored = blocks.count_cells(grid, self.layout, self.images, members, self._read)
        labelled = np.flatnonzero(pixels.any(axis=1))
        if len(labelled):
            choice = self._choice("block", pixels[labelled], scored[labelled], pixels[labelled].sum(axis=1))
            if choice.test and choice.test_is_optional and choice.val + TEST_FRACTION_IN_BLOCKS < 0.5:
                choice = replace(choice, test=TEST_FRACTION_IN_BLOCKS)
            sides = choice.choose(self._settings.seed)
            self._add_blocks(sides, grid.blocks[labelled], grid.margins[labelled])

    def _hold_out_sites(self, free: np.ndarray, pool: np.ndarray) -> None:
        members = np.flatnonzero(free & ~np.isin(self.sites, self.sites[self.is_old]))
        if len(members):
            units = np.unique(self.sites[members], return_inverse=True)[1]
            self._choose_whole("site", members, units, pool, np.zeros((2, 0), int))

    def _hold_out_runs(self, free: np.ndarray, pool: np.ndarray) -> None:
        row = self.row[(free | (pool & self.is_old))[self.row]]
        old = np.flatnonzero(self.is_old[row])
        for start, stop in pairwise(old):
            around = set(self.sides[row[[start, stop]]])
            # New frames within a run join it. A longer stretch is another flight.
            if stop - start <= len(row) / 10:
                self.sides[row[start + 1 : stop]] = around.pop() if len(around) == 1 else "buffer"
                free[row[start + 1 : stop]] = False
        row = row[free[row]]
        if not len(row):
            return
        links = self.layout.links[row]
        linked = np.bincount(links)[links]
        starts_a_set = np.diff(links, prepend=-1) != 0
        # Linked images stay together, unless they are too many for one run.
        is_in_a_long_set = linked > len(row) / 5
        units = np.cumsum(starts_a_set | is_in_a_long_set) - 1
        self._choose_whole("run", row, units, pool, self._overlapping_pairs(row))
        self._trim_runs(row, row[(linked == 1) & ~self.is_loose[row]])

    def _overlapping_pairs(self, row: np.ndarray) -> np.ndarray:
        """Return the positions in the row of images that overlap or copy each other, both ways round."""
        # Chips that only touch need no buffer, since a margin is cut out of them.
        inner = shapely.buffer(self.extents[row], -self.layout.scales[row])
        neighbours = shapely.STRtree(inner).query(inner, "intersects")
        copies = np.reshape(_ties({number: self.names[at] for number, at in enumerate(row)}), (-1, 2)).T
        return np.hstack([neighbours, copies, copies[::-1]])

    def _trim_runs(self, row: np.ndarray, unplaced: np.ndarray) -> None:
        """Set aside the unplaced frames at both ends of each held-out run."""
        for side, frames in groupby(row.tolist(), self.sides.tolist().__getitem__):
            run = list(frames)
            margin = min(NEAR_FRAMES, len(run) // 6)
            if side in _HELD_OUT and margin:
                ends = np.array(run[:margin] + run[-margin:])
                self.sides[ends[np.isin(ends, unplaced)]] = "buffer"

    def _score_overlaps_once(self, grid: blocks.Grid) -> None:
        """Cover the held-out sites in which images overlap with blocks, of which each is scored once."""
        held = np.flatnonzero(self.is_new & self.is_laid_out & np.isin(self.sides, _HELD_OUT))
        old_ground = shapely.union_all(self.layout.outlines[self.is_old & np.isin(self.sides, _HELD_OUT)])
        for rows in members_by_label(self.sites[held]).values():
            outlines = self.layout.outlines[held[rows]]
            ground = shapely.union_all(outlines) - old_ground
            if ground.area < 0.95 * shapely.area(outlines).sum():
                cells = shapely.intersection(grid.cells[shapely.intersects(grid.cells, ground)], ground)
                cells = cells[shapely.area(cells) > 0]
                self._add_blocks(self.sides[held[rows[0]]].repeat(len(cells)), cells, np.zeros(len(cells)))

    def _add_blocks(self, sides: np.ndarray, shapes: np.ndarray, margins: np.ndarray) -> None:
        number = max((int(re.findall(r"\d+", block.name)[0]) for block in self.blocks), default=0)
        # Sources that were split apart can be merged, and their blocks must not share names.
        mark = json_digest([[image.image_digest for image in self.images], shapely.to_wkt(shapes).tolist()])
        for side, shape, margin in zip(sides.tolist(), shapes, margins, strict=True):
            if side in _HELD_OUT and shape.area:
                number += 1
                self.blocks.append(blocks.HeldBlock(f"block {number}-{mark[:8]}", side, shape, margin))

    def _keep_sides_apart(self) -> None:
        """Take the ground of whole held-out images out of the new ones, or else set those aside."""
        is_held = (self.is_old | self.is_new) & np.isin(self.sides, _HELD_OUT)
        is_whole = is_held & np.array([not image.blocks for image in self.images])
        margins = np.maximum(self.layout.errors, blocks.MARGIN_PIXELS * self.layout.scales)
        margins = np.minimum(margins, self.layout.sides / 8)
        # The ground of an image that is gone is scored on those that replaced it.
        left = is_whole & self.is_gone
        self._add_blocks(self.sides[left], self.extents[left], margins[left])
        is_train = self.sides == "train"
        held_ground = [*self.extents[is_whole], *(block.shape for block in self.blocks)]
        # A photo whose heading is unknown can neither lose a block nor be taken out of another photo.
        self._set_aside(is_train & self.is_loose, held_ground)
        self._set_aside(is_train, self.extents[is_held & self.is_loose & ~self.is_gone])
        # Ground that was trained on is never held out.
        self._set_aside(is_held, self.extents[is_train & self.is_old])
        for at in np.flatnonzero(is_whole & ~self.is_gone & (self.sides != "buffer")):
            name = self.images[at].name
            self.blocks.append(blocks.HeldBlock(name, "buffer", self.extents[at], margins[at]))

    def _set_aside(self, flags: np.ndarray, ground: Sequence[shapely.Geometry] | np.ndarray) -> None:
        """Move the new ones of the flagged images to the buffer if they touch this ground."""
        members = np.flatnonzero(flags & self.is_new)
        touching = shapely.STRtree(ground).query(self.extents[members], "intersects")[0]
        self.sides[members[touching]] = "buffer"

    def _find_places(self) -> dict[int, dict[str, str]]:
        """Return the place of each held-out image: its site or run, or its block if those are too few."""
        places = {}
        is_known = self.has_position | self.is_loose
        is_chosen = self.is_old | self.is_new
        for side in _HELD_OUT:
            members = np.flatnonzero(self.sides[: self._count] == side)
            pairs = _ties(dict(zip(members, label_patches(self.extents[members]), strict=True)))
            is_mixed = np.isin(self.sites, self.sites[self.sides == "train"])
            for_user = [at for at in members[~is_chosen[members]] if self.scenes[at] or not is_known[at]]
            pairs += _ties({at: self.images[at].group for at in for_user})
            pairs += _ties({at: self.sites[at] for at in members if is_chosen[at] and not is_mixed[at]})
            pairs += [
                (first, second)
                for first, second in pairwise(self.row)
                if self.sides[first] == self.sides[second] == side and is_chosen[first]
                if self.sites[first] == self.sites[second]
            ]
            labels = label_components(len(self.sides), pairs)[members]
            kind = "site"
            if is_mixed[members].any():
                kind = "block" if self.is_laid_out[members].all() else "run"
            if 0 < len(set(labels)) < MIN_PLACES and self.is_laid_out[members].all():
                labels = blocks.group_by_cell(self.layout, members)
                kind = "block"
            firsts = {
                label: self.images[members[rows[0]]] for label, rows in members_by_label(labels).items()
            }
            repeats = Counter(image.group for image in firsts.values())
            for at, label in zip(members.tolist(), labels.tolist(), strict=True):
                first = firsts[label]
                places[at] = {
                    "place": first.group if repeats[first.group] == 1 else first.name,
                    "place_kind": kind,
                }
        return places


def _trains_beside_blocks(image: Sample) -> bool:
    return image.split == "train" and any(block.split in _HELD_OUT for block in image.blocks)


def _ties(keys: Mapping[Any, Hashable]) -> list[tuple[int, int]]:
    """Return pairs that connect the images with equal keys."""
    first: dict[Hashable, int] = {}
    return [(first.setdefault(key, at), at) for at, key in keys.items()]
