"""What a model's whole lineage trained on, and whether it has therefore seen a held-out image."""

import zipfile
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from uavseg.data.dataset import Dataset, Footprint, Sample
from uavseg.data.overlap.duplicates import find_duplicates
from uavseg.data.overlap.fingerprints import FINGERPRINT, decode_fingerprints, encode_fingerprint
from uavseg.data.overlap.ground import MIN_SHARE, Ground
from uavseg.errors import UserError
from uavseg.progress import track
from uavseg.resources import cpu_budget
from uavseg.storage.atomic import atomic_write
from uavseg.union_find import UnionFind

TRAINED_ON_FILE = "trained-on.npz"
"""In a run or a bundle: the digests, fingerprints and footprints of its lineage's training images."""

_IMAGE = np.dtype(
    [
        ("digest", "S64"),
        ("size", "<u4", 2),
        ("footprint_kind", "S8"),
        ("corners", "<f8", (4, 2)),
        ("fingerprint", FINGERPRINT),
    ]
)
_MOST_DECODED_AT_ONCE = 4


class Seen(NamedTuple):
    """How a model has seen an image, and what share of its ground."""

    kind: Literal["identical", "near-duplicate", "shared ground"]
    share: float = 1


def record_training_images(folder: Path, datasets: Iterable[Dataset], source_models: Iterable[Path]) -> None:
    """Write TRAINED_ON_FILE for a run on `datasets` that builds on the bundles in `source_models`."""
    own = [_describe(dataset, dataset.split("train")) for dataset in datasets]
    images = np.concatenate([*own, *map(_read_images, source_models)])
    with atomic_write(folder / TRAINED_ON_FILE) as scratch:
        np.savez(scratch, images=images[np.unique(images["digest"], return_index=True)[1]])


def find_seen(
    bundle: Path,
    trained_on: Collection[str],
    dataset: Dataset,
    samples: Sequence[Sample],
    others: Sequence[Dataset] = (),
) -> dict[str, Seen]:
    """Return, by name, the `samples` that copy or overlap an image on which a model's lineage trained.

    `trained_on` holds the digests of those images. Where the bundle has no fingerprint for one, as in format
    version 1, that of the same image in `dataset` or the `others` stands in.
    """
    digests, manifest = set(trained_on), dataset.manifest
    seen = {sample.name: Seen("identical") for sample in samples if sample.image_digest in digests}
    samples = [sample for sample in samples if sample.name not in seen]
    # Ingest has compared these samples with the dataset's own training images already.
    if manifest.fingerprints and all(sample.is_held_out and not sample.shared_ground for sample in samples):
        digests -= {sample.image_digest for sample in manifest.samples if sample.split == "train"}
    if not digests or not samples:
        return seen
    recorded = _read_images(bundle)
    trained = [recorded[np.isin(recorded["digest"], np.array(list(digests), _IMAGE["digest"]))]]
    for each in (dataset, *others):
        digests.difference_update(trained[-1]["digest"].astype(str))
        trained.append(_describe(each, [s for s in each.manifest.samples if s.image_digest in digests]))
    return seen | _compare(np.concatenate(trained), dataset, samples)


def untraced_images(bundle: Path, trained_on: Collection[str], datasets: Iterable[Dataset]) -> set[str]:
    """Return the digests in `trained_on` that `find_seen` could not compare, even with these datasets."""
    at_hand = (sample.image_digest for dataset in datasets for sample in dataset.manifest.samples)
    return set(trained_on).difference(_read_images(bundle)["digest"].astype(str), at_hand)


def find_shared(
    dataset: Dataset, samples: Sequence[Sample], other: Dataset, its_samples: Sequence[Sample]
) -> dict[str, Seen]:
    """Return, by name, the `samples` of `dataset` that copy or overlap one of another dataset's samples."""
    return _compare(_describe(other, its_samples), dataset, samples)


def _compare(trained: np.ndarray, dataset: Dataset, samples: Sequence[Sample]) -> dict[str, Seen]:
    if not len(trained) or not samples:
        return {}
    images = np.concatenate([trained, _describe(dataset, samples)])
    digests, is_trained = images["digest"].tolist(), np.arange(len(images)) < len(trained)
    copies = UnionFind(find_duplicates(digests, images["fingerprint"]))
    footprints = [
        Footprint(kind=kind.decode(), corners=corners) if kind else None
        for kind, corners in zip(images["footprint_kind"].tolist(), images["corners"].tolist(), strict=True)
    ]
    ground = Ground(images["fingerprint"], images["size"].tolist(), footprints)
    seen, identical = {}, set(digests[: len(trained)])
    for image, sample in enumerate(samples, len(trained)):
        if is_trained[copies.find(image)]:
            seen[sample.name] = Seen("identical" if digests[image] in identical else "near-duplicate")
        elif (share := ground.shared(image, is_trained)) >= MIN_SHARE:
            seen[sample.name] = Seen("shared ground", share)
    return seen


def _describe(dataset: Dataset, samples: Sequence[Sample]) -> np.ndarray:
    images = np.zeros(len(samples), _IMAGE)
    for image, sample in zip(images, samples, strict=True):
        image["digest"], image["size"] = sample.image_digest, (sample.width, sample.height)
        if sample.footprint:
            image["footprint_kind"], image["corners"] = sample.footprint.kind, sample.footprint.corners
    if samples:
        images["fingerprint"] = read_fingerprints(dataset, samples)
    return images


def read_fingerprints(dataset: Dataset, samples: Sequence[Sample]) -> np.ndarray:
    """Return the fingerprints that ingest stored, or new ones for a dataset that has none."""
    if file := dataset.manifest.fingerprints:
        stored = dataset.use_file(file, _load)
        rows = {digest: row for row, digest in enumerate(stored["digest"].astype(str))}
        return stored["fingerprint"][[rows[sample.image_digest] for sample in samples]]
    with ThreadPoolExecutor(min(cpu_budget(), _MOST_DECODED_AT_ONCE)) as pool:
        texts = pool.map(lambda sample: encode_fingerprint(dataset.read_rgb(sample)), samples)
        return decode_fingerprints(track(texts, "Taking fingerprints", len(samples)))


def save_fingerprints(path: Path, digests: Sequence[str], fingerprints: np.ndarray) -> None:
    """Write the file that `Manifest.fingerprints` names."""
    images = np.zeros(len(digests), [("digest", _IMAGE["digest"]), ("fingerprint", FINGERPRINT)])
    images["digest"], images["fingerprint"] = digests, fingerprints
    with atomic_write(path) as scratch:
        np.savez(scratch, images=images)


def _read_images(bundle: Path) -> np.ndarray:
    return _load(path) if (path := bundle / TRAINED_ON_FILE).is_file() else np.zeros(0, _IMAGE)


def _load(path: Path) -> np.ndarray:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return np.asarray(archive["images"])
    except (FileNotFoundError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is missing or damaged. Copy, ingest or export it again.") from error
