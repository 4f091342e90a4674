"""The settings of `uavseg predict`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from uavseg.storage.documents import Record


class PredictSettings(Record):
    """What a prediction writes beside the masks, and how it reads its inputs."""

    overlay: bool = Field(False, description="Also write each photo or raster tinted by class.")
    confidence: bool = Field(
        False, description="Also write the probability of each pixel's class, for photos and rasters."
    )
    polygons: Literal["gpkg", "geojson"] | None = Field(
        None, description="Also write each raster's regions as polygons, in this format."
    )
    min_area: float = Field(0, ge=0, description="Merge polygons of fewer square metres into a neighbour.")
    simplify: float = Field(
        0, ge=0, description="Straighten polygon detail of up to about this many metres. 0 keeps pixel edges."
    )
    zones: str | None = Field(
        None,
        description="A GeoPackage, GeoJSON or Shapefile of polygons, for each of which areas are added up.",
    )
    zone_field: str | None = Field(
        None, description="The attribute that names a zone. By default `name`, or else the feature's id."
    )
    resample: bool = Field(
        True, description="Bring images to the ground resolution that the model learnt at."
    )
    metres_per_pixel: float | None = Field(
        None, gt=0, description="The ground resolution of photos and video, which do not state theirs."
    )
    allow_grey: bool = Field(
        False, description="Accept rasters of one band, as grey or through their palette."
    )
    frame_step: int | None = Field(
        None, ge=1, description="Segment every Nth frame of a video. By default, one frame a second."
    )
    cvat: int = Field(0, ge=0, description="Pack this many of the most uncertain photos for CVAT.")

    @model_validator(mode="after")
    def _refuse_unused(self) -> Self:
        for key, needed in (
            ("min_area", "polygons"),
            ("simplify", "polygons"),
            ("zone_field", "zones"),
            ("metres_per_pixel", "resample"),
        ):
            if getattr(self, key) and not getattr(self, needed):
                raise ValueError(f"The setting {key} has no effect without {needed}. Set both or neither.")
        return self
