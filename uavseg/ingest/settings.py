"""The settings of `uavseg ingest`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from uavseg.imaging.settings import ReadSettings
from uavseg.settings import NONE


def _optional(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().casefold() in ("", NONE) else value


def _names(value: Any) -> Any:
    if isinstance(value, str):
        return tuple(name.strip() for name in value.split(",") if name.strip())
    return value or ()


Text = Annotated[str | None, BeforeValidator(lambda value: _optional(value and str(value)))]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: _names(_optional(value)))]
ClassNames = Annotated[tuple[str, ...], BeforeValidator(_names)]
"""A class may be named None, so only the class table can tell what that word means here."""


class IngestSettings(ReadSettings):
    """The settings of ingest, as `--set KEY=VALUE` and `uavseg.api.ingest` take them."""

    classes: Text = Field(None, description="A class table: a path or an s3:// address.")
    skip_bad: bool = Field(False, description="Leave out and list defective samples instead of stopping.")
    format: Text = Field(None, description="The source's format, where detection finds more than one.")
    masks: Text = Field(None, description="The mask folder's name, where the source has several.")
    label_field: Text = Field(
        None,
        description="The attribute that holds the class of GIS polygons, or `layer`. "
        "Of several, the first that a file has counts.",
    )
    ignore: ClassNames = Field((), description="Classes whose pixels are neither learnt nor scored.")
    keep: Names = Field((), description="Classes to learn although they are named unlabeled, void or ignore.")
    uncovered: Annotated[Literal["background", "ignore"] | None, BeforeValidator(_optional)] = Field(
        None,
        description="What the pixels outside all polygons are, or those of a mask's no-data 0.",
    )
    seed: int = Field(0, ge=0, description="Chooses the places that are held out.")
    val_fraction: float = Field(
        0.2, ge=0, lt=1, description="The share of images to hold out when the source has no val split."
    )
    test_fraction: Annotated[Annotated[float, Field(ge=0, lt=1)] | None, BeforeValidator(_optional)] = Field(
        None,
        description="The share of images to hold out for testing. By default it is 0.15, where ingest "
        "chooses the val split too and the data allows.",
    )
    val_groups: Names = Field((), description="Hold out exactly these groups, e.g. 'Tile 2,Tile 5'.")
    labels_drawn_on: Literal["auto", "upright", "stored"] = Field(
        "auto", description="Whether labels fit EXIF-rotated photos as shown (upright) or as stored."
    )
