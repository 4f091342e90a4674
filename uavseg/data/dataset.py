"""The stored dataset: a small manifest that points at pixel files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar, get_args

import numpy as np
import shapely
from pydantic import Field, model_validator

from uavseg.classes import IGNORE, LabelClass
from uavseg.data import pixel_cache
from uavseg.data.pixels import outline_mask, read_labels, read_pixels
from uavseg.errors import UserError
from uavseg.imaging.bands import RGB, Bands, band_names, check_bands, convert_bands, to_rgb, white_level_bands
from uavseg.imaging.resampling import resampling_factors
from uavseg.imaging.types import Box, Resolution
from uavseg.storage.documents import Document, Record, json_digest
from uavseg.storage.paths import is_s3_uri, storage_path
from uavseg.storage.workspace import workspace

T = TypeVar("T")

AUDIT_PAGE = "audit.html"
OWN_STORE = "pixels"
MIN_PLACES = 3
"""The fewest places over which a score can be resampled."""

Split = Literal["train", "val", "test", "buffer"]
"""Images in the buffer may show held-out ground, and are neither trained on nor scored."""
SPLITS: tuple[Split, ...] = get_args(Split)
HELD_OUT: tuple[Split, ...] = ("val", "test")


class Footprint(Record):
    """The ground that an image shows."""

    kind: Literal["raster", "oriented", "camera", "position"]
    """A raster's is exact, and an oriented photo's comes from its tags. Without a heading, it is a square
    around the GPS position, of the photo's area or else of a guess."""
    corners: tuple[tuple[float, float], ...]
    """Longitude and latitude, clockwise from the image's top left corner."""


class Block(Record):
    """A piece of held-out ground, as it lies in one image."""

    name: str
    split: Split
    """`buffer` stands for ground that is scored in other, whole images."""
    outline: str
    """Well-known text (WKT), in the image's pixels. It may reach beyond the image."""
    margin: float
    """How many pixels around it are not trained on either."""


class Part(Record):
    """The part of an image that a sample uses."""

    image: str
    """The name of the image, among the manifest's `uncut` ones."""
    left: int
    top: int
    outline: str
    """Well-known text, in the whole image's pixels. Labels outside it are ignored."""


PlaceKind = Literal["site", "block", "run"]


class Sample(Record):
    """One labelled image or chip of a large raster, or a part of one."""

    name: str
    """The image's path inside the source."""
    file: str
    """The pixel file, relative to the pixel store."""
    image_digest: str
    """Identifies the decoded image or its part, whatever its name or labels."""
    width: int
    height: int
    split: Split
    group: str
    """The flight, video or scene that the image's name shows."""
    place: str = Field(default_factory=lambda fields: fields.get("group", ""))
    """The unit within its split over which scores are resampled."""
    place_kind: PlaceKind = "site"
    """Whether that is a separate site, a block of a site, or a run of frames whose positions are unknown."""
    class_pixels: tuple[int, ...]
    nodata_pixels: int = 0
    metres_per_pixel: float | None = None
    pixel_aspect: float = 1
    """A pixel's width over its height, on the ground."""
    exif_rotated: bool = False
    footprint: Footprint | None = None
    shared_ground: float = 0
    """For a held-out image, the share of its ground that training images show."""
    buffer_boxes: tuple[Box, ...] = ()
    """The strips of a whole held-out image that border training ground, which are not scored."""
    blocks: tuple[Block, ...] = ()
    """The held-out blocks that a whole image shows."""
    laid_at: Footprint | None = None
    """Where the split took a whole image to lie, which matches tell better than its own tags."""
    labelled: str | None = None
    """For a partly labelled training image, well-known text around all labels that it has ever had.
    None stands for the whole image."""
    part: Part | None = None

    @property
    def shape(self) -> shapely.Geometry:
        """The pixels of its whole image that the sample uses."""
        if self.part:
            return shapely.from_wkt(self.part.outline)
        return shapely.box(0, 0, self.width, self.height)

    @property
    def resolution(self) -> Resolution:
        return Resolution(self.metres_per_pixel, self.pixel_aspect)

    @property
    def is_held_out(self) -> bool:
        return self.split in HELD_OUT

    @property
    def is_georeferenced(self) -> bool:
        return self.footprint is not None and self.footprint.kind == "raster"

    def without_buffer(self, labels: np.ndarray) -> np.ndarray:
        """Return the image's full-size `labels` with the buffer strips ignored, as they are scored."""
        labels = labels.copy() if self.buffer_boxes else labels
        for left, top, width, height in self.buffer_boxes:
            labels[top : top + height, left : left + width] = IGNORE
        return labels


