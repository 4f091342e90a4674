"""A raster's mask, made block by block so that work can be resumed and shared out."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader

from uavseg.errors import UserError
from uavseg.imaging import rasters
from uavseg.imaging.types import Box, Photo
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.scale import scale_for, stripe_width
from uavseg.inference.threads import write_behind
from uavseg.prediction.context import PredictContext
from uavseg.prediction.output_dir import SIDE_FILE
from uavseg.prediction.parts import read_part, write_part
from uavseg.prediction.plan import PredictJob
from uavseg.prediction.raster import cog
from uavseg.prediction.settings import PredictSettings
from uavseg.progress import Progress

BLOCK_ROWS = 1024


def blocks_of(raster: DatasetReader, info: BundleInfo, resolution: float | None) -> list[Box]:
    """Down one stripe after another, since blocks that follow each other share their tiles."""
    width, height = (
        max(1, int(side) // cog.TILE) * cog.TILE
        for side in (stripe_width(info, resolution), BLOCK_ROWS / max(1, scale_for(info, resolution)[1]))
    )
    return list(cog.boxes(raster.width, raster.height, width, height, downwards=True))


@contextmanager
def open_checked(job: PredictJob, info: BundleInfo, settings: PredictSettings) -> Iterator[DatasetReader]:
    """The job's raster, if the model can read it and the outputs asked for can be made of it."""
    name = job.source.location
    with job.source.open_raster() as raster:
        rasters.read_window(raster, name, (0, 0, 1, 1), info.normalisation.white_level)
        if len(rasters.colour_bands(raster, name)) == 1 and not settings.allow_grey:
            raise UserError(
                f"{name} has one band, and the model takes red, green and blue. Give the RGB orthomosaic, or "
                "use --set allow_grey=true if the model learnt on such images."
            )
        if (settings.polygons or settings.zones) and not rasters.metres_per_pixel(raster):
            raise UserError(
                f"{name} has no grid in a reference system on Earth, which polygons and zones need. "
                "Give it one, e.g. with gdalwarp."
            )
        yield raster


@dataclass
class Mosaic:
    work: PredictContext
    job: PredictJob
    raster: DatasetReader

    def __post_init__(self) -> None:
        self._resolution = self.work.resolution(self.job, rasters.metres_per_pixel(self.raster))
        self.blocks = blocks_of(self.raster, self.work.segmenter.info, self._resolution)
        # A side file can move a raster without changing it.
        grid = str(rasters.georeferencing(self.raster).get("transform")), str(self.raster.crs)
        self.key = self.work.key(self.job, grid, self._resolution)
        self._layers = [
            self.job.files[content] for content in ("mask", "confidence") if content in self.job.files
        ]
        self._reading = threading.Lock()

    def write(self) -> None:
        """Write the mask, and the confidence if it is wanted, unless they are there."""
        outbox = self.work.outbox
        if not all(outbox.recall([self.key, name]) for name in self._layers):
            self._note_outdated()
            parts = self.segment(self.blocks)
            for plane, name in enumerate(self._layers):
                with outbox.staged(name) as scratch:
                    planes = ((box, _planes(parts, box)[plane]) for box in self.blocks)
                    classes = None if plane else self.work.classes
                    cog.write(scratch, self.raster, planes, len(self.blocks), classes)
                outbox.remember([self.key, name], [name])
        outbox.drop_parts(self._layers[0])
        outbox.write(self._layers[0] + SIDE_FILE, cog.class_names_xml(self.work.classes))

    def _note_outdated(self) -> None:
        outbox, mask = self.work.outbox, self._layers[0]
        kept = [name for name in self.job.other_files() if (outbox.folder / name).exists()]
        if kept and (outbox.folder / mask).exists() and not outbox.recall([self.key, mask]):
            self.work.note(f"Not asked for, and so still those of the earlier mask: {', '.join(kept)}.")

    def segment(self, blocks: Sequence[Box]) -> Path:
        """Store the blocks that are not stored yet, and return their folder."""
        parts = self.work.outbox.parts(self._layers[0], [self.key, self._layers, self.blocks[0]])
        missing = [box for box in blocks if not _part(parts, box).exists()]
        if done := len(blocks) - len(missing):
            self.work.note(f"Resuming {self.job.source.name}: {done} of {len(blocks)} blocks are done.")
        with Progress(self.job.source.name, len(blocks), done) as progress, write_behind() as later:
            for run in _unbroken_runs(missing):
                for box, planes in self._segment_run(run):
                    later(self._store, parts, box, planes)
                    progress.advance()
        return parts

    def _segment_run(self, run: list[Box]) -> Iterator[tuple[Box, np.ndarray]]:
        left, top, width, _ = run[0]
        whole, size = (left, top, width, sum(box[3] for box in run)), (self.raster.width, self.raster.height)
        with_confidence = len(self._layers) > 1
        with closing(
            self.work.segmenter.strips(self._read, size, whole, self._resolution, with_confidence)
        ) as strips:
            strip = np.empty((len(self._layers), 0, width), np.uint8)
            for box in run:
                planes, filled = np.empty((len(self._layers), box[3], width), np.uint8), 0
                while filled < box[3]:
                    taken, strip = np.split(strip if strip.size else next(strips), [box[3] - filled], axis=1)
                    planes[:, filled : filled + taken.shape[1]] = taken
                    filled += taken.shape[1]
                yield box, planes

    def _read(self, box: Box) -> Photo:
        white_level = self.work.segmenter.info.normalisation.white_level
        with self._reading:
            return rasters.read_window(self.raster, self.job.source.location, box, white_level)

    def _store(self, parts: Path, box: Box, planes: np.ndarray) -> None:
        with self._reading:
            valid = rasters.validity(self.raster, self.job.source.location, box)
        planes[0] = self.work.segmenter.ids(planes[0], valid, planes[1] if len(planes) > 1 else None)
        write_part(_part(parts, box), planes.reshape(-1, box[2]))


def _unbroken_runs(blocks: list[Box]) -> Iterator[list[Box]]:
    for _, stripe in groupby(blocks, lambda box: box[0]):
        run: list[Box] = []
        for box in stripe:
            if run and run[-1][1] + run[-1][3] != box[1]:
                yield run
                run = []
            run.append(box)
        yield run


def _part(parts: Path, box: Box) -> Path:
    return parts / f"{box[0]}-{box[1]}.png"


def _planes(parts: Path, box: Box) -> np.ndarray:
    return read_part(_part(parts, box)).reshape(-1, box[3], box[2])
