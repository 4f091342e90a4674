"""The stored split, which lets a grown source keep every piece of ground on its side.

A dataset holds its split in `split.json`. The workspace, or the storage that pipelines share, keeps a copy
for each source, so that it also holds for an ingest into another folder. Images are known by their content,
so a copy also fits the next export of the same data under another name. No ingest deletes one.
"""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import shapely
from pydantic import ValidationError, field_validator

from uavseg.data.dataset import Block, Footprint, Manifest, Sample, Split
from uavseg.errors import UserError
from uavseg.ingest.settings import IngestSettings
from uavseg.storage.documents import Document, Record, json_digest
from uavseg.storage.mirror import local_path
from uavseg.storage.paths import StoragePath, storage_path
from uavseg.storage.workspace import storage_uri

logger = logging.getLogger(__name__)

_DIGEST_LENGTH = 16
_MIN_SHARED_IMAGES = 5


class ImageSide(Record):
    """The side that an image is on, apart from the held-out blocks in it."""

    split: Split
    name: str = ""
    blocks: tuple[Block, ...] = ()
    labelled: str | None = None
    """Outside this, the image's ground is on no side yet."""
    width: int | None = None
    height: int | None = None
    footprint: Footprint | None = None
    """By this, the image's ground keeps its sides when the image is replaced."""

    @field_validator("blocks")
    @classmethod
    def _check_outlines(cls, blocks: tuple[Block, ...]) -> tuple[Block, ...]:
        if not shapely.is_valid(shapely.from_wkt([block.outline for block in blocks], "ignore")).all():
            raise ValueError("a block's outline is no polygon")
        return blocks

    @field_validator("labelled")
    @classmethod
    def _check_labelled(cls, labelled: str | None) -> str | None:
        if labelled is not None and not shapely.is_valid(shapely.from_wkt(labelled, "ignore")):
            raise ValueError("the labelled ground is no polygon")
        return labelled

    def includes(self, other: Self) -> bool:
        """Return whether this gives a side to all the ground that `other` does, and the same side."""
        has_blocks = self.split == other.split and set(self.blocks) >= set(other.blocks)
        return has_blocks and self._labelled_area() >= other._labelled_area()

    def _labelled_area(self) -> float:
        return math.inf if self.labelled is None else shapely.from_wkt(self.labelled).area


class StoredSplit(Document):
    """The side of every image that a source has had."""

    FILE: ClassVar[str] = "split.json"
    MADE_BY: ClassVar[str] = "uavseg ingest"

    source: str
    images: dict[str, ImageSide]
    """By the start of each image's digest, and by its name too if another image has the same pixels."""


class _Version0(Record):
    """What uavseg 0.2.0 remembered."""

    source: str
    splits: dict[str, Split]


