"""Inspects one item of a listing, and converts it to a pixel file. Results are cached in the journal."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from uavseg.classes import IGNORE
from uavseg.data.dataset import Footprint
from uavseg.data.overlap.fingerprints import encode_fingerprint
from uavseg.data.pixels import TILE, pixel_digest, pixel_writer
from uavseg.imaging import decode, rasters
from uavseg.imaging.bands import BandStats, DType, measure_bands
from uavseg.imaging.reader import Imagery, open_imagery
from uavseg.imaging.settings import ReadSettings
from uavseg.imaging.types import Photo
from uavseg.ingest.chips import bytes_per_pixel
from uavseg.ingest.labels import masks
from uavseg.ingest.labels.label_map import LabelMap
from uavseg.ingest.labels.rasterize import ignore_bare_boxes, rasterize_annotation
from uavseg.ingest.labels.types import MaskFile, label_errors, size_mismatch_error
from uavseg.ingest.listing import Item
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.splits.footprints import read_footprint
from uavseg.ingest.store import Store
from uavseg.ingest.workers import PixelBudget
from uavseg.storage.documents import Record, json_digest

_ROWS_AT_ONCE = 4 * TILE


class ImageInfo(Record):
    """What an image's header says. The size is that of the item's box, or as stored before EXIF rotation."""

    digest: str
    size: tuple[int, int]
    orientation: int
    metres_per_pixel: float | None
    pixel_aspect: float
    footprint: Footprint | None
    band_names: tuple[str, ...]
    dtypes: tuple[DType, ...]

    @property
    def upright_size(self) -> tuple[int, int]:
        """The width and height after EXIF rotation."""
        return self.size[::-1] if self.orientation >= 5 else self.size


class InspectedSample(NamedTuple):
    """An item whose image and labels could be opened."""

    item: Item
    info: ImageInfo
    label_size: tuple[int, int] | None


class Labels(NamedTuple):
    """An item's class indices."""

    indices: np.ndarray
    stray_pixels: int = 0
    covered: np.ndarray | None = None
    """For an annotation, where any of its shapes lies."""
    shape_pixels: tuple[int, ...] = ()


class StoredSample(Record):
    """A sample's pixel file and its statistics."""

    file: str
    file_size: int
    image_digest: str
    class_pixels: tuple[int, ...]
    stray_pixels: int
    valid_pixels: int
    uncovered_pixels: int
    """The valid pixels that no shape of an annotation covers."""
    band_stats: tuple[BandStats, ...]
    fingerprint: str
    border_pixels: int = 0
    """The labelled pixels without data, in an image with an unmarked border."""
    shape_pixels: tuple[int, ...] = ()
    """How many pixels each shape of an annotation covers, or each box beside a mask has had ignored."""


