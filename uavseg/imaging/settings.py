"""The settings for reading imagery."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from uavseg.imaging.layers.naming import (
    parse_names,
)
from uavseg.storage.documents import Record


def _none_as_text(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().casefold() in ("", "none") else value


BandNames = Annotated[tuple[str, ...], BeforeValidator(parse_names)]
_Positive = Annotated[Annotated[float, Field(gt=0)] | None, BeforeValidator(_none_as_text)]


class ReadSettings(Record):
    """What a user can say about imagery where its files do not say it."""

    bands: BandNames = Field(
        (),
        description="The names of the files' bands in their order, such as `blue,green,red,nir,skip`. A "
        "shorter list keeps only those bands, and `height` adds the surface model beside an image.",
    )
    white_level: _Positive = Field(
        None,
        description="The 16-bit or float value that is white. With it, the imagery is converted to 8 bits.",
    )
    metres_per_pixel: _Positive = Field(
        None,
        description="The ground resolution of images without georeferencing. By default, a photo's tags "
        "give it.",
    )
    keep_borders: bool = Field(
        False,
        description="Treat an unmarked black or white border as ground, and not as no-data.",
    )


DEFAULT_SETTINGS = ReadSettings()
