"""The two forms in which an image's labels come: a mask file, or an annotation made of shapes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uavseg.errors import UserError
from uavseg.imaging.grid import Grid
from uavseg.ingest.source.files import RelPath


@dataclass(frozen=True)
class MaskFile:
    """A raster of class ids or colours."""

    name: RelPath
    saturate: bool = False
    """Push each channel to 0 or 255, which undoes lossy compression of a palette of pure colours."""
    grid: Grid | None = None
    """The grid of the image, where the mask lies on another and is resampled to it."""
    boxes: Sequence["Shape"] = ()
    """The bounding boxes that another file gives for the image's objects."""


@dataclass(frozen=True)
class Shape:
    """One annotation of an image."""

    label: str | None
    """A class name; None marks an area as not labelled."""
    kind: str
    """A key of `rasterize.RASTERIZERS`, `segment` for an id in a `panoptic_png`, or one without an area."""
    data: Any
    z_order: int = 0
    feature: tuple[int, int] | None = None
    """For a piece of a GIS polygon, the numbers of its layer and of the polygon in that."""
    whole_area: float | None = None
    """That polygon's area in pixels, so that it has the same rank on every chip."""
    holds: str | None = None
    """For a bounding box or a cuboid, the class of the object in it."""

    @property
    def has_area(self) -> bool:
        return self.kind not in ("point", "polyline", "tag")


class ShapeError(ValueError):
    """A shape that cannot be drawn. The message describes it, as in 'a region without a class'."""


@dataclass(frozen=True)
class Annotation:
    """All shapes of one image."""

    name: RelPath
    """The file that holds the shapes."""
    shapes: Sequence[Shape]
    size: tuple[int, int] | None = None
    """The image's width and height according to the annotation tool."""
    panoptic_png: Path | None = None
    """For COCO's panoptic labels, the image of the segment ids that the shapes refer to."""


@contextmanager
def label_errors(file: object) -> Iterator[None]:
    """Turn the errors that parsing a malformed label file raises into a UserError that names it."""
    try:
        yield
    except ShapeError as error:
        raise UserError(
            f"{file} holds {error}. Redraw it as a polygon or a mask with one class, or delete it."
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError, SyntaxError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{file} holds malformed labels ({cause}). Export it again.") from error


def size_mismatch_error(
    image: object, labels: object, size: tuple[int, ...], other: tuple[int, ...]
) -> UserError:
    """Return the error for labels whose size is not their image's."""
    return UserError(
        f"{image} is {size[0]}x{size[1]}, but its labels in {labels} are {other[0]}x{other[1]}. "
        "Export both at the same size."
    )
