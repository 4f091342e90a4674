"""Remembers the split of every image, so that a grown source keeps it, whatever folder it is ingested into.

The records lie in the workspace, or in the storage that pipelines share. Images are known by their content,
so a record also fits the next export of the same data under another name.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from uavseg.data.dataset import Manifest, Sample, Split
from uavseg.errors import UserError
from uavseg.ingest.settings import IngestSettings
from uavseg.storage.documents import Record, json_digest
from uavseg.storage.paths import StoragePath, storage_path
from uavseg.storage.workspace import storage_uri

logger = logging.getLogger(__name__)

_DIGEST_LENGTH = 16
_MIN_SHARED_IMAGES = 5


class _SplitRecord(Record):
    source: str
    splits: dict[str, Split]
    """By the start of each image's digest."""


class SplitHistory:
    """The splits that earlier ingests with the same split settings gave to the images of one source.

    A `part` of a dataset that is split by itself has records of its own, whatever the settings.
    """

    def __init__(self, source: str, out: Path, settings: IngestSettings, part: str = "") -> None:
        self._source, self._out = source, out
        self._key = part or _key(settings)
        self._folder = storage_path(storage_uri("splits")) / self._key
        self._found: list[StoragePath] = []
        self._splits: dict[str, Split] = {}

    @property
    def key(self) -> str:
        """What the manifest records of how its split was made."""
        return self._key if self._splits else "supplied"

    def recall(self, samples: Sequence[Sample]) -> list[Split | None]:
        """Return each sample's earlier split. The dataset that is being replaced has the last word."""
        digests = [_short(sample) for sample in samples]
        present = set(digests)
        for name in sorted(name for name in self._folder.list_files() if not name.startswith(".")):
            record = _read(self._folder / name)
            shared = len(present.intersection(record.splits))
            is_grown = shared >= max(_MIN_SHARED_IMAGES, len(record.splits) / 2)
            if is_grown or (shared and record.source == self._source):
                self._found.append(self._folder / name)
                self._splits |= record.splits
        self._splits |= {_short(sample): sample.split for sample in self._replaced_samples()}
        return [self._splits.get(digest) for digest in digests]

    def count(self, split: Split) -> int:
        """Return how many images were recalled in `split`, those that have left the source included."""
        return list(self._splits.values()).count(split)

    def forget(self) -> None:
        """Drop what was recalled."""
        self._splits = {}

    def keep(self, samples: Sequence[Sample], splits: Sequence[Split]) -> None:
        """Add the samples' new splits."""
        self._splits |= zip(map(_short, samples), splits, strict=True)

    def save(self) -> None:
        """Store the splits, in place of the records that `recall` used."""
        if not self._splits:
            return
        record = _SplitRecord(source=self._source, splits=self._splits)
        path = self._folder / f"{json_digest(record.model_dump())[:_DIGEST_LENGTH]}.json"
        try:
            path.write_text(record.model_dump_json())
            for superseded in set(self._found) - {path}:
                superseded.unlink()
        except OSError as error:
            logger.warning(
                f"Cannot write to {self._folder} ({error.strerror}), so only an ingest into the same folder "
                "will keep this split. Set UAVSEG_HOME to a folder that can be written."
            )

    def _replaced_samples(self) -> Sequence[Sample]:
        try:
            manifest = Manifest.read(self._out)
        except UserError:  # There is none, or it is damaged and about to be written again.
            return ()
        # Format version 1 does not say which settings split it.
        key = manifest.split_key or _key(IngestSettings())
        return manifest.samples if key == self._key else ()


def _key(settings: IngestSettings) -> str:
    return json_digest([settings.seed, settings.val_fraction, settings.test_fraction, settings.val_groups])[
        :12
    ]


def _short(sample: Sample) -> str:
    return sample.image_digest[:_DIGEST_LENGTH]


def _read(path: StoragePath) -> _SplitRecord:
    try:
        # Another ingest may have replaced it since the listing.
        return _SplitRecord.model_validate_json(path.read_text() or '{"source": "", "splits": {}}')
    except ValidationError as error:
        raise UserError(f"{path} is damaged. Delete it; its images are then split afresh.") from error