class SplitHistory:
    """The sides that earlier ingests with the same split settings gave to the images of one source.

    A `part` of a dataset that is added to it has a history of its own, whatever the settings.
    """

    def __init__(self, source: str, out: Path, settings: IngestSettings, part: str = "") -> None:
        self.key = part or _key(settings)
        self.split = StoredSplit(source=source, images={})
        self._out = out
        self.given = _read_dataset(local_path(settings.split_from)) if settings.split_from else {}
        """The sides in the dataset that `split_from` names."""
        self._folder = storage_path(storage_uri("splits")) / self.key

    def recall(self, images: Sequence[Sample]) -> dict[str, ImageSide]:
        """Return the earlier sides. Where two records disagree, the one that is read later here wins."""
        present = {image.image_digest[:_DIGEST_LENGTH] for image in images}
        records = []
        for name in sorted(name for name in self._folder.list_files() if not name.startswith(".")):
            record = _read(self._folder / name)
            shared = len(present.intersection(record.images))
            is_own = record.source == self.split.source
            if is_own or shared >= max(_MIN_SHARED_IMAGES, len(record.images) / 2):
                records.append((is_own, name == self._file, shared, name, record))
        for *_, name, record in sorted(records):
            logger.info(f"Keeping the split of {record.source}, as {self._folder / name} remembers it.")
            self.split.images.update(record.images)
        with suppress(UserError):  # There is no dataset yet, or a damaged one.
            manifest = Manifest.read(self._out)
            # Format version 1 does not say which settings split it.
            if (manifest.split_key or _key(IngestSettings())) == self.key:
                self._keep_unless_outgrown(manifest.images)
        self.split.images.update(self.given)
        return dict(self.split.images)

    def keep(self, images: Sequence[Sample]) -> None:
        """Add the sides of these whole images."""
        self.split.images.update(sides_of(images))

    def _keep_unless_outgrown(self, images: Sequence[Sample]) -> None:
        """An ingest into another folder may have added blocks or labels to these images since."""
        for key, side in sides_of(images).items():
            known = self.split.images.get(key)
            if not (known and known.includes(side)):
                self.split.images[key] = side

    def save(self) -> None:
        """Store the source's copy."""
        try:
            if self.split.images:
                (self._folder / self._file).write_text(self.split.model_dump_json(exclude_none=True))
        except OSError as error:
            logger.warning(
                f"Cannot write to {self._folder} ({error.strerror}), so only an ingest into the same folder "
                "will keep this split. Set UAVSEG_HOME to a folder that can be written."
            )

    @property
    def _file(self) -> str:
        return f"source-{json_digest(self.split.source)[:_DIGEST_LENGTH]}.json"


def sides_of(images: Sequence[Sample]) -> dict[str, ImageSide]:
    """Return the sides of whole images, as they are stored."""
    return {
        key: ImageSide(
            split=image.split,
            name=image.name,
            blocks=image.blocks,
            labelled=image.labelled,
            width=image.width,
            height=image.height,
            footprint=image.laid_at or image.footprint,
        )
        for key, image in zip(_image_keys(images), images, strict=True)
    }


def recall_sides(
    images: Sequence[Sample], earlier: Mapping[str, ImageSide]
) -> tuple[list[Sample], np.ndarray]:
    """Return the images with their earlier sides, and flags for those that have one.

    Stand-ins follow for the earlier images that are gone, if it is known where they lay.
    """
    keys = [key if key in earlier else key[:_DIGEST_LENGTH] for key in _image_keys(images)]
    recalled = list(images)
    is_old = [image.split == "train" and key in earlier for key, image in zip(keys, images, strict=True)]
    for at in np.flatnonzero(is_old).tolist():
        side = earlier[keys[at]]
        changes = {"split": side.split, "blocks": side.blocks, "labelled": side.labelled}
        recalled[at] = images[at].model_copy(update=changes)
    unlabelled = {"file": "", "group": "", "class_pixels": [0] * len(images[0].class_pixels)}
    for key in sorted(earlier.keys() - keys):
        if earlier[key].footprint:
            recalled.append(Sample(image_digest=key, **dict(earlier[key]), **unlabelled))
            is_old.append(True)
    return recalled, np.array(is_old)


def _image_keys(images: Sequence[Sample]) -> list[str]:
    repeats = Counter(image.image_digest for image in images)
    return [
        image.image_digest[:_DIGEST_LENGTH] + (f" {image.name}" if repeats[image.image_digest] > 1 else "")
        for image in images
    ]


def _key(settings: IngestSettings) -> str:
    values = [settings.seed, settings.val_fraction, settings.test_fraction, settings.val_groups]
    return json_digest(values)[:12]


def _read_dataset(folder: Path) -> dict[str, ImageSide]:
    if (folder / StoredSplit.FILE).is_file():
        return StoredSplit.read(folder).images
    return sides_of(Manifest.read(folder).images)


def _read(path: StoragePath) -> StoredSplit:
    text = path.read_text() or ""
    with suppress(ValidationError):
        old = _Version0.model_validate_json(text)
        images = {key: ImageSide(split=split) for key, split in old.splits.items()}
        return StoredSplit(source=old.source, images=images)
    try:
        return StoredSplit.model_validate_json(text)
    except ValidationError as error:
        raise UserError(f"{path} is damaged. Delete it; its images are then split afresh.") from error