def place_kind(samples: Iterable[Sample]) -> PlaceKind:
    """Return the kind of the samples' places. Of several, the one that claims least speaks for all."""
    return max((sample.place_kind for sample in samples), key=get_args(PlaceKind).index)


def shared_ground(samples: Sequence[Sample]) -> dict[str, float]:
    """Return, for each held-out split, the share of its ground that training images show."""
    area, shared = Counter[str](), defaultdict[str, float](float)
    for sample in samples:
        area[sample.split] += sample.width * sample.height
        shared[sample.split] += sample.width * sample.height * sample.shared_ground
    return {split: shared[split] / area[split] for split in HELD_OUT if area[split]}


class MapArea(Record):
    """Some ground of one split, on the map of a site."""

    site: str
    split: Split
    outline: str
    """Well-known text. The site's longer side runs from 0 to 1,000."""


class Skipped(Record):
    """A source file that was left out, and why."""

    file: str
    reason: str


class AnnotationCounts(Record):
    """What became of the annotations in label files. Each is counted once."""

    drawn: int = 0
    ignored: int = 0
    """Bounding boxes, cuboids and the shapes of ignored classes, whose ground is not learnt."""
    without_area: int = 0
    """Points, lines, tags, and shapes too thin to cover a pixel."""
    outside: int = 0
    """GIS polygons that lie on no raster."""
    skipped: int = 0
    """Those of defective images."""

    @property
    def total(self) -> int:
        return sum(self.model_dump().values())

    def __str__(self) -> str:
        parts = [f"{count:,} {name.replace('_', ' ')}" for name, count in self.model_dump().items() if count]
        return f"{self.total:,} ({', '.join(parts)})" if parts else "0"


