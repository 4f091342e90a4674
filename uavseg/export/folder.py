"""A bundle's folder, in which only the bundle's own files are ever replaced. This does not need torch."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uavseg.data.lineage import TRAINED_ON_FILE, kept_record
from uavseg.inference.bundle import (
    FOLDER_IN_RUN,
    GRAPH_FILE,
    REFERENCE_FILE,
    WEIGHTS_FILE,
    Bundle,
    BundleInfo,
)
from uavseg.storage.atomic import atomic_folder, atomic_write, require_own_folder, scratch_beside, sole_writer

# The JSON file comes last, and its hashes show whether a write was cut short.
OWN_FILES = (WEIGHTS_FILE, GRAPH_FILE, REFERENCE_FILE, TRAINED_ON_FILE, BundleInfo.FILE)


@contextmanager
def staged_bundle(out: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files become the bundle in `out` only if the block succeeds."""
    require_own_folder(out, BundleInfo.FILE)
    if not out.exists():
        with sole_writer(out.resolve()), atomic_folder(out.resolve()) as scratch:
            yield scratch
        return
    marker = out / BundleInfo.FILE
    with (
        sole_writer(marker),
        tempfile.TemporaryDirectory(prefix=scratch_beside(marker).name, dir=out) as name,
    ):
        scratch = Path(name)
        yield scratch
        for file in OWN_FILES:
            if (scratch / file).exists():
                (scratch / file).replace(out / file)
            else:
                (out / file).unlink(missing_ok=True)


def copy_bundle(bundle: Bundle, info: BundleInfo, out: Path) -> Bundle:
    """Write a bundle's files with another description to `out`, which may be its own folder.

    The copy is for others, so the record of the training images goes to the workspace instead.
    """
    record = bundle.folder / TRAINED_ON_FILE
    if record.is_file():
        with atomic_write(kept_record(info.lineage.trained_on)) as kept:
            shutil.copyfile(record, kept)
    with staged_bundle(out) as scratch:
        for name in bundle.info.hashes:
            shutil.copyfile(bundle.checked_file(name), scratch / name)
        # A run's own bundle is not passed on, and keeps its record.
        if record.is_file() and out.name == FOLDER_IN_RUN and (out.parent / TRAINED_ON_FILE).is_file():
            shutil.copyfile(record, scratch / TRAINED_ON_FILE)
        info.write(scratch)
    return Bundle.open(out)
