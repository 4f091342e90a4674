"""Settings for drawing training crops."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from uavseg.data.dataset import Dataset
from uavseg.data.pairing import matching_scale
from uavseg.storage.documents import Record

# A few large polygons of water or fields can cover far more than the examples of all other classes.
SPARSE_BELOW = 0.5


def _as_pair(value: Any) -> Any:
    parts = value.split("x") if isinstance(value, str) else value
    parts = parts if isinstance(parts, list | tuple) else [parts]
    return [*parts, *parts] if len(parts) == 1 else parts


def _automatic_or_from(least: int) -> AfterValidator:
    def check(value: int) -> int:
        if value and value < least:
            raise ValueError(f"Give at least {least}, or 0 to have it chosen")
        return value

    return AfterValidator(check)


Factor = Annotated[float, Field(ge=0.02, le=4)]
Scale = Annotated[tuple[Factor, Factor], BeforeValidator(_as_pair)]
Augmentation = Literal["aerial", "nadir", "csn", "none"]
RELIT_RECIPES = "aerial", "nadir"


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
    scale: Scale = Field(
        (1.0, 1.0),
        description="Resize the main dataset by this factor, or by WIDTHxHEIGHT factors such as `0.17x0.26`. "
        "The model resizes its inputs likewise, and still returns full-size masks.",
    )
    aux_scale: Literal["match"] | Scale = Field(
        (1.0, 1.0),
        description="Resize auxiliary datasets by this factor. `match` gives them the main one's ground "
        "resolution.",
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

    def head_scales(self, resolutions: Sequence[float | None]) -> list[tuple[float, float]]:
        """Return the factors by which each dataset's width and height are resized, main first."""
        (main, *others), (across, down) = resolutions, self.scale
        if self.aux_scale != "match":
            return [self.scale] + [self.aux_scale] * len(others)
        factors = (matching_scale(main, other) or 1 for other in others)
        return [self.scale, *((across * factor, down * factor) for factor in factors)]
