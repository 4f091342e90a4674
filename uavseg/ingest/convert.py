"""Inspects one item of a listing, and converts it to a pixel file. Results are cached in the journal."""

from dataclasses import dataclass

import numpy as np

from uavseg.classes import IGNORE
from uavseg.data.dataset import Footprint
from uavseg.data.overlap.fingerprints import encode_fingerprint
from uavseg.data.pixels import TILE, pixel_digest, pixel_writer
from uavseg.imaging import decode, rasters, reader
from uavseg.imaging.types import Photo
from uavseg.ingest.labels import masks
from uavseg.ingest.labels.label_map import LabelMap
from uavseg.ingest.labels.rasterize import rasterize_annotation
from uavseg.ingest.labels.types import MaskFile, size_mismatch_error
from uavseg.ingest.listing import Item
from uavseg.ingest.source.files import RelPath, SourceFiles
from uavseg.ingest.splits.footprints import read_footprint
from uavseg.ingest.store import Store
from uavseg.ingest.workers import PixelBudget
from uavseg.storage.documents import Record, json_digest

_ROWS_AT_ONCE = 4 * TILE
_SIDE_ENDINGS, _SIDE_ADDITIONS = (".tfw", ".TFW", ".wld"), (".aux.xml", ".msk")


class ImageInfo(Record):
    """What an image's header says. The size is as stored, before EXIF rotation."""

    digest: str
    size: tuple[int, int]
    orientation: int
    metres_per_pixel: float | None
    footprint: Footprint | None
    brightest: int | None
    """The largest value of a 16-bit image."""

    @property
    def upright_size(self) -> tuple[int, int]:
        """The width and height after EXIF rotation."""
        return self.size[::-1] if self.orientation >= 5 else self.size


class StoredSample(Record):
    """A sample's pixel file and its statistics."""

    file: str
    file_size: int
    image_digest: str
    class_pixels: tuple[int, ...]
    stray_pixels: int
    fingerprint: str


@dataclass(frozen=True)
class Converter:
    """Reads items from `source` and writes their pixel files to `store`. Threads can share it."""

    source: SourceFiles
    store: Store
    budget: PixelBudget

    def inspect_image(self, item: Item) -> ImageInfo:
        """Read the header of an item's image."""
        path, name = self.source.paths[item.image], str(item.image)
        digest = self._digest(item.image)

        def read() -> dict[str, object]:
            header = reader.read_header(path, name)
            width, height = item.box[2:] if item.box else (header.width, header.height)
            decode.require_within_limit(width, height, name)
            resolution = brightest = None
            if header.sixteen_bit:
                with self.budget.holding(width * height), rasters.open_raster(path, name) as raster:
                    brightest = rasters.brightest(raster, name, item.box)
            if decode.is_tiff(path, name):
                with rasters.open_raster(path, name) as raster:
                    resolution = rasters.metres_per_pixel(raster)
            with reader.open_imagery(path, name) as image:
                footprint = read_footprint(image, item.box)
            return ImageInfo(
                footprint=footprint,
                digest=digest,
                size=(width, height),
                orientation=1 if item.box else header.orientation,
                metres_per_pixel=resolution,
                brightest=brightest,
            ).model_dump()

        return ImageInfo(**self.store.cached(["look", digest, item.box], read))

    def inspect_mask(self, file: MaskFile, box: rasters.Box | None) -> masks.MaskStats:
        """Count the values of a mask, or of its `box`."""
        path = self.source.paths[file.name]

        def read() -> dict[str, object]:
            header = reader.read_header(path, str(file.name))
            with self.budget.holding(box[2] * box[3] if box else header.width * header.height):
                return masks.mask_stats(path, file, box).model_dump()

        inputs = ["survey", self._digest(file.name), file.saturate, box]
        return masks.MaskStats(**self.store.cached(inputs, read))

    def convert(
        self, item: Item, info: ImageInfo, label_map: LabelMap, rotate_labels: bool, white_level: int | None
    ) -> StoredSample:
        """Store an item. With `rotate_labels`, its labels get the photo's EXIF rotation too."""
        labels = item.labels
        if isinstance(labels, MaskFile):
            content: object = [self._digest(labels.name), labels.saturate]
        else:
            raster = labels.file and self.store.digest(labels.file, labels.name)
            content = [[vars(shape) for shape in labels.shapes], labels.size, raster]

        def work() -> dict[str, object]:
            with self.budget.holding(info.size[0] * info.size[1]):
                return self._store(item, info, label_map, rotate_labels, white_level).model_dump()

        inputs = ["convert", info.digest, item.box, content, label_map.digest, rotate_labels, white_level]
        known = self.store.cached(
            inputs, work, lambda value: self.store.has_whole_file(value["file"], value["file_size"])
        )
        return StoredSample(**known)

    def _store(
        self, item: Item, info: ImageInfo, label_map: LabelMap, rotate_labels: bool, white_level: int | None
    ) -> StoredSample:
        width, height = info.size if rotate_labels else info.upright_size
        if isinstance(item.labels, MaskFile):
            labels, strays = label_map.read_mask(self.source.paths[item.labels.name], item.labels, item.box)
            size = labels.shape[::-1]
        else:
            size, strays = item.labels.size or (width, height), 0
        if size != (width, height):
            raise size_mismatch_error(item.image, item.labels.name, (width, height), size)
        if not isinstance(item.labels, MaskFile):
            labels = rasterize_annotation(item.labels, width, height, label_map)
        if rotate_labels:
            labels = decode.turn_upright(labels, info.orientation)
        photo = self._photo(item, white_level)
        if photo.valid is not None:
            labels = np.where(photo.valid, labels, np.uint8(IGNORE))

        image_digest = pixel_digest(photo.rgb)
        name = json_digest([image_digest, pixel_digest(labels)])[:40]
        file = f"{name[:2]}/{name}.tif"
        strips = [slice(top, top + _ROWS_AT_ONCE) for top in range(0, len(labels), _ROWS_AT_ONCE)]
        if not (path := self.store.path(file)).exists():
            with rasters.writing(path), pixel_writer(path, labels.shape[1], labels.shape[0]) as write:
                for rows in strips:
                    write(photo.rgb[rows], labels[rows], top=rows.start)
        counts = np.zeros(256, np.int64)
        for rows in strips:
            values, places, lengths = masks.run_length_encode(labels[rows])
            counts[values] += np.bincount(places, lengths).astype(np.int64)
        return StoredSample(
            file=file,
            file_size=path.stat().st_size,
            image_digest=image_digest,
            class_pixels=tuple(counts[: len(label_map.classes)].tolist()),
            stray_pixels=strays,
            fingerprint=encode_fingerprint(photo.rgb, photo.valid),
        )

    def _digest(self, name: RelPath) -> str:
        """With the side files from which GDAL takes a TIFF's place, resolution and gaps."""
        sides = [name.with_suffix(end) for end in _SIDE_ENDINGS] + [
            RelPath(f"{name}{end}") for end in _SIDE_ADDITIONS
        ]
        files = [name, *(side for side in sides if side in self.source.paths)]
        return " ".join(self.store.digest(self.source.paths[file], file) for file in files)

    def _photo(self, item: Item, white_level: int | None) -> Photo:
        path, name = self.source.paths[item.image], str(item.image)
        if item.box is None:
            return reader.read_photo(path, name, white_level)
        with rasters.open_raster(path, name) as raster:
            return rasters.read_window(raster, name, item.box, white_level)
