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
        description="A name for each band of the files, in their order, such as `blue,green,red,nir,skip`. "
        "Fewer names keep only those bands, and `height` adds the surface model that lies beside an image.",
    )
    white_level: _Positive = Field(
        None,
        description="The 16-bit or float value that becomes 255. Ingest fits each band's range without it; "
        "prediction needs it only to run a model of 8-bit imagery on such values.",
    )
    metres_per_pixel: _Positive = Field(
        None,
        description="The ground resolution (GSD) of images without georeferencing. By default, a photo's "
        "camera and height tags give it.",
    )
    keep_borders: bool = Field(
        False,
        description="Take a pure black or white border for ground, unless the file marks it as no-data.",
    )


DEFAULT_SETTINGS = ReadSettings()
