"""At what scale the network sees an image, and how much of its width is worked on at once."""

from collections.abc import Sequence

from uavseg.errors import UserError
from uavseg.imaging.resampling import resampling_factors, resolution_factor
from uavseg.imaging.types import Resolution
from uavseg.inference.bundle import BundleInfo

MOST_ENLARGED, MOST_SHRUNK = 20, 100

STRIPE = 8192
"""In the network's pixels. A column of tiles runs twice where two stripes meet."""
_WIDEST_STRIPE = 32768
_SLAB_BYTES = 128 * 2**20


def ground_factor(info: BundleInfo, metres_per_pixel: float | None) -> float:
    """Return by how much an image is enlarged to have the ground resolution that the model learnt at."""
    factor = resolution_factor(metres_per_pixel, info.metres_per_pixel)
    if not 1 / MOST_SHRUNK <= factor <= MOST_ENLARGED:
        raise UserError(
            f"The image has {metres_per_pixel:g} m a pixel and the model learnt at "
            f"{info.metres_per_pixel:g} m; images are enlarged at most {MOST_ENLARGED} and shrunk at most "
            f"{MOST_SHRUNK} times. Check the georeferencing, or give the setting resample=false."
        )
    return factor


def scale_for(info: BundleInfo, resolution: Resolution) -> tuple[float, float]:
    """Return the factors by which width and height are resized before tiling."""
    ground_factor(info, resolution.metres_per_pixel)  # This refuses an implausible resolution.
    across, down = resampling_factors(resolution, info.metres_per_pixel)
    return info.tiling.scale[0] * across, info.tiling.scale[1] * down


def scaled_size(size: tuple[int, int], scale: Sequence[float]) -> tuple[int, int]:
    """Return an image's width and height in the network's pixels."""
    return max(1, round(size[0] * scale[0])), max(1, round(size[1] * scale[1]))


def stripe_width(info: BundleInfo, resolution: Resolution) -> int:
    """Return how many of an image's columns are segmented at once: fewer with many classes."""
    tiling = info.tiling
    column_bytes = 4 * len(info.classes) * tiling.size / tiling.stride**2
    scaled = min(STRIPE, max(2 * tiling.size, _SLAB_BYTES / column_bytes))
    return min(_WIDEST_STRIPE, max(1, int(scaled / scale_for(info, resolution)[0])))
