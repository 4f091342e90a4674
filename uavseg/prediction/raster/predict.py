"""A raster's mask, made block by block so that work can be resumed and sharded, and what derives from it."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader

from uavseg.errors import UserError
from uavseg.imaging import rasters
from uavseg.imaging.encode import encode_jpeg
from uavseg.imaging.grid import metres_per_pixel
from uavseg.imaging.layers.layer import both_valid
from uavseg.imaging.overlay import overlay_mask
from uavseg.imaging.reader import Imagery, open_imagery
from uavseg.imaging.types import Box, Resolution
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.scale import scale_for, stripe_width
from uavseg.inference.tile_stats import TileStats
from uavseg.prediction.context import PredictContext
from uavseg.prediction.output_dir import read_part, write_part
from uavseg.prediction.plan import PredictJob
from uavseg.prediction.raster import cog
from uavseg.prediction.raster.areas import write_areas, write_zone_areas
from uavseg.prediction.raster.provenance import Provenance
from uavseg.prediction.raster.unfamiliar import write_distances, write_map
from uavseg.prediction.settings import PredictSettings
from uavseg.progress import Progress
from uavseg.threads import write_behind

BLOCK_ROWS = 1024
OVERLAY_SIDE = 4096


def predict_raster(context: PredictContext, job: PredictJob) -> None:
    """Write the outputs that a raster does not have yet. Asking for one more does not run the model again."""
    settings, classes, outputs, write = (
        context.settings,
        context.classes,
        job.outputs,
        context.output.write_once,
    )
    with open_checked(job, context.segmenter.info, settings) as raster:
        zones = context.plan.zones and context.plan.zones.project_onto(raster)
        if zones and not zones.columns_in((0, 0, raster.width, raster.height)):
            context.note_input(job, f"No zone of {settings.zones} lies on these rasters")
        context.note_border(job, raster)
        writer = MaskWriter(context, job, raster)
        writer.write()
        with rasters.open_raster(context.output.folder / outputs["mask"], outputs["mask"]) as mask:
            write(writer.key, outputs["areas"], lambda path: write_areas(path, mask, classes))
            if zones:
                key: object = [writer.key, zones.digest]
                write(key, outputs["zones"], lambda path: write_zone_areas(path, mask, classes, zones))
            if settings.overlay:
                write(writer.key, outputs["overlay"], lambda path: writer.write_overlay(path, mask))
            if settings.polygons:
                from uavseg.prediction.raster.polygons import write_polygons

                key = [writer.key, settings.min_area, settings.simplify]
                write(key, outputs["polygons"], lambda path: write_polygons(path, job.stem, context, mask))


def plan_blocks(raster: Imagery, info: BundleInfo, resolution: Resolution) -> list[Box]:
    """Return a raster's blocks down one stripe after another, since consecutive blocks share their tiles."""
    width, height = (
        max(1, int(side) // cog.TILE) * cog.TILE
        for side in (stripe_width(info, resolution), BLOCK_ROWS / max(1, scale_for(info, resolution)[1]))
    )
    return sorted(cog.grid_boxes(raster.width, raster.height, width, height))


@contextmanager
def open_checked(job: PredictJob, info: BundleInfo, settings: PredictSettings) -> Iterator[Imagery]:
    """Open a job's raster, refusing it if the model cannot read it or an output cannot be made of it."""
    name = job.source.location
    with open_imagery(job.source.paths, name, settings, info.bands) as raster:
        settings.check_image(raster)
        if (
            settings.polygons or settings.count or settings.zones or settings.boundary
        ) and not metres_per_pixel(raster):
            raise UserError(
                f"{name} has no grid in a reference system on Earth, which polygons, counts, zones and a "
                "boundary need. Give it one, e.g. with a .prj file or gdalwarp."
            )
        yield raster


class MaskWriter:
    """Segments a raster into stored blocks, and assembles those into the mask and the confidence."""

    def __init__(self, context: PredictContext, job: PredictJob, raster: Imagery) -> None:
        self._context, self._job, self._raster = context, job, raster
        self._resolution = Resolution(context.resolution(job, raster.metres_per_pixel), raster.pixel_aspect)
        self._blocks = plan_blocks(raster, context.segmenter.info, self._resolution)
        self._layers = [job.outputs[kind] for kind in ("mask", "confidence") if kind in job.outputs]
        self._map, self._size = job.outputs.get("unfamiliar"), (raster.width, raster.height)
        self._boundary = context.plan.boundary and context.plan.boundary.project_onto(raster)
        # A world file can move a raster, and a sheet can change a VRT, while the file itself stays the same.
        versions = [file.info() for file in raster.files]
        self.key = context.cache_key(job, versions, self._boundary and self._boundary.digest)

    def write(self) -> None:
        """Write the mask, with its confidence and unfamiliarity map if it has them, unless they are there."""
        output, classes = self._context.output, self._context.classes
        if not all(output.lookup([self.key, name]) for name in (*self._layers, *filter(None, [self._map]))):
            if (output.folder / (mask := self._layers[0])).exists() and not output.lookup([self.key, mask]):
                output.superseded.add(mask)
            parts = self.segment(self._blocks)
            for plane, name in enumerate(self._layers):
                with output.writing(name) as scratch:
                    blocks = (
                        (box, read_part(_part(parts, box)).reshape(-1, box[3], box[2])[plane])
                        for box in self._blocks
                    )
                    cog.write(scratch, self._raster, blocks, len(self._blocks), None if plane else classes)
                output.record([self.key, name], [name])
            if self._map:
                self._write_map(self._map, parts)
        if self._map and (verdict := output.lookup([self.key, self._map])["verdict"]):
            self._context.verdicts[self._job.source.location] = verdict
        output.drop_parts(self._layers[0])
        tags = Provenance.of(self._context, self._job).tags()
        output.write(self._layers[0] + cog.SIDECAR_SUFFIX, cog.sidecar_xml(classes, tags))

    def _write_map(self, name: str, parts: Path) -> None:
        output, mask_name = self._context.output, self._layers[0]
        segmenter = self._context.segmenter
        across, down = segmenter.axes(self._size, self._resolution)
        tiles, stored = (len(across.starts), len(down.starts)), parts.glob("[!.]*.json")
        with output.writing(name) as path, rasters.open_raster(output.folder / mask_name, mask_name) as mask:
            verdict = write_map(path, mask, tiles, stored)
        output.record([self.key, name], [name], {"verdict": verdict})

    def write_overlay(self, path: Path, mask: DatasetReader) -> None:
        """Write a small JPEG of the raster, tinted by its `mask`."""
        shrink = max(1, max(mask.shape) / OVERLAY_SIDE)
        shape = max(1, round(mask.height / shrink)), max(1, round(mask.width / shrink))
        photo = self._raster.read(None, shape)
        rgb = photo.rgb if photo.valid is None else np.where(photo.valid[..., None], photo.rgb, np.uint8(255))
        path.write_bytes(encode_jpeg(overlay_mask(rgb, mask.read(1, out_shape=shape), self._context.classes)))

    def segment(self, blocks: Sequence[Box]) -> Path:
        """Segment and store those of `blocks` that are not stored yet, and return their folder."""
        context, name = self._context, self._job.source.name
        parts = context.output.parts_folder(self._layers[0], [self.key, self._layers, self._blocks[0]])
        missing = [box for box in blocks if not _part(parts, box).exists()]
        if done := len(blocks) - len(missing):
            context.note(f"Resuming {name}: {done} of {len(blocks)} blocks are done.")
        with Progress(name, len(blocks), done) as progress, write_behind() as submit:
            outside = {box for box in missing if self._boundary and not self._boundary.columns_in(box)}
            for box in outside:
                submit(self._store, parts, box, np.zeros((len(self._layers), box[3], box[2]), np.uint8))
                progress.advance()
            for run in _contiguous_runs([box for box in missing if box not in outside]):
                stats = TileStats(context.segmenter.reference) if self._map else None
                for box, planes in self._segment_run(run, stats):
                    # Before the block, so that a block that counts as done has its distances.
                    if stats and stats.distances:
                        write_distances(_part(parts, box).with_suffix(".json"), stats.distances)
                        stats.distances.clear()
                    submit(self._store, parts, box, planes)
                    progress.advance()
        return parts

    def _segment_run(self, run: list[Box], stats: TileStats | None) -> Iterator[tuple[Box, np.ndarray]]:
        """Segment blocks that lie below each other in one pass, and cut its strips into those blocks."""
        left, top, width, _ = run[0]
        whole = left, top, width, sum(box[3] for box in run)
        first, _, columns, _ = part = (self._boundary and self._boundary.columns_in(whole)) or whole
        layers, segmenter = len(self._layers), self._context.segmenter
        strips = segmenter.strips(self._raster.read, self._size, part, self._resolution, layers > 1, stats)
        with closing(strips):
            strip = np.empty((layers, 0, columns), np.uint8)
            for box in run:
                planes, filled = np.zeros((layers, box[3], width), np.uint8), 0
                wanted = planes[..., first - left :][..., :columns]
                while filled < box[3]:
                    taken, strip = np.split(strip if strip.size else next(strips), [box[3] - filled], axis=1)
                    wanted[:, filled : filled + taken.shape[1]] = taken
                    filled += taken.shape[1]
                yield box, planes

    def _store(self, parts: Path, box: Box, planes: np.ndarray) -> None:
        inside = self._boundary.mask(box) if self._boundary else None
        valid = (
            inside if inside is not None and not inside.any() else both_valid(inside, self._raster.valid(box))
        )
        planes[0] = self._context.segmenter.ids(planes[0], valid, planes[1] if len(planes) > 1 else None)
        write_part(_part(parts, box), planes.reshape(-1, box[2]))


def _contiguous_runs(blocks: list[Box]) -> list[list[Box]]:
    runs: list[list[Box]] = []
    below = None
    for box in blocks:
        if box[:2] != below:
            runs.append([])
        runs[-1].append(box)
        below = box[0], box[1] + box[3]
    return runs


def _part(parts: Path, box: Box) -> Path:
    return parts / f"{box[0]}-{box[1]}.png"
