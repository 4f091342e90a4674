"""Packing the frames most worth labelling for an annotation tool."""

import csv
import io
import logging
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import numpy as np

from uavseg.classes import LabelClass
from uavseg.data.overlap.duplicates import has_duplicate
from uavseg.errors import UserError
from uavseg.imaging.reader import read_photo
from uavseg.ingest.settings import DRAFT_NOTICE
from uavseg.labelling.cvat import cvat_files, distinct_labels
from uavseg.labelling.drafts import Draft, describe_picture
from uavseg.labelling.label_studio import label_studio_files
from uavseg.labelling.selection import Frame, best_first
from uavseg.labelling.store import CaptureStore
from uavseg.progress import track
from uavseg.reports.tables import safe_cell
from uavseg.retry import UnavailableError
from uavseg.storage.atomic import atomic_folder, atomic_write, sole_writer

logger = logging.getLogger(__name__)

_NOTICE = "These masks are model-labelled drafts. Correct them before a model learns from them.\n"


@dataclass(frozen=True)
class Candidates:
    """The frames to choose from."""

    frames: Sequence[Frame]
    load: Callable[[int], Draft]
    """Returns the draft of the frame at a position."""
    classes: tuple[LabelClass, ...]


@dataclass(frozen=True)
class Pack:
    """What was packed for labelling."""

    out: Path
    """The archive for CVAT, or the folder for Label Studio."""
    candidates: int
    """How many frames there were to choose from."""
    frames: list[Frame] = field(default_factory=list)
    """The packed frames, the one most worth labelling first."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each frame that would have been packed was passed over, by its name."""


def captured_candidates(store: CaptureStore) -> Candidates | None:
    """Return the frames in a store, with the latest readable one's classes, or None if there are none."""
    store.refresh()
    slots = sorted(store.entries, key=lambda slot: -store.entries[slot].frame.captured_at)
    if not slots:
        return None
    frames = [store.entries[slot].frame for slot in slots]
    for slot in slots:
        try:
            classes = store.read(slot).classes
        except UnavailableError:
            raise
        except UserError:  # Packing reports it.
            continue
        return Candidates(frames, lambda at: store.read(slots[at]), classes)
    raise UserError(f"Every frame at {store.location} is damaged. Delete them, and capture new ones.")


def _best_drafts(candidates: Candidates, result: Pack) -> Iterator[Draft]:
    """Yield the usable drafts, the best first, and note each frame in `result`."""
    overviews: list[np.void] = []
    for position in best_first(candidates.frames):
        name = candidates.frames[position].name
        try:
            draft = candidates.load(position)
            overview = describe_picture(read_photo(draft.picture, name).pixels)
        except UnavailableError:
            raise
        except UserError as error:
            logger.warning(f"Going on without {name}: {error}")
            result.skipped[name] = str(error)
            continue
        if draft.classes != candidates.classes:
            result.skipped[name] = "It is from an earlier model with other classes."
        elif overview is None:
            result.skipped[name] = "It is blank."
        elif has_duplicate(overview, overviews):
            result.skipped[name] = "It is a near-duplicate of a packed frame."
        else:
            overviews.append(overview)
            result.frames.append(draft.frame)
            yield draft


def _class_table(classes: Sequence[LabelClass]) -> bytes:
    """Neither tool keeps the classes' ids."""
    rows = [(label.id, safe_cell(label.name), *label.colour) for label in distinct_labels(classes)[:-1]]
    csv.writer(table := io.StringIO()).writerows([("id", "name", *"rgb"), *rows])
    return table.getvalue().encode()


def _write_zip(files: Iterable[tuple[str, bytes]], out: Path) -> None:
    with atomic_write(out) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, content in files:
            # A fixed date gives the same archive for the same drafts.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content)


def _write_folder(files: Iterable[tuple[str, bytes]], out: Path) -> None:
    with atomic_folder(out) as scratch:
        for name, content in files:
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_bytes(content)


WRITERS = {"cvat": _write_zip, "label-studio": _write_folder}


def write_pack(candidates: Candidates, out: Path, count: int, tool: str) -> Pack:
    """Write the `count` best drafts to `out`, or as many as there are."""
    result, classes = Pack(out, len(candidates.frames)), candidates.classes
    count = min(count, result.candidates)
    drafts = track(islice(_best_drafts(candidates, result), count), "Packing", count)
    common = [("classes.csv", _class_table(classes)), (DRAFT_NOTICE, _NOTICE.encode())]
    files = cvat_files(drafts, classes) if tool == "cvat" else label_studio_files(drafts, classes, out.name)
    with sole_writer(out):
        WRITERS[tool](chain(files, common), out)
    return result
