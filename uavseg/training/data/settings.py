"""Settings for drawing training crops."""

import statistics
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, WrapValidator

from uavseg.data.dataset import Dataset
from uavseg.data.pairing import matching_scale
from uavseg.storage.documents import Record

# A few large polygons of water or fields can cover far more than the examples of all other classes.
SPARSE_BELOW = 0.5


def _as_pair(value: Any) -> Any:
    parts = value.split("x") if isinstance(value, str) else value
    parts = parts if isinstance(parts, list | tuple) else [parts]
    return [*parts, *parts] if len(parts) == 1 else parts


def _one_complaint(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Pydantic would list how the value fails as each kind that it could be."""
    try:
        return validate(value)
    except ValidationError as error:
        raise ValueError(f"Give `auto`, or one or two factors from {SMALLEST_FACTOR} to 4") from error


def _automatic_or_from(least: int) -> AfterValidator:
    def check(value: int) -> int:
        if value and value < least:
            raise ValueError(f"Give at least {least}, or 0 to have it chosen")
        return value

    return AfterValidator(check)


SMALLEST_FACTOR = 0.02
Factor = Annotated[float, Field(ge=SMALLEST_FACTOR, le=4)]
Scale = Annotated[tuple[Factor, Factor], BeforeValidator(_as_pair)]
Augmentation = Literal["aerial", "nadir", "csn", "none"]
RELIT_RECIPES = "aerial", "nadir"


def format_scale(scale: Sequence[float]) -> str:
    """Return a scale as a user would type it."""
    across, down = scale
    return f"{across:.3g}" if across == down else f"{across:.3g}x{down:.3g}"


def usual_side(dataset: Dataset) -> float:
    """Return the median of the training images' shorter sides, at the dataset's ground resolution."""
    sides = [min(dataset.ground_factors(each) * (each.width, each.height)) for each in dataset.split("train")]
    return float(statistics.median(sides))


class CropSettings(Record):
    """The size, scale, sampling and augmentation of crops."""

    crop_size: Annotated[int, _automatic_or_from(32)] = Field(
        0,
        le=1024,
        description="The side of a training crop, in pixels. At 0, it is chosen from the images and the "
        "memory.",
    )
    batch_size: Annotated[int, _automatic_or_from(2)] = Field(
        0,
        le=1024,
        description="The number of crops that a step takes from each dataset. At 0, training uses 8, or "
        "fewer if memory is short.",
    )
    seed: int = Field(0, ge=0, description="The random seed of the starting weights, the crops and dropout.")
    scale: Annotated[Literal["auto"] | Scale, WrapValidator(_one_complaint)] = Field(
        (1.0, 1.0),
        description="Resize the main dataset by this factor, or by WIDTHxHEIGHT factors such as `0.17x0.26`. "
        "`auto` chooses the coarsest scale at which no class suffers. The model resizes its inputs likewise, "
        "and still returns full-size masks.",
    )
    aux_scale: Literal["auto", "match"] | Scale = Field(
        (1.0, 1.0),
        description="Resize auxiliary datasets by this factor. `match` gives them the main one's ground "
        "resolution. `auto` does too, but shrinks no dataset so far that its images are smaller than a crop.",
    )
    zoom: float = Field(
        1.4, ge=1, le=4, description="Scale jitter: zoom each crop in or out by up to this factor."
    )
    augmentation: Augmentation = Field(
        "aerial",
        description="`aerial` mirrors crops and changes their colours, and `nadir` also turns them. `csn` "
        "follows the Combined Segmentation Network's paper, and `none` changes nothing.",
    )
    relight: bool = Field(
        False,
        description="Make `aerial` and `nadir` also vary the exposure and white balance of RGB crops.",
    )
    sparse_labels: Literal["auto"] | bool = Field(
        False,
        description="Treat the labels as examples, which are carried out to the nearest edge and say little "
        "about how common a class is. `auto` does so where under half of the training pixels are labelled.",
    )
    rare_share: float = Field(
        0.5, ge=0, le=1, description="Class-balanced sampling: the share of crops drawn around a class."
    )
    patches: int = Field(
        0,
        ge=0,
        description="Train on this many fixed crops of each dataset. At 0, every step draws new ones.",
    )
    validation_patches: int = Field(
        256, ge=1, description="The largest number of crops of each dataset that a validation scores."
    )

    def is_sparse(self, dataset: Dataset) -> bool:
        """Return whether the dataset's labels are treated as sparse examples."""
        if self.sparse_labels != "auto":
            return self.sparse_labels
        pixels = sum(sample.width * sample.height - sample.nodata_pixels for sample in dataset.split("train"))
        return sum(dataset.manifest.class_pixels("train")) < SPARSE_BELOW * pixels

    @property
    def factors(self) -> tuple[float, float]:
        """The factors of `scale`, once it is stated or chosen."""
        assert self.scale != "auto"
        return self.scale

    def matched_scale(self, main: float | None, auxiliary: float | None) -> tuple[float, float]:
        """Return the factors of an auxiliary dataset, as far as the ground resolutions settle them."""
        if not isinstance(self.aux_scale, str):
            return self.aux_scale
        across, down = self.factors
        factor = matching_scale(main, auxiliary) or 1
        return across * factor, down * factor

    def head_scales(self, datasets: Sequence[Dataset]) -> list[tuple[float, float]]:
        """Return the factors by which each dataset's width and height are resized, main first."""
        main, *others = datasets
        scales = [self.factors]
        for other in others:
            scale = self.matched_scale(main.metres_per_pixel, other.metres_per_pixel)
            if self.aux_scale == "auto":
                filling = min(1, self.crop_size / usual_side(other))
                scale = max(scale[0], filling), max(scale[1], filling)
            scales.append(scale)
        return scales
