"""What a model's whole lineage trained on, and whether it has therefore seen some ground.

The images that were trained on and those in question are laid out together, and their outlines are
intersected. `find_seen` does that for a model, and `without_ground` for another dataset.
"""

import zipfile
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import shapely
from pydantic import TypeAdapter

from uavseg.data.dataset import Dataset, Footprint, Sample
from uavseg.data.overlap.fingerprints import (
    FINGERPRINT,
    LANDMARK,
    VERSION,
    decode_fingerprints,
    encode_fingerprint,
)
from uavseg.data.overlap.layout import MATCH_ERROR, MIN_SHARE, Layout
from uavseg.data.parts import cut_part, repaired
from uavseg.data.pixels import read_labels
from uavseg.errors import UserError
from uavseg.imaging.types import Box
from uavseg.progress import track
from uavseg.resources import cpu_budget
from uavseg.storage.atomic import atomic_write
from uavseg.storage.documents import Record, json_digest
from uavseg.storage.workspace import workspace

TRAINED_ON_FILE = "trained-on.npz"
"""In a run or a bundle: the digests, fingerprints and footprints of its lineage's training images."""

_MOST_DECODED_AT_ONCE = 4


class Seen(NamedTuple):
    """How a model has seen a sample, and what share of its ground."""

    kind: Literal["identical", "near-duplicate", "shared ground"]
    share: float = 1


class _Used(Record):
    """A sample, as far as it takes to find its ground again."""

    digest: str
    image_digest: str
    """That of its whole image, like the size and the footprint."""
    width: int
    height: int
    footprint: Footprint | None
    outline: str | None = None
    version: int = VERSION
    """That of its fingerprint."""

    @property
    def shape(self) -> shapely.Geometry:
        return shapely.from_wkt(self.outline) if self.outline else shapely.box(0, 0, self.width, self.height)


_Ground = dict[str, tuple[_Used, np.void]]
"""Samples with the fingerprints of their whole images, by the samples' digests."""
_USED = TypeAdapter(list[_Used])


def record_training_images(folder: Path, datasets: Iterable[Dataset], source_records: Iterable[Path]) -> None:
    """Write TRAINED_ON_FILE for a run on `datasets` that builds on the models with these records."""
    ground: _Ground = {}
    for path in source_records:
        _add_ground(ground, _read_record(path))
    for dataset in datasets:
        _add_ground(ground, _learnt_ground(dataset))
    samples = np.frombuffer(_USED.dump_json([used for used, _ in ground.values()]), np.uint8)
    fingerprints = np.array([fingerprint for _, fingerprint in ground.values()], FINGERPRINT)
    save_fingerprints(folder / TRAINED_ON_FILE, list(ground), fingerprints, samples=samples)


def _add_ground(ground: _Ground, more: _Ground) -> None:
    """Two models of a lineage may have learnt different parts of one sample."""
    for digest, (used, fingerprint) in more.items():
        outline = used.outline
        if outline and digest in ground:
            outline = repaired(used.shape | ground[digest][0].shape).wkt
        ground[digest] = used.model_copy(update={"outline": outline}), fingerprint


def _learnt_ground(dataset: Dataset) -> _Ground:
    """Ground that has had no labels may be held out later. It is learnt only if a teacher labels it."""
    samples = dataset.split("train")
    ground = _describe(dataset, samples)
    if dataset.blanks_held_out:
        return ground
    for sample, image in zip(samples, dataset.manifest.images_of(samples), strict=True):
        if image.labelled:
            used, fingerprint = ground[sample.image_digest]
            outline = repaired(sample.shape & shapely.from_wkt(image.labelled))
            ground[sample.image_digest] = used.model_copy(update={"outline": outline.wkt}), fingerprint
    return ground


def record_path(bundle: Path, trained_on: Collection[str]) -> Path:
    """Return where a model's record is: in its bundle, or in the workspace from which that was exported."""
    own = bundle / TRAINED_ON_FILE
    return own if own.is_file() else kept_record(trained_on)


def kept_record(trained_on: Collection[str]) -> Path:
    """Return where the workspace keeps the record of an exported model, which trained on these digests."""
    return workspace() / "trained-on" / f"{json_digest(sorted(trained_on))[:32]}.npz"