class Manifest(Document):
    """A dataset's classes, samples and splits, without any pixels."""

    FILE: ClassVar[str] = "dataset.json"
    MADE_BY: ClassVar[str] = "uavseg ingest"

    format_version: int = 3
    name: str
    source: str
    source_format: str
    digest: str
    """Covers classes, bands, pixels, labels, resolutions and splits, and not where any of them are kept."""
    classes: tuple[LabelClass, ...]
    bands: Bands = RGB
    samples: tuple[Sample, ...]
    uncut: tuple[Sample, ...] = ()
    """The whole images that show held-out blocks. The samples hold their parts."""
    split_map: tuple[MapArea, ...] = ()
    pixel_store: str = OWN_STORE
    """A folder, absolute or relative to the manifest, or an s3:// prefix."""
    fingerprints: str | None = None
    """The file in the pixel store that holds the images' fingerprints. Format version 1 had none."""
    split_key: str | None = None
    """A digest of the settings that made the split."""
    skipped: tuple[Skipped, ...] = ()
    """Defective samples."""
    unread: tuple[Skipped, ...] = ()
    """Files that look like imagery or labels, and are part of no sample."""
    annotations: dict[str, AnnotationCounts] = Field(default_factory=dict)
    """For the `source` and each corrected export, unless its labels are masks."""
    corrected: tuple[str, ...] = ()
    """The digests of the images whose labels are those of a corrected export."""
    notes: tuple[str, ...] = ()
    duplicates: tuple[tuple[str, ...], ...] = ()
    """Sets of sample names whose images are the same or nearly so."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or fields.get("format_version") not in (1, 2):
            return fields
        if fields["format_version"] == 1:
            fields = fields | {"bands": white_level_bands(fields.get("white_level"))}
            fields.pop("white_level", None)
        return fields | {"format_version": 3}

    def images_of(self, samples: Sequence[Sample]) -> list[Sample]:
        """Return the whole image of each sample."""
        uncut = {image.name: image for image in self.uncut}
        return [uncut.get(sample.part.image if sample.part else sample.name, sample) for sample in samples]

    @property
    def images(self) -> list[Sample]:
        """Every image once, and whole."""
        return list({image.name: image for image in self.images_of(self.samples)}.values())

    @property
    def files(self) -> set[str]:
        """All that the dataset keeps in the pixel store."""
        return {sample.file for sample in self.samples} | (
            {self.fingerprints} if self.fingerprints else set()
        )

    def class_pixels(self, split: str | None = None) -> list[int]:
        """Each class's pixel count in one split, or in all."""
        samples = [sample for sample in self.samples if sample.split == split] if split else self.images
        counts = [sample.class_pixels for sample in samples]
        return [sum(row[index] for row in counts) for index in range(len(self.classes))]

    @property
    def annotation_counts(self) -> AnnotationCounts | None:
        """The sum over the source and the corrected exports, if any of them has annotations."""
        counts: Counter[str] = Counter()
        for each in self.annotations.values():
            counts.update(each.model_dump())
        return AnnotationCounts(**counts) if counts else None

    @property
    def split_sizes(self) -> dict[str, int]:
        sizes = Counter(sample.split for sample in self.samples)
        return {split: sizes[split] for split in SPLITS if sizes[split]}

    @property
    def place_counts(self) -> dict[str, int]:
        """The number of places in each held-out split."""
        places = {(sample.split, sample.place) for sample in self.samples if sample.is_held_out}
        return dict(Counter(split for split, _ in sorted(places, reverse=True)))

    @property
    def place_names(self) -> dict[str, str]:
        """What each held-out split consists of, such as `24 blocks`."""
        names = {}
        for split, count in self.place_counts.items():
            kind = place_kind(sample for sample in self.samples if sample.split == split)
            noun = "independent place" if kind == "site" else kind
            names[split] = f"{count:,} {noun}{'' if count == 1 else 's'}"
        return names

    @property
    def metres_per_pixel(self) -> float | None:
        known = [sample.metres_per_pixel for sample in self.samples if sample.metres_per_pixel]
        return float(np.median(known)) if known else None


