"""What a format's reader makes of a source: which image goes with which labels. No pixel is decoded yet."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from uavseg.data.dataset import Skipped, Split
from uavseg.errors import UserError, format_list
from uavseg.imaging.rasters import Box
from uavseg.ingest.labels.class_table import ClassTable
from uavseg.ingest.labels.types import Annotation, MaskFile, label_errors
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import RelPath, SourceFiles


@dataclass(frozen=True)
class Item:
    """An image and its labels, which become one sample of the dataset."""

    image: RelPath
    labels: MaskFile | Annotation
    split: Split | None = None
    group: str | None = None
    """Set by formats that know the video or scene; otherwise it is read from the names."""
    box: Box | None = None
    """The part of a large raster that this item stands for."""
    metres_per_pixel: float | None = None

    @property
    def name(self) -> str:
        return f"{self.image}#{self.box[0]}_{self.box[1]}" if self.box else str(self.image)


@dataclass
class Listing:
    """A reader's result: the items, the defects that kept other files out, and notes for the user."""

    items: list[Item] = field(default_factory=list)
    table: Callable[[], ClassTable | None] = lambda: None
    """The source's own classes. Not called when the user gives a table."""
    defects: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_defect(self, file: object, reason: object) -> None:
        """Record a file that cannot be used, and why."""
        self.defects.append(Skipped(file=str(file), reason=str(reason)))

    def note_files(self, what: str, files: Sequence[object]) -> None:
        """Add a note that says `what` about some files, if there are any."""
        if files:
            self.notes.append(f"{what} ({len(files):,}): {format_list(files)}.")

    @contextmanager
    def collect_defects(self, file: object, part: object = None) -> Iterator[None]:
        """Record a problem with `file`, or a `part` of it, as a defect, so that one pass finds them all."""
        file = file if part is None else f"{file} ({part})"
        try:
            with label_errors(file):
                yield
        except UserError as error:
            self.add_defect(file, error)


@dataclass(frozen=True)
class Format:
    """How to recognise a label format, and how to read it."""

    detect: Callable[[SourceFiles], bool]
    read: Callable[[SourceFiles, IngestSettings], Listing]
    overrides: tuple[str, ...] = ()
    """More general formats that this one overrules when both fit."""
    settings: tuple[str, ...] = ()
    """Which of `masks` and `label_field` the reader heeds."""
