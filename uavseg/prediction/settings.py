"""The settings of `uavseg predict`."""

import math
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from uavseg.classes import LabelClass, name_key
from uavseg.errors import UserError
from uavseg.imaging.grid import Grid, ground_resolution
from uavseg.imaging.reader import Imagery
from uavseg.imaging.settings import ReadSettings
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.scale import ground_factor

ADD_RESOLUTION = "`uavseg export MODEL --out FOLDER --metres-per-pixel N`"

LayerFormat = Literal["gpkg", "geojson", "shp"]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class InputSettings(ReadSettings):
    """How imagery is fitted to a model, in `uavseg predict` and in a request to the predictor."""

    resample: bool = Field(
        True, description="Resample images to the ground resolution that the model learnt at."
    )
    allow_grey: bool = Field(
        False,
        description="Let an RGB model segment rasters of one band, which are more often masks than photos.",
    )

    def check_model(self, info: BundleInfo) -> None:
        """Refuse a resolution that would do nothing."""
        if self.metres_per_pixel and not self.resample:
            raise UserError("The setting metres_per_pixel has no effect with resample=false. Leave one out.")
        if self.metres_per_pixel and not info.metres_per_pixel:
            raise UserError(
                "The model does not know its own ground resolution, so metres_per_pixel has no effect. Leave "
                f"it out, or add the model's with {ADD_RESOLUTION}."
            )

    def check_grid(self, info: BundleInfo, name: str, grid: Grid) -> None:
        """Refuse a georeferenced raster for a model that cannot be matched to its resolution."""
        metres = ground_resolution(grid).metres_per_pixel
        if metres and self.resample and not info.metres_per_pixel:
            raise UserError(
                f"{name} has {metres:g} m a pixel, and the model does not know the ground resolution that it "
                "learnt at. At another one its classes and areas would be wrong. Add the training images' "
                f"resolution with {ADD_RESOLUTION}, or give the setting resample=false if it is about the "
                "same."
            )

    def check_image(self, image: Imagery) -> None:
        """Refuse a raster of one band, which is more often a mask or a surface model than a grey photo."""
        if image.is_grey and image.is_georeferenced and not self.allow_grey:
            if image.is_paletted:
                raise UserError(
                    f"{image.name} has one band with a palette, as masks do. If it is imagery, set "
                    "allow_grey=true, which segments it in the palette's colours."
                )
            raise UserError(
                f"{image.name} has one band, and the model takes red, green and blue. Give the RGB "
                "orthomosaic, or set allow_grey=true if the model learnt on such images."
            )

    def resolution(self, info: BundleInfo, name: str, stated: float | None = None) -> float | None:
        """Return the metres per pixel to tell the segmenter, for an image that has `stated` them or not."""
        resolution = (stated or self.metres_per_pixel) if self.resample else None
        try:
            ground_factor(info, resolution)
        except UserError as error:
            raise UserError(f"{name}: {error}") from error
        return resolution


class PredictSettings(InputSettings):
    """What a prediction writes beside the masks."""

    overlay: bool = Field(False, description="Also write each photo or raster tinted by class.")
    confidence: bool = Field(
        False, description="Also write the probability of each pixel's class, for photos and rasters."
    )
    polygons: LayerFormat | None = Field(
        None, description="Also write each raster's regions as polygons, in this format."
    )
    min_area: float = Field(0, ge=0, description="Merge polygons of fewer square metres into a neighbour.")
    simplify: float = Field(
        0, ge=0, description="Straighten polygon detail of up to about this many metres. 0 keeps pixel edges."
    )
    zones: str | None = Field(
        None,
        description="A file of polygons, such as a GeoPackage or KML, for each of which areas are added up.",
    )
    zone_field: str | None = Field(
        None,
        description="The attribute that names a zone. It defaults to `name`, or else to the feature's id.",
    )
    boundary: str | None = Field(
        None, description="A file of polygons. Outside them, rasters are not segmented and count as no-data."
    )
    count: Annotated[tuple[str, ...], BeforeValidator(_listed)] = Field(
        (),
        description="The classes whose objects are outlined and counted, such as `car,person`. With `car=8`, "
        "merged cars are also divided into parts of about 8 square metres.",
    )
    dsm: str | None = Field(
        None, description="A surface model, from which each counted object gets its height."
    )
    dtm: str | None = Field(
        None, description="The terrain model under `dsm`. Without it, the ground is estimated from `dsm`."
    )
    layer_format: LayerFormat | None = Field(
        None,
        description="The format of rasters' objects and of the photos' positions. It defaults to that of "
        "`polygons`, or else to gpkg and geojson in turn.",
    )
    frame_step: int | None = Field(
        None, ge=1, description="Segment every Nth frame of a video. The default is one frame a second."
    )
    cvat: int = Field(0, ge=0, description="Pack this many of the photos most worth labelling for CVAT.")

    @model_validator(mode="after")
    def _refuse_unused(self) -> Self:
        for key, needed in (
            ("min_area", "polygons"),
            ("simplify", "polygons"),
            ("zone_field", "zones"),
            ("dsm", "count"),
            ("dtm", "dsm"),
        ):
            if getattr(self, key) and not getattr(self, needed):
                raise ValueError(f"The setting {key} has no effect without {needed}. Set both or neither.")
        return self

    def counted_classes(self, info: BundleInfo) -> dict[LabelClass, float | None]:
        """Return the classes that `count` names, each with one object's square metres if it gives them."""
        keys, counted = {name_key(label.name) for label in info.classes}, {}

        def parsed(entry: str) -> tuple[str, str | None]:
            name, equals, area = entry.rpartition("=")
            return (name, area) if equals and name_key(entry) not in keys else (entry, None)

        for text in self.count:
            # A class's own name may hold a comma.
            is_one = name_key(parsed(text)[0]) in keys
            for name, area in map(parsed, [text] if is_one else text.split(",")):
                label = info.classes[info.class_index(name.strip())]
                counted[label] = None if area is None else _square_metres(area, label)
        return counted


def _square_metres(text: str, label: LabelClass) -> float:
    with suppress(ValueError):
        if 0 < (area := float(text)) < math.inf:
            return area
    raise UserError(f"'{text}' is not an area. Give one object's square metres, as in '{label.name}=8.5'.")
