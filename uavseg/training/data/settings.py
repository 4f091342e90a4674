"""Settings for drawing training crops."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from uavseg.data.dataset import Dataset
from uavseg.data.pairing import matching_scale
from uavseg.storage.documents import Record

SPARSE_BELOW = 0.25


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


class CropSettings(Record):
    """The size, scale, sampling and augmentation of crops."""

    crop_size: Annotated[int, _automatic_or_from(32)] = Field(
        0, le=1024, description="Side of a training crop; 0 follows the images and the device's memory."
    )
    batch_size: Annotated[int, _automatic_or_from(2)] = Field(
        0, le=1024, description="Crops per step from each dataset; 0 is 8, or as many as fit in memory."
    )
    seed: int = Field(0, ge=0, description="Seeds the starting weights, the crops and dropout.")
    scale: Scale = Field(
        (1.0, 1.0),
        description="Resize the main dataset by this factor, or by WIDTHxHEIGHT factors such as `0.17x0.26`. "
        "The model resizes its inputs likewise, and still returns full-size masks.",
    )
    aux_scale: Literal["match"] | Scale = Field(
        (1.0, 1.0),
        description="The same for auxiliary datasets. `match` gives them the main one's ground resolution.",
    )
    zoom: float = Field(
        1.4, ge=1, le=4, description="Scale jitter: zoom each crop in or out by up to this factor."
    )
    augmentation: Augmentation = Field(
        "aerial",
        description="`aerial`: mirroring and colour. `nadir`: also quarter turns, for top-down imagery. "
        "`csn`: the CSN paper's rotation, flips, brightness, noise and blur. Or `none`.",
    )
    sparse_labels: Literal["auto"] | bool = Field(
        False,
        description="Treat the labels as examples: paste them onto each other, and make neighbours of like "
        "colour agree. `auto` does so where under a quarter of the training pixels are labelled.",
    )
    rare_share: float = Field(
        0.5, ge=0, le=1, description="Class-balanced sampling: the share of crops drawn around a class."
    )
    patches: int = Field(
        0, ge=0, description="Train on this many fixed crops per dataset; 0 draws new ones at every step."
    )
    validation_patches: int = Field(256, ge=1, description="Most crops per dataset in a validation round.")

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