@dataclass(frozen=True)
class Converter:
    """Reads items from `source` and writes their pixel files to `store`. Threads can share it."""

    source: SourceFiles
    store: Store
    settings: ReadSettings
    band_names: tuple[str, ...] | None = None
    """The bands to read; by default, all that an image has."""
    mask_allowance: int = 0
    """A decoded mask of up to so many bytes is kept from its inspection, so that it is decoded only once."""
    _decoded_masks: dict[str, masks.MaskRuns] = field(default_factory=dict)
    _budget: PixelBudget = field(default_factory=PixelBudget)
    _kept_open: dict[RelPath, Imagery] = field(default_factory=dict)

    def inspect_image(self, item: Item) -> ImageInfo:
        """Read the header of an item's image."""
        files = self.source.scene_files(item.image)
        digest = json_digest(
            [{role: self._digest(file) for role, file in files.items()}, repr(self.settings)]
        )

        def read() -> dict[str, object]:
            with self._open(item.image) as image:
                if not item.box:
                    image.require_within_limit()
                size = item.box[2:] if item.box else (image.width, image.height)
                return ImageInfo(
                    digest=digest,
                    size=size[::-1] if image.orientation >= 5 else size,
                    orientation=image.orientation,
                    metres_per_pixel=image.metres_per_pixel,
                    pixel_aspect=image.pixel_aspect,
                    footprint=read_footprint(image, item.box),
                    band_names=image.band_names,
                    dtypes=image.dtypes,
                ).model_dump()

        return ImageInfo(**self.store.cached(["image", digest, self.band_names, item.box], read))

    def inspect_mask(self, item: Item, file: MaskFile, info: ImageInfo) -> masks.MaskStats:
        """Count the values of an item's mask."""

        def read() -> dict[str, object]:
            with self.reserve_memory(info):
                runs = masks.read_runs(self.source.paths[file.name], file, item.box)
                if runs.nbytes <= self.mask_allowance:
                    self._decoded_masks[item.name] = runs
                return masks.mask_stats(runs).model_dump()

        return masks.MaskStats(**self.store.cached(["mask", self._labels_key(item), item.box], read))

    def convert(self, sample: InspectedSample, label_map: LabelMap, as_stored: bool) -> StoredSample:
        """Store a sample. With `as_stored`, its labels get the photo's EXIF rotation too."""

        def work() -> dict[str, object]:
            with self.reserve_memory(sample.info):
                return self._store(sample, label_map, as_stored).model_dump()

        image = sample.info.digest, self.band_names, sample.item.box
        labels = self._labels_key(sample.item), label_map.digest, as_stored
        known = self.store.cached(
            ["convert", image, labels],
            work,
            lambda value: self.store.has_whole_file(value["file"], value["file_size"]),
        )
        return StoredSample(**known)

    def read_image(self, item: Item) -> Photo:
        """Return an item's pixels, upright and unscaled."""
        with self._open(item.image) as image:
            return image.read(item.box)

    def read_labels(self, sample: InspectedSample, label_map: LabelMap, as_stored: bool) -> Labels:
        """Return a sample's labels, which must have the size of its image as stored or as shown."""
        item, size = sample.item, sample.info.size if as_stored else sample.info.upright_size
        if sample.label_size not in (None, size):
            raise size_mismatch_error(item.image, item.labels.name, size, sample.label_size or size)
        if isinstance(item.labels, MaskFile):
            runs = self._decoded_masks.pop(item.name, None)
            runs = runs or masks.read_runs(self.source.paths[item.labels.name], item.labels, item.box)
            indices, strays = label_map.read_mask(runs, item.labels)
            ignored = ignore_bare_boxes(indices, item.labels.boxes, (item.box or (0, 0))[:2], label_map)
            return Labels(indices, strays, shape_pixels=ignored)
        file = item.labels.name
        # A file that labels many images does not tell which one is at fault.
        with label_errors(file if file.name.startswith(f"{item.image.stem}.") else f"{file} ({item.name})"):
            drawing = rasterize_annotation(item.labels, *size, label_map)
        return Labels(drawing.indices, covered=drawing.covered, shape_pixels=drawing.shape_pixels)

    def reserve_memory(self, info: ImageInfo) -> AbstractContextManager[None]:
        """Wait until there is memory to work on an image."""
        return self._budget.reserve(info.size[0] * info.size[1] * bytes_per_pixel(info.dtypes) // 3)

    @contextmanager
    def keeping_open(self, name: RelPath) -> Iterator[None]:
        """Open a raster once for all its chips, since opening it can mean reading all of it."""
        with self._open(name) as self._kept_open[name]:
            yield
        del self._kept_open[name]

    def _open(self, name: RelPath) -> AbstractContextManager[Imagery]:
        if name in self._kept_open:
            return nullcontext(self._kept_open[name])
        return open_imagery(self.source.scene_paths(name), str(name), self.settings, self.band_names)

    def _store(self, sample: InspectedSample, label_map: LabelMap, as_stored: bool) -> StoredSample:
        labels, strays, covered, shape_pixels = self.read_labels(sample, label_map, as_stored)
        if as_stored:
            labels, covered = decode.turn_upright(labels, sample.info.orientation), None
        photo = self.read_image(sample.item)
        valid_pixels, border_pixels = labels.size, 0
        if photo.valid is not None:
            if photo.has_unmarked_border:
                border_pixels = int(np.count_nonzero(~photo.valid & (labels != IGNORE)))
            labels, valid_pixels = np.where(photo.valid, labels, np.uint8(IGNORE)), int(photo.valid.sum())
            covered = None if covered is None else covered & photo.valid

        image_digest = pixel_digest(photo.pixels)
        name = json_digest([image_digest, pixel_digest(labels)])[:40]
        file = f"{name[:2]}/{name}.tif"
        height, width, channels = photo.pixels.shape
        strips = [slice(top, top + _ROWS_AT_ONCE) for top in range(0, height, _ROWS_AT_ONCE)]
        if not (path := self.store.path(file)).exists():
            with (
                rasters.writing(path),
                pixel_writer(path, width, height, channels, photo.pixels.dtype) as write,
            ):
                for rows in strips:
                    write(photo.pixels[rows], labels[rows], top=rows.start)
        counts = np.zeros(256, np.int64)
        for rows in strips:
            values, run_codes, lengths = masks.run_length_encode(labels[rows])
            counts[values] += np.bincount(run_codes, lengths).astype(np.int64)
        # A grey image among colour ones has been read as red, green and blue.
        by_name = dict(zip(sample.info.band_names, sample.info.dtypes, strict=True))
        dtypes = [by_name.get(band, sample.info.dtypes[0]) for band in photo.band_names]
        return StoredSample(
            file=file,
            file_size=path.stat().st_size,
            image_digest=image_digest,
            class_pixels=tuple(counts[: len(label_map.classes)].tolist()),
            stray_pixels=strays,
            valid_pixels=valid_pixels,
            uncovered_pixels=0 if covered is None else valid_pixels - np.count_nonzero(covered),
            band_stats=measure_bands(photo, dtypes),
            fingerprint=encode_fingerprint(photo.rgb, photo.valid),
            border_pixels=border_pixels,
            shape_pixels=shape_pixels,
        )

    def _labels_key(self, item: Item) -> object:
        labels = item.labels
        if isinstance(labels, MaskFile):
            boxes = [vars(box) for box in labels.boxes]
            return self._digest(labels.name), labels.saturate, labels.grid and repr(labels.grid), *boxes
        raster = labels.panoptic_png and self.store.digest(labels.panoptic_png, labels.name)
        # A GIS polygon's number changes when others are added, and has no effect on the pixels.
        shapes = [vars(shape) | {"feature": None} for shape in labels.shapes]
        return shapes, labels.size, raster

    def _digest(self, name: RelPath) -> list[str]:
        """Return the digests of a file, its side files and, for a VRT, its source rasters."""
        files = [path := self.source.paths[name], *self.source.side_files(name)]
        if name.suffix.lower() == ".vrt":
            files += [path.parent / sheet for sheet in rasters.vrt_sources(path, str(name))]
        return [self.store.digest(file, name.parent / file.name) for file in files]