@dataclass(frozen=True)
class Dataset:
    """An ingested dataset: its manifest, and access to its pixels."""

    folder: Path
    manifest: Manifest
    _bands: Bands | None = None
    blanks_held_out: bool = False
    """Whether `read` also wipes the pixels outside a training part, since a teacher would label them."""
    resampled_to: float | None = None
    """The metres per pixel at which samples are trained on, if not the median of their own."""

    def __hash__(self) -> int:
        # The manifest holds a dict, and so has no hash of its own.
        return hash((self.folder, self.manifest.digest))

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder.absolute(), Manifest.read(folder))

    @property
    def bands(self) -> Bands:
        """The bands that `read` picks, and their scaling."""
        return self._bands or self.manifest.bands

    def with_bands(self, bands: Bands) -> Self:
        """Return the dataset as a model with these bands reads it."""
        check_bands(self.manifest.bands, bands, str(self.folder))
        return replace(self, _bands=bands)

    def without_holdout(self) -> Self:
        """Return the dataset with every image whole and in the training split, for a final fit."""
        samples = tuple(image.model_copy(update={"split": "train"}) for image in self.manifest.images)
        update = {"samples": samples, "uncut": (), "digest": json_digest([self.manifest.digest, "train"])}
        return replace(self, manifest=self.manifest.model_copy(update=update))

    @property
    def has_own_store(self) -> bool:
        """False where the pixels lie in a store that datasets share."""
        return self.manifest.pixel_store == OWN_STORE

    @cached_property
    def pixel_store(self) -> Path:
        """The local folder of the pixel files. A shared one is found again after its workspace has moved."""
        store, file = self.folder / self.manifest.pixel_store, self.manifest.samples[0].file
        moved = (
            [] if self.has_own_store else [root / store.name for root in (*self.folder.parents, workspace())]
        )
        return next((folder for folder in (store, *moved) if (folder / file).is_file()), store)

    @cached_property
    def metres_per_pixel(self) -> float | None:
        return self.resampled_to or self.manifest.metres_per_pixel

    @cached_property
    def _uncut(self) -> dict[str, Sample]:
        """The whole images of which samples use parts, by name."""
        return {image.name: image for image in self.manifest.uncut}

    def with_context(self, sample: Sample, least_sides: np.ndarray) -> Sample:
        """Widen a part within its image to this width and height. The added pixels have no labels.

        A model then sees a held-out block amid its real surroundings, as it does when it is served.
        """
        if sample.part is None:
            return sample
        image = self._uncut[sample.part.image]
        sides = np.array([sample.width, sample.height])
        whole = np.array([image.width, image.height])
        widened = np.ceil(least_sides).astype(int).clip(sides, whole)
        corner = np.array([sample.part.left, sample.part.top]) - (widened - sides) // 2
        left, top = corner.clip(0, whole - widened).tolist()
        width, height = widened.tolist()
        part = sample.part.model_copy(update={"left": left, "top": top})
        return sample.model_copy(update={"part": part, "width": width, "height": height})

    def ground_factors(self, sample: Sample) -> np.ndarray:
        """By how much a sample's width and height are enlarged to have the dataset's ground resolution."""
        return np.array(resampling_factors(sample.resolution, self.metres_per_pixel))

    @property
    def held_out(self) -> list[Sample]:
        """The val and test samples."""
        return [sample for sample in self.manifest.samples if sample.is_held_out]

    def split(self, name: str) -> list[Sample]:
        """Return the samples of a split, which must have some."""
        samples = [sample for sample in self.manifest.samples if sample.split == name]
        if not samples:
            present = ", ".join(sorted({sample.split for sample in self.manifest.samples}))
            raise UserError(
                f"The dataset {self.folder} has no '{name}' samples. Its splits are: {present}. "
                "Use one of those, or ingest a source that has that split."
            )
        return samples

    def read(self, sample: Sample, box: Box | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the scaled pixels and class indices of a sample, or of its `box`."""
        if sample.part:
            left, top, width, height = box or (0, 0, sample.width, sample.height)
            box = (sample.part.left + left, sample.part.top + top, width, height)
        pixels, labels = self.use_file(sample, lambda path: read_pixels(path, box))
        if sample.part and box:
            outside = ~outline_mask(sample.shape, box, labels.shape)
            labels[outside] = IGNORE
            if self.blanks_held_out and not sample.is_held_out:
                pixels[outside] = pixels.mean(axis=(0, 1))
        return convert_bands(pixels, self.manifest.bands, self.bands), labels

    def read_label_overview(self, sample: Sample, side: int) -> np.ndarray:
        """Return every n-th class index of a sample, so that its longer side keeps at least `side`."""
        left, top = (sample.part.left, sample.part.top) if sample.part else (0, 0)
        box = (left, top, sample.width, sample.height)
        labels = self.use_file(sample, lambda path: read_labels(path, box, side))
        if sample.part:
            labels[~outline_mask(sample.shape, box, labels.shape)] = IGNORE
        return labels

    def read_rgb(self, sample: Sample) -> np.ndarray:
        """Return an 8-bit picture of a sample."""
        return to_rgb(self.read(sample)[0], band_names(self.bands))

    def use_file(self, file: Sample | str, reader: Callable[[Path], T]) -> T:
        """Call `reader` on a local copy of a sample's pixel file, or of another file in the store."""
        name = file if isinstance(file, str) else file.file
        if is_s3_uri(store := self.manifest.pixel_store):
            return pixel_cache.read_cached(storage_path(store) / name, reader)
        return reader(self.pixel_store / name)

    def prefetch(self, *splits: str) -> None:
        """Bring these splits' pixels from an s3:// store in parallel, ahead of their reading."""
        if is_s3_uri(store := self.manifest.pixel_store):
            files = [sample.file for sample in self.manifest.samples if sample.split in splits]
            pixel_cache.prefetch(storage_path(store), list(dict.fromkeys(files)))