def find_seen(
    bundle: Path,
    trained_on: Collection[str],
    dataset: Dataset,
    samples: Sequence[Sample],
    others: Sequence[Dataset] = (),
    *,
    beside: Collection[str] = (),
) -> dict[str, Seen]:
    """Return, by name, the `samples` whose ground a model's lineage trained on.

    `trained_on` holds the digests of what it trained on, of which those `beside` do not count. Where the
    model's record lacks one, as in format version 1, the same image in `dataset` or the `others` stands in.
    """
    digests = set(trained_on).difference(beside)
    recorded = _read_record(record_path(bundle, trained_on))
    learnt_whole = digests - {digest for digest, (used, _) in recorded.items() if used.outline}
    seen = {
        sample.name: Seen("identical")
        for sample, image in zip(samples, dataset.manifest.images_of(samples), strict=True)
        if sample.image_digest in digests or image.image_digest in learnt_whole
    }
    samples = [sample for sample in samples if sample.name not in seen]
    # Ingest has compared these samples with the dataset's own training samples already.
    if dataset.manifest.fingerprints and all(s.is_held_out and not s.shared_ground for s in samples):
        digests -= {sample.image_digest for sample in dataset.manifest.samples if sample.split == "train"}
    if not digests or not samples:
        return seen
    trained = {digest: entry for digest, entry in recorded.items() if digest in digests}
    for each in (dataset, *others):
        missing = digests - trained.keys()
        at_hand = (*each.manifest.samples, *each.manifest.uncut)
        trained |= _describe(each, [sample for sample in at_hand if sample.image_digest in missing])
    for version in sorted({used.version for used, _ in trained.values()}):
        alike = {digest: entry for digest, entry in trained.items() if entry[0].version == version}
        seen |= {name: verdict for name, (verdict, _) in _compare(alike, dataset, samples, version).items()}
    return seen


def untraced_images(bundle: Path, trained_on: Collection[str], datasets: Iterable[Dataset]) -> set[str]:
    """Return the digests in `trained_on` that `find_seen` could not compare, even with these datasets."""
    at_hand = (s.image_digest for each in datasets for s in (*each.manifest.samples, *each.manifest.uncut))
    return set(trained_on).difference(_read_record(record_path(bundle, trained_on)), at_hand)


def describe_untraced(count: int) -> str:
    """Return a sentence on so many training images that could not be compared."""
    return (
        f"It learnt from {count:,} images of which there is no record here, so it may have seen the held-out "
        f"ground. An exported bundle lacks that record, {TRAINED_ON_FILE}, and so does one of uavseg 0.1.0."
    )


def without_ground(
    dataset: Dataset, other: Dataset, its_samples: Sequence[Sample]
) -> tuple[Dataset, list[str]]:
    """Take the ground of another dataset's samples, and a margin, out of a dataset's training split.

    Returns the dataset, and the names of the samples that lost some or all of their ground.
    """
    # All of a site can be a speck in a wide, coarse raster.
    found = _compare(_describe(other, its_samples), dataset, dataset.split("train"), min_share=0)
    manifest = dataset.manifest
    uncut = {image.name: image for image in manifest.uncut}

    def read(image: Sample, box: Box) -> np.ndarray:
        return dataset.use_file(image, lambda path: read_labels(path, box))

    samples = []
    for sample, image in zip(manifest.samples, manifest.images_of(manifest.samples), strict=True):
        if sample.name not in found:
            samples.append(sample)
            continue
        margin = MATCH_ERROR * image.shape.area**0.5
        left = sample.shape - found[sample.name][1].buffer(margin, join_style="mitre")
        uncut[image.name] = image
        part = cut_part(image, left, read)
        samples.append(part if any(part.class_pixels) else image.model_copy(update={"split": "buffer"}))
    manifest = manifest.model_copy(update={"samples": tuple(samples), "uncut": tuple(uncut.values())})
    return replace(dataset, manifest=manifest), list(found)


