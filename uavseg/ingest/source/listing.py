"""What a format's reader makes of a source: which image goes with which labels. No pixel is decoded yet."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from uavseg.data.dataset import Skipped, Split
from uavseg.errors import UserError, format_list
from uavseg.imaging.rasters import Box
from uavseg.ingest.labels.class_table import ClassTable
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.source.files import Name, SourceFiles


@dataclass(frozen=True)
class MaskFile:
    name: Name
    saturate: bool = False
    """Push each channel to 0 or 255, which undoes lossy compression of a palette of pure colours."""


@dataclass(frozen=True)
class Shape:
    label: str | None
    """A class name; None marks an area as not labelled."""
    kind: str
    """A key of `drawing.PAINTERS`."""
    data: Any


@dataclass(frozen=True)
class Drawing:
    name: Name
    """The file that holds the shapes."""
    shapes: Sequence[Shape]
    """Later shapes cover earlier ones."""
    size: tuple[int, int] | None = None
    """The image's width and height according to the annotation tool."""
    file: Path | None = None
    """A raster that the shapes refer to."""


@dataclass(frozen=True)
class Item:
    image: Name
    labels: MaskFile | Drawing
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
    items: list[Item] = field(default_factory=list)
    table: Callable[[], ClassTable | None] = lambda: None
    """The source's own classes. Not called when the user gives a table."""
    defects: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def defect(self, file: object, reason: object) -> None:
        self.defects.append(Skipped(file=str(file), reason=str(reason)))

    def note_files(self, what: str, files: Sequence[object]) -> None:
        if files:
            self.notes.append(f"{what} ({len(files):,}): {format_list(files)}.")

    @contextmanager
    def checking(self, file: object, part: object = None) -> Iterator[None]:
        """Record a problem with `file`, or a `part` of it, as a defect, so that one pass finds them all."""
        file = file if part is None else f"{file} ({part})"
        try:
            with parsing(file):
                yield
        except UserError as error:
            self.defect(file, error)


@dataclass(frozen=True)
class Format:
    fits: Callable[[SourceFiles], bool]
    read: Callable[[SourceFiles, IngestSettings], Listing]
    refines: tuple[str, ...] = ()
    """More general formats that this one overrules when both fit."""
    settings: tuple[str, ...] = ()
    """Which of `masks` and `label_field` the reader heeds."""


@contextmanager
def parsing(file: object) -> Iterator[None]:
    """Turn what goes wrong on a malformed label file into an error that names it."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, SyntaxError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{file} holds malformed labels ({cause}). Export it again.") from error
