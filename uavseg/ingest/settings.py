"""The settings of `uavseg ingest`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from uavseg.imaging.settings import ReadSettings
from uavseg.settings import NONE

DRAFT_NOTICE = "MODEL-LABELLED.txt"
"""The file by which `uavseg pack` marks its drafts."""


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

    classes: Text = Field(None, description="The path or s3:// URI of a class table.")
    corrections: Text = Field(
        None,
        description="An annotation tool's corrected export to add to the dataset, or a folder or s3:// "
        "prefix that holds an archive or a folder for each export. The source's images keep their splits.",
    )
    skip_bad: bool = Field(False, description="Leave out and list defective samples instead of stopping.")
    format: Text = Field(None, description="The label format, if several fit the source.")
    masks: Text = Field(None, description="The mask folder's name, where the source has several.")
    label_field: Text = Field(
        None,
        description="The attribute that holds a GIS polygon's class. `layer` takes the layer's name. If you "
        "list several, the first that a file has is used.",
    )
    ignore: ClassNames = Field((), description="Classes whose pixels are neither learnt nor scored.")
    keep: Names = Field((), description="Classes to learn although they are named unlabeled, void or ignore.")
    uncovered: Annotated[Literal["background", "ignore"] | None, BeforeValidator(_optional)] = Field(
        None,
        description="Whether ground without labels is the class `background`, or is left out (`ignore`).",
    )
    empty_images: Annotated[Literal["background", "skip"] | None, BeforeValidator(_optional)] = Field(
        None,
        description="Whether the images that an export lists without any annotation are all `background`, or "
        "are not labelled yet (`skip`). By default they are background, and ingest asks if most are empty.",
    )
    seed: int = Field(0, ge=0, description="The random seed that chooses the held-out ground.")
    val_fraction: float = Field(
        0.2,
        ge=0,
        lt=1,
        description="The share of the labelled ground to hold out for validation, if the source has no "
        "such split.",
    )
    test_fraction: Annotated[Annotated[float, Field(ge=0, lt=1)] | None, BeforeValidator(_optional)] = Field(
        None,
        description="The share of the labelled ground to hold out for testing. If ingest chooses the whole "
        "split and there is enough data, it defaults to 0.15, or to 0.19 where blocks are held out.",
    )
    val_groups: Names = Field(
        (), description="The groups that form the validation split, such as `Tile 2,Tile 5`."
    )
    split_from: Text = Field(
        None,
        description="The path or s3:// URI of a dataset whose split is to be kept, for the images and the "
        "georeferenced ground that it shares with this one.",
    )
    labels_drawn_on: Literal["auto", "upright", "stored"] = Field(
        "auto",
        description="Whether the labels of photos with an EXIF rotation were drawn on them `upright` or as "
        "`stored`. `auto` works it out.",
    )
