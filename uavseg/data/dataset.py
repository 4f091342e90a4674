"""The stored dataset: a small manifest that points at pixel files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar, get_args

import numpy as np
from pydantic import Field, model_validator

from uavseg.classes import IGNORE, LabelClass
from uavseg.data import pixel_cache
from uavseg.data.pixels import read_pixels
from uavseg.errors import UserError
from uavseg.imaging.bands import RGB, Bands, band_names, check_bands, convert_bands, to_rgb, white_level_bands
from uavseg.imaging.resampling import resolution_factor
from uavseg.imaging.types import Box
from uavseg.storage.documents import Document, Record, json_digest
from uavseg.storage.paths import is_s3_uri, storage_path
from uavseg.storage.workspace import workspace

T = TypeVar("T")

AUDIT_PAGE = "audit.html"
OWN_STORE = "pixels"

Split = Literal["train", "val", "test", "buffer"]
"""Images in the buffer overlap or border held-out ground, so they are neither trained on nor scored."""
SPLITS: tuple[Split, ...] = get_args(Split)


class Footprint(Record):
    """The ground that an image shows."""

    kind: Literal["raster", "camera", "position"]
    """A raster's is exact. A photo's is a square around its GPS position, of its area or else of a guess."""
    corners: tuple[tuple[float, float], ...]
    """Longitude and latitude, clockwise from the image's top left corner."""


class Sample(Record):
    """One labelled image, or one block of a large raster."""

    name: str
    """The image's path inside the source."""
    file: str
    """The pixel file, relative to the pixel store."""
    image_digest: str
    """Identifies the decoded image, whatever its name or labels."""
    width: int
    height: int
    split: Split
    group: str
    """The flight, video or scene that the image's name shows."""
    place: str = Field(default_factory=lambda fields: fields.get("group", ""))
    """The independent unit within its split, over which scores are resampled."""
    class_pixels: tuple[int, ...]
    nodata_pixels: int = 0
    metres_per_pixel: float | None = None
    exif_rotated: bool = False
    footprint: Footprint | None = None
    shared_ground: float = 0
    """For a held-out image, the share of its ground that training images show."""
    buffer_boxes: tuple[Box, ...] = ()
    """The strips of a held-out image that border training ground."""

    @property
    def is_held_out(self) -> bool:
        return self.split in ("val", "test")

    def without_buffer(self, labels: np.ndarray) -> np.ndarray:
        """Return the image's full-size `labels` with the buffer strips ignored, as they are scored."""
        labels = labels.copy() if self.buffer_boxes else labels
        for left, top, width, height in self.buffer_boxes:
            labels[top : top + height, left : left + width] = IGNORE
        return labels


def shared_ground(samples: Sequence[Sample]) -> dict[str, float]:
    """Return, for each held-out split, the share of its ground that training images show."""
    area, shared = Counter[str](), defaultdict[str, float](float)
    for sample in samples:
        area[sample.split] += sample.width * sample.height
        shared[sample.split] += sample.width * sample.height * sample.shared_ground
    return {split: shared[split] / area[split] for split in ("val", "test") if area[split]}


class Skipped(Record):
    """A source file that was left out, and why."""

    file: str
    reason: str


class Manifest(Document):
    """A dataset's classes, samples and splits, without any pixels."""

    FILE: ClassVar[str] = "dataset.json"
    MADE_BY: ClassVar[str] = "uavseg ingest"

    format_version: int = 2
    name: str
    source: str
    source_format: str
    digest: str
    """Covers classes, bands, pixels, labels and splits, and not where any of them are kept."""
    classes: tuple[LabelClass, ...]
    bands: Bands = RGB
    samples: tuple[Sample, ...]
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
    notes: tuple[str, ...] = ()
    duplicates: tuple[tuple[str, ...], ...] = ()
    """Sets of sample names whose images are the same or nearly so."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or fields.get("format_version") != 1:
            return fields
        fields = fields | {"format_version": 2, "bands": white_level_bands(fields.get("white_level"))}
        fields.pop("white_level", None)
        return fields

    @property
    def files(self) -> set[str]:
        """All that the dataset keeps in the pixel store."""
        return {sample.file for sample in self.samples} | (
            {self.fingerprints} if self.fingerprints else set()
        )

    def class_pixels(self, split: str | None = None) -> list[int]:
        """Each class's pixel count in one split, or in all."""
        counts = [sample.class_pixels for sample in self.samples if split in (None, sample.split)]
        return [sum(row[index] for row in counts) for index in range(len(self.classes))]

    @property
    def split_sizes(self) -> dict[str, int]:
        sizes = Counter(sample.split for sample in self.samples)
        return {split: sizes[split] for split in SPLITS if sizes[split]}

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
        """Return the dataset with every sample in the training split, for a final fit."""
        samples = tuple(sample.model_copy(update={"split": "train"}) for sample in self.manifest.samples)
        update = {"samples": samples, "digest": json_digest([self.manifest.digest, "train"])}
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
        return self.manifest.metres_per_pixel

    def ground_factor(self, sample: Sample) -> float:
        """By how much a sample is enlarged to have the dataset's ground resolution, as prediction does."""
        return resolution_factor(sample.metres_per_pixel, self.metres_per_pixel)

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
        pixels, labels = self.use_file(sample, lambda path: read_pixels(path, box))
        return convert_bands(pixels, self.manifest.bands, self.bands), labels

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
            pixel_cache.prefetch(storage_path(store), files)