def _compare(
    trained: _Ground,
    dataset: Dataset,
    samples: Sequence[Sample],
    version: int = VERSION,
    min_share: float = MIN_SHARE,
) -> dict[str, tuple[Seen, shapely.Geometry]]:
    """Return, by name, how the samples meet the `trained` ground, and where in their images."""
    if not trained or not samples:
        return {}
    asked = _describe(dataset, samples, version)
    images = {used.image_digest: (used, each) for used, each in (*trained.values(), *asked.values())}
    rows = {digest: row for row, digest in enumerate(images)}
    fingerprints = np.array([fingerprint for _, fingerprint in images.values()], FINGERPRINT)
    layout = Layout([used for used, _ in images.values()], fingerprints)
    known = [(rows[used.image_digest], used.shape) for used, _ in trained.values()]
    targets = [(rows[asked[s.image_digest][0].image_digest], s.shape) for s in samples]
    trained_rows = {row for row, _ in known}
    copies = layout.copies_of(trained_rows)
    found = {}
    shared_parts = layout.shared(targets, known, min_share)
    for sample, (row, shape), shared in zip(samples, targets, shared_parts, strict=True):
        if shared.area and row in copies:
            found[sample.name] = Seen("identical" if row in trained_rows else "near-duplicate"), shared
        elif shared.area:
            found[sample.name] = Seen("shared ground", round(shared.area / shape.area, 3)), shared
    return found


def _describe(dataset: Dataset, samples: Sequence[Sample], version: int = VERSION) -> _Ground:
    if not samples:
        return {}
    images = dataset.manifest.images_of(samples)
    ground = {}
    for sample, image, fingerprint in zip(
        samples, images, read_fingerprints(dataset, images, version), strict=True
    ):
        whole = image.model_dump(include={"image_digest", "width", "height", "footprint"})
        used = _Used(digest=sample.image_digest, outline=sample.part and sample.part.outline, **whole)
        ground[sample.image_digest] = used, fingerprint
    return ground


def read_fingerprints(dataset: Dataset, images: Sequence[Sample], version: int = VERSION) -> np.ndarray:
    """Return the fingerprints of whole images. They are taken now unless ingest stored this version."""
    if dataset.manifest.fingerprints:
        stored = dataset.use_file(dataset.manifest.fingerprints, _load)
        if stored.get("format_version", 1) == version:
            rows = {digest: row for row, digest in enumerate(stored["images"]["digest"].astype(str))}
            return _fingerprints(stored)[[rows[image.image_digest] for image in images]]
    with ThreadPoolExecutor(min(cpu_budget(), _MOST_DECODED_AT_ONCE)) as pool:
        texts = pool.map(lambda image: encode_fingerprint(dataset.read_rgb(image), version=version), images)
        return decode_fingerprints(track(texts, "Taking fingerprints", len(images)))


def save_fingerprints(
    path: Path, digests: Sequence[str], fingerprints: np.ndarray, **more: np.ndarray
) -> None:
    """Write a model's record, or the file that `Manifest.fingerprints` names."""
    images = np.zeros(
        len(digests), [("digest", "S64"), ("fingerprint", FINGERPRINT["overview"]), ("landmarks", "<u4")]
    )
    images["digest"] = digests
    images["fingerprint"] = fingerprints["overview"]
    images["landmarks"] = [len(each) for each in fingerprints["landmarks"]]
    arrays = {"images": images, "landmarks": np.concatenate(fingerprints["landmarks"]), **more}
    arrays["format_version"] = np.array(VERSION)
    with atomic_write(path) as scratch:
        np.savez(scratch, **arrays)  # type: ignore[arg-type]


def _fingerprints(stored: dict[str, np.ndarray]) -> np.ndarray:
    images = stored["images"]
    landmarks = [np.zeros(0, LANDMARK)] * len(images)
    if "landmarks" in stored:
        landmarks = np.split(stored["landmarks"], images["landmarks"].cumsum()[:-1].tolist())
    return np.array(list(zip(images["fingerprint"], landmarks, strict=True)), FINGERPRINT)


def _read_record(path: Path) -> _Ground:
    if not path.is_file():
        return {}
    stored = _load(path)
    if "samples" in stored:
        samples = _USED.validate_json(stored["samples"].tobytes())
    else:
        samples = [_from_version_1(image) for image in stored["images"]]
    return {used.digest: (used, each) for used, each in zip(samples, _fingerprints(stored), strict=True)}


def _from_version_1(image: np.void) -> _Used:
    digest = image["digest"].decode()
    kind = image["footprint_kind"].decode()
    footprint = Footprint(kind=kind, corners=image["corners"].tolist()) if kind else None
    width, height = image["size"].tolist()
    return _Used(
        digest=digest, image_digest=digest, width=width, height=height, footprint=footprint, version=1
    )


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            stored = {"images": archive["images"], **archive}
    except (FileNotFoundError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is missing or damaged. Copy, ingest or export it again.") from error
    if stored.get("format_version", 1) > VERSION:
        raise UserError(f"{path} was written by a newer uavseg. Upgrade uavseg.")
    return stored
