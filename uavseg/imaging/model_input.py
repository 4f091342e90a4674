"""Checking and scaling a sensor's values, so that a model can take them."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from uavseg.errors import UserError
from uavseg.imaging.bands import (
    GREY,
    HEIGHT,
    Band,
    Bands,
    are_bytes,
    band_names,
    find_channels,
    require_in_range,
    require_same_depth,
    scale_pixels,
    source_dtype,
    take_channels,
)
from uavseg.imaging.layers.layer import Pixels
from uavseg.imaging.settings import ReadSettings
from uavseg.imaging.types import Photo
from uavseg.settings import validate


def fit_to_model(
    bands: Bands,
    dtypes: Sequence[str],
    sample: Callable[[int], np.ndarray],
    name: str,
    white_level: float | None,
) -> Bands:
    """Refuse values that a model cannot take, and return the bands by which to scale them."""
    if white_level and all(band.dtype != "uint8" for band in bands):
        raise UserError(
            "The model carries the ranges of its bands, so white_level has no effect. Leave it out."
        )
    require_same_depth(dtypes, bands, name)
    fitted, deep = list(bands), [at for at, dtype in enumerate(dtypes) if dtype != "uint8"]
    for at in deep:
        if (band := bands[at]).dtype != "uint8":
            continue
        if not white_level:
            # One file or array has one type, so a deeper one may also carry the model's 8-bit bands.
            if are_bytes(values := sample(at)) and dtypes[at] in ("float32", source_dtype(bands).name):
                continue
            example = f", such as {float(f'{np.quantile(values, 0.999):.3g}'):g}" if values.size else ""
            raise UserError(
                f"{name} is a {'16-bit' if dtypes[at] == 'uint16' else 'float'} image, and the model learnt "
                f"on 8 bits. Say which value is white with the setting white_level=VALUE{example}, or "
                "use a model trained on such imagery."
            )
        low, high = band.low * white_level / 255, band.high * white_level / 255
        fitted[at] = Band(name=band.name, dtype=dtypes[at], low=low, high=high, rounded=True)
    checked = [at for at in deep if bands[at].name != HEIGHT and fitted[at].dtype != "uint8"]
    require_in_range([sample(at) for at in checked], tuple(fitted[at] for at in checked), name)
    return tuple(fitted)


def scale_and_blank(
    pixels: np.ndarray, valid: np.ndarray | None, dtypes: Sequence[str], bands: Bands | None
) -> Pixels:
    """Scale the pixels, and blank what lies under no-data so that it can change no valid pixel's class."""
    if bands:
        with np.errstate(over="ignore"):
            pixels = scale_pixels(pixels, dtypes, bands)
    if valid is None or valid.all():
        return pixels, None
    if pixels.dtype == np.float32 and not bands:
        return np.where(valid[..., None], pixels, np.nan), valid
    return cv2.copyTo(np.ascontiguousarray(pixels), valid.view(np.uint8)).reshape(pixels.shape), valid


def photo_from_array(
    array: np.ndarray,
    bands: Bands,
    names: Sequence[str] = (),
    name: str = "The array",
    white_level: float | None = None,
) -> Photo:
    """Scale height x width x bands of a sensor's own values for a model. NaN is no-data.

    Without `names`, the array has the model's bands in its order. Heights are metres above the ground.
    """
    pixels, wanted = np.atleast_3d(array), band_names(bands)
    names = validate(ReadSettings, {"bands": names}).bands or ((GREY,) if pixels.shape[2] == 1 else wanted)
    if pixels.ndim != 3 or pixels.shape[2] != len(names):
        raise UserError(
            f"{name} has the shape {array.shape}, and its bands are to be {', '.join(names)}. "
            "Give it as height x width x bands."
        )
    pixels, valid = take_channels(pixels, find_channels(names, wanted, name)), None
    if pixels.dtype.name not in ("uint8", "uint16"):
        pixels = pixels.astype(np.float32)
        valid = np.isfinite(pixels).all(axis=2)
    step = max(1, max(pixels.shape[:2]) // 256)
    sample = pixels[::step, ::step][True if valid is None else valid[::step, ::step]].reshape(-1, len(bands))
    dtypes = [pixels.dtype.name] * len(bands)
    fitted = fit_to_model(bands, dtypes, lambda at: sample[:, at], name, white_level)
    return Photo(*scale_and_blank(np.ascontiguousarray(pixels), valid, dtypes, fitted), None, wanted)
