"""The stored dataset: a small manifest that points at pixel files."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal, Self, TypeVar, get_args

import numpy as np

from uavseg.classes import LabelClass
from uavseg.data import pixel_cache
from uavseg.data.pixels import read_pixels
from uavseg.errors import UserError
from uavseg.imaging.resampling import resolution_factor
from uavseg.storage.documents import Document, Record
from uavseg.storage.paths import is_s3_uri, storage_path

T = TypeVar("T")

AUDIT_PAGE = "audit.html"

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)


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
    """The video, scene or site that the image belongs to."""
    class_pixels: tuple[int, ...]
    metres_per_pixel: float | None = None
    exif_rotated: bool = False


class Skipped(Record):
    """A source file that was left out, and why."""

    file: str
    reason: str


class Manifest(Document):
    """A dataset's classes, samples and splits, without any pixels."""

    FILE: ClassVar[str] = "dataset.json"
    MADE_BY: ClassVar[str] = "uavseg ingest"

    name: str
    source: str
    source_format: str
    digest: str
    """Covers classes, pixels, labels and splits, and not where any of them are kept."""
    classes: tuple[LabelClass, ...]
    samples: tuple[Sample, ...]
    pixel_store: str = "pixels"
    """A folder, absolute or relative to the manifest, or an s3:// prefix."""
    white_level: int | None = None
    """For a 16-bit source, the value that became 255."""
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    duplicates: tuple[tuple[str, ...], ...] = ()
    """Sets of sample names whose images are the same or nearly so."""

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

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder.absolute(), Manifest.read(folder))

    @property
    def pixel_store(self) -> Path:
        return self.folder / self.manifest.pixel_store

    @cached_property
    def metres_per_pixel(self) -> float | None:
        return self.manifest.metres_per_pixel

    def ground_factor(self, sample: Sample) -> float:
        """By how much a sample is enlarged to have the dataset's ground resolution, as prediction does."""
        return resolution_factor(sample.metres_per_pixel, self.metres_per_pixel)

    @property
    def held_out(self) -> list[Sample]:
        return [sample for sample in self.manifest.samples if sample.split != "train"]

    def require_white_level(self, of_model: int | None) -> None:
        if of_model and (own := self.manifest.white_level) not in (None, of_model):
            raise UserError(
                f"{self.folder} was scaled from 16 bits with white_level={own}, unlike the model's data. "
                f"Ingest it with --set white_level={of_model}."
            )

    def split(self, name: str) -> list[Sample]:
        samples = [sample for sample in self.manifest.samples if sample.split == name]
        if not samples:
            present = ", ".join(sorted({sample.split for sample in self.manifest.samples}))
            raise UserError(
                f"The dataset {self.folder} has no '{name}' samples, only: {present}. "
                "Use one of those, or ingest a source that has that split."
            )
        return samples

    def read(
        self, sample: Sample, box: tuple[int, int, int, int] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """RGB pixels and class indices of a sample, or of its `box` (left, top, width, height)."""
        return self.use_file(sample, lambda path: read_pixels(path, box))

    def use_file(self, sample: Sample, reader: Callable[[Path], T]) -> T:
        """Call `reader` on a local copy of the sample's pixel file, wherever the store is."""
        if is_s3_uri(store := self.manifest.pixel_store):
            return pixel_cache.read_cached(storage_path(store) / sample.file, reader)
        return reader(self.pixel_store / sample.file)

    def prefetch(self, *splits: str) -> None:
        """Bring these splits' pixels from an s3:// store in parallel, ahead of their reading."""
        if is_s3_uri(store := self.manifest.pixel_store):
            files = [sample.file for sample in self.manifest.samples if sample.split in splits]
            pixel_cache.prefetch(storage_path(store), files)
