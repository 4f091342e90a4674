"""What a format's reader makes of a source: which image goes with which labels. No pixel is decoded yet."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from uavseg.data.dataset import Skipped, Split
from uavseg.errors import UserError, format_list
from uavseg.imaging.types import Box
from uavseg.ingest.labels.class_table import ClassTable
from uavseg.ingest.labels.types import Annotation, MaskFile, Shape, label_errors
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

    @property
    def shapes(self) -> Sequence[Shape]:
        return self.labels.shapes if isinstance(self.labels, Annotation) else ()


@dataclass
class Listing:
    """A reader's result: the items, the defects that kept other files out, and notes for the user."""

    items: list[Item] = field(default_factory=list)
    table: Callable[[], ClassTable | None] = lambda: None
    """The source's own classes. Not called when the user gives a table."""
    defects: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unread: list[Skipped] = field(default_factory=list)
    """Every file that looks like imagery or labels, has no defect, and is not in the dataset."""
    file_bands: tuple[str, ...] = ()
    """The names of the images' bands in their order, where the format knows them and the files do not."""
    uncovered_is_ambiguous: bool = False
    """Whether the format leaves open what the pixels outside all shapes are, as a GIS does."""
    annotations_met: int = 0
    """How many annotations the reader came across, including those of defective images."""
    unplaced: Counter[str] = field(default_factory=Counter)
    """The sound annotations that are in no item: `outside` every raster, or else by their kind."""

    def add_defect(self, file: object, reason: object) -> None:
        """Record a file that cannot be used, and why."""
        self.defects.append(Skipped(file=str(file), reason=str(reason)))

    def note_files(self, what: str, files: Sequence[object]) -> None:
        """Add a note that says `what` about some files, if there are any."""
        if files:
            self.notes.append(f"{what} ({len(files):,}): {format_list(files)}.")

    def leave_out(self, why: str, files: Sequence[object]) -> None:
        """Record files that are not read, and note the first few."""
        self.note_files(why, files)
        self.unread += [Skipped(file=str(file), reason=why) for file in files]

    def list_unread(self, source: SourceFiles, format_name: str) -> None:
        """Record the files that look like imagery or labels, and that the reader did not account for."""
        known = {str(name) for item in self.items for name in (item.image, item.labels.name)}
        known |= {entry.file for entry in (*self.defects, *self.unread)} | {*map(str, source.opened)}
        known |= {
            str(f) for name, files in source.scenes.items() if str(name) in known for f in files.values()
        }
        why = f"Files that look like imagery or labels, which the format {format_name} does not read"
        self.leave_out(why, [name for name in source.data_files() if str(name) not in known])
        self.leave_out("Archives beside the unpacked files, which were not opened", source.archives())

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
    """Which of the settings `masks`, `label_field`, `uncovered` and `empty_images` apply to this format."""
