"""From one item of a listing to its pixel file: first a look at it, then the conversion."""

from dataclasses import dataclass

import numpy as np

from uavseg.classes import IGNORE
from uavseg.data.pixels import TILE, pixel_digest, pixel_writer
from uavseg.imaging import decode, rasters
from uavseg.imaging.types import Photo
from uavseg.ingest.chips import size_mismatch
from uavseg.ingest.labels import masks
from uavseg.ingest.labels.label_map import LabelMap
from uavseg.ingest.labels.rasterize import paint
from uavseg.ingest.source.files import Name, SourceFiles
from uavseg.ingest.source.listing import Item, MaskFile
from uavseg.ingest.splits import duplicates
from uavseg.ingest.store import Store
from uavseg.ingest.workers import PixelBudget
from uavseg.storage.documents import Record, json_digest

_ROWS_AT_ONCE = 4 * TILE
_SIDE_ENDINGS, _SIDE_ADDITIONS = (".tfw", ".TFW", ".wld"), (".aux.xml", ".msk")


class ImageInfo(Record):
    """What an image's header says. The size is as stored."""

    digest: str
    size: tuple[int, int]
    orientation: int
    metres_per_pixel: float | None
    brightest: int | None
    """The largest value of a 16-bit image."""

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.size[::-1] if self.orientation >= 5 else self.size


class StoredSample(Record):
    file: str
    file_size: int
    image_digest: str
    class_pixels: tuple[int, ...]
    stray_pixels: int
    signature: str
    """See `duplicates.signature`."""


@dataclass(frozen=True)
class Converter:
    tree: SourceFiles
    store: Store
    budget: PixelBudget

    def look(self, item: Item) -> ImageInfo:
        path, name = self.tree.files[item.image], str(item.image)
        digest = self._digest(item.image)

        def read() -> dict[str, object]:
            header = decode.read_header(path, name)
            width, height = item.box[2:] if item.box else (header.width, header.height)
            decode.require_within_limit(width, height, name)
            resolution = brightest = None
            if header.sixteen_bit:
                with self.budget.holding(width * height), rasters.open_raster(path, name) as raster:
                    brightest = rasters.brightest(raster, name, item.box)
            if decode.is_tiff(path, name):
                with rasters.open_raster(path, name) as raster:
                    resolution = rasters.metres_per_pixel(raster)
            return ImageInfo(
                digest=digest,
                size=(width, height),
                orientation=1 if item.box else header.orientation,
                metres_per_pixel=resolution,
                brightest=brightest,
            ).model_dump()

        return ImageInfo(**self.store.remember(["look", digest, item.box], read))

    def survey(self, file: MaskFile, box: rasters.Box | None) -> masks.MaskStats:
        path = self.tree.files[file.name]

        def read() -> dict[str, object]:
            header = decode.read_header(path, str(file.name))
            with self.budget.holding(box[2] * box[3] if box else header.width * header.height):
                return masks.mask_stats(path, file, box).model_dump()

        inputs = ["survey", self._digest(file.name), file.saturate, box]
        return masks.MaskStats(**self.store.remember(inputs, read))

    def convert(
        self, item: Item, look: ImageInfo, legend: LabelMap, turn_labels: bool, white_level: int | None
    ) -> StoredSample:
        """`turn_labels` says that they fit the photo as stored, and so turn with it."""
        labels = item.labels
        if isinstance(labels, MaskFile):
            content: object = [self._digest(labels.name), labels.saturate]
        else:
            raster = labels.file and self.store.digest(labels.file, labels.name)
            content = [[vars(shape) for shape in labels.shapes], labels.size, raster]

        def work() -> dict[str, object]:
            with self.budget.holding(look.size[0] * look.size[1]):
                return self._store(item, look, legend, turn_labels, white_level).model_dump()

        inputs = ["convert", look.digest, item.box, content, legend.digest, turn_labels, white_level]
        known = self.store.remember(
            inputs, work, lambda value: self.store.discard_if_cut(value["file"], value["file_size"])
        )
        return StoredSample(**known)

    def _store(
        self, item: Item, look: ImageInfo, legend: LabelMap, turn_labels: bool, white_level: int | None
    ) -> StoredSample:
        width, height = look.size if turn_labels else look.upright_size
        if isinstance(item.labels, MaskFile):
            labels, strays = legend.read_mask(self.tree.files[item.labels.name], item.labels, item.box)
            size = labels.shape[::-1]
        else:
            size, strays = item.labels.size or (width, height), 0
        if size != (width, height):
            raise size_mismatch(item.image, item.labels.name, (width, height), size)
        if not isinstance(item.labels, MaskFile):
            labels = paint(item.labels, width, height, legend)
        if turn_labels:
            labels = decode.turn_upright(labels, look.orientation)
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
            values, places, lengths = masks.runs(labels[rows])
            counts[values] += np.bincount(places, lengths).astype(np.int64)
        return StoredSample(
            file=file,
            file_size=path.stat().st_size,
            image_digest=image_digest,
            class_pixels=tuple(counts[: len(legend.classes)].tolist()),
            stray_pixels=strays,
            signature=duplicates.signature(photo.rgb),
        )

    def _digest(self, name: Name) -> str:
        """With the side files from which GDAL takes a TIFF's place, resolution and gaps."""
        sides = [name.with_suffix(end) for end in _SIDE_ENDINGS] + [
            Name(f"{name}{end}") for end in _SIDE_ADDITIONS
        ]
        files = [name, *(side for side in sides if side in self.tree.files)]
        return " ".join(self.store.digest(self.tree.files[file], file) for file in files)

    def _photo(self, item: Item, white_level: int | None) -> Photo:
        path, name = self.tree.files[item.image], str(item.image)
        if item.box is None:
            return decode.read_photo(path, name, white_level)
        with rasters.open_raster(path, name) as raster:
            return rasters.read_window(raster, name, item.box, white_level)
