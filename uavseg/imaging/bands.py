"""Bands: how they are picked by name, and scaled from a file's own values to the network's 0 to 255."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import cv2
import numpy as np

from uavseg.errors import UserError, format_list
from uavseg.storage.documents import Record

DType = Literal["uint8", "uint16", "float32"]

COLOURS = ("red", "green", "blue")
GREY, HEIGHT = "grey", "height"
MAX_BANDS = 32

# Shares of the pixels at which `BandStats` records a value. The tails matter most.
_QUANTILES = np.array([0, 0.1, 0.5, 1, 2, 5, 10, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.9, 100]) / 100
_MEASURED_PIXELS = 2**16


class Band(Record):
    """One input channel of a model. Values from `low` to `high` become 0 to 255."""

    name: str
    dtype: DType = "uint8"
    """The type of the band's values in the imagery."""
    low: float = 0.0
    high: float = 255.0
    rounded: bool = False
    """Whether 16-bit or float values are rounded to 8 bits once they are scaled."""

    def __str__(self) -> str:
        return self.name if self == Band(name=self.name) else f"{self.name} ({self.low:g} to {self.high:g})"


class BandStats(Record):
    """How one band's values are distributed in one image."""

    name: str
    dtype: DType
    pixels: int = 0
    quantiles: tuple[float, ...] = ()


Bands = tuple[Band, ...]

RGB: Bands = tuple(Band(name=name) for name in COLOURS)


def band_names(bands: Sequence[Band]) -> tuple[str, ...]:
    """Return the bands' names, in their order."""
    return tuple(band.name for band in bands)


def white_level_bands(white_level: float | None) -> Bands:
    """Return red, green and blue that share one 16-bit white level, or 8-bit RGB for None."""
    if white_level is None:
        return RGB
    return tuple(Band(name=name, dtype="uint16", high=white_level, rounded=True) for name in COLOURS)


def input_dtype(bands: Sequence[Band]) -> np.dtype:
    """Return the type of scaled pixels, which is what a network's graph takes."""
    return np.dtype("uint8" if all(band.dtype == "uint8" or band.rounded for band in bands) else "float32")


def source_dtype(bands: Sequence[Band]) -> np.dtype:
    """Return the type of an array that holds all these bands' own values."""
    return np.result_type(*(band.dtype for band in bands))


def are_bytes(values: np.ndarray) -> bool:
    """Return whether values of a deeper type are whole numbers from 0 to 255."""
    return bool(((values >= 0) & (values <= 255) & (values % 1 == 0)).all())


def colour_channels(names: Sequence[str]) -> list[int]:
    """Return the channels that stand for red, green and blue, in pictures and for pretrained weights."""
    spectral = [index for index, name in enumerate(names) if name != HEIGHT] or [0]
    spare = iter([index for index in spectral if names[index] not in COLOURS])
    return [names.index(colour) if colour in names else next(spare, spectral[0]) for colour in COLOURS]


def take_channels(pixels: np.ndarray, channels: Sequence[int]) -> np.ndarray:
    """Return these channels of an image. If they are all of them in order, it is not copied."""
    return pixels if list(channels) == list(range(pixels.shape[2])) else pixels.take(channels, axis=2)


def to_rgb(pixels: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return an 8-bit picture of scaled pixels."""
    rgb = take_channels(pixels, colour_channels(names))
    return rgb if rgb.dtype == np.uint8 else cv2.convertScaleAbs(rgb)


def has_bands(available: Sequence[str], wanted: Sequence[str]) -> bool:
    """Return whether an image has the wanted bands. A grey one serves as RGB, and as any single band."""
    if tuple(available) == (GREY,):
        return tuple(wanted) == COLOURS or len(wanted) == 1
    return set(wanted) <= set(available) or (len(available) == 1 and tuple(wanted) == (GREY,))


def find_channels(available: Sequence[str], wanted: Sequence[str], name: str) -> list[int]:
    """Return where each wanted band is among those of the image `name`."""
    if not has_bands(available, wanted):
        missing = [band for band in wanted if band not in available]
        beside = "`uavseg ingest`, `uavseg predict` and the `batch` pipeline also read files beside it"
        if missing == [HEIGHT]:
            remedy = f"Add its surface model to it as a band. {beside}, such as dsm.tif or NAME_dsm.tif."
        elif len(available) < len(wanted):
            remedy = f"Export it as one file with all those bands. {beside}, such as NAME_nir.tif."
        else:
            remedy = "Name all its bands in their order, as in the setting bands=blue,green,red,nir,rededge."
        raise UserError(
            f"{name} has the bands {', '.join(available)}, and lacks {', '.join(missing)}. {remedy}"
        )
    return [available.index(band) if band in available else 0 for band in wanted]


def require_known_order(available: Sequence[str], wanted: Sequence[str], name: str) -> None:
    """Bands that go by number mean the same only in files with equally many."""
    have, need = (sum(bool(re.fullmatch(r"band\d+", band)) for band in each) for each in (available, wanted))
    if need and have > need:
        raise UserError(
            f"{name} has {have} bands without names and the model has {need}, so their order is not known. "
            f"Say which are the model's in the setting bands={','.join(wanted)}, with `skip` for the others."
        )


def common_bands(names_by_file: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """Return the bands of a dataset, all of whose images must have the same ones."""
    files: dict[frozenset[str], list[str]] = {}
    for file, names in names_by_file.items():
        files.setdefault(frozenset(names), []).append(file)
    if frozenset(COLOURS) in files:
        files.pop(frozenset([GREY]), None)
    kinds = [(tuple(names_by_file[members[0]]), members) for members in files.values()]
    if len(kinds) > 1:
        shared = [name for name in kinds[0][0] if all(name in names for names, _ in kinds)]
        listed = "; ".join(f"{', '.join(names)} in {format_list(members, 2)}" for names, members in kinds[:5])
        keep = f"keep the shared ones with --set bands={','.join(shared)}, or " if shared else ""
        raise UserError(
            f"The images have different bands: {listed}. Either {keep}ingest each kind separately."
        )
    return kinds[0][0]


def select_bands(bands: Bands, names: Sequence[str], name: str = "The dataset") -> Bands:
    """Return the bands with these names, in this order."""
    channels = find_channels(band_names(bands), names, name)
    return tuple(bands[at].model_copy(update={"name": new}) for at, new in zip(channels, names, strict=True))


def scale_pixels(pixels: np.ndarray, dtypes: Sequence[str], bands: Bands) -> np.ndarray:
    """Scale a file's own values, whose types were `dtypes`, to 0 to 255. NaN becomes 0."""
    # 8-bit colour is ready for display, whatever the depth of the imagery that the ranges were fitted to.
    ranges = [
        (0.0, 255.0) if dtype == "uint8" != band.dtype and band.name != HEIGHT else (band.low, band.high)
        for dtype, band in zip(dtypes, bands, strict=True)
    ]
    target = input_dtype(bands)
    if pixels.dtype == np.uint8 and set(ranges) == {(0, 255)}:
        return pixels.astype(target, copy=False)
    by_table = pixels.dtype == np.uint8
    low, high = np.array(ranges, np.float64 if target == np.uint8 else np.float32).T
    scaled = (np.arange(256, dtype=np.uint8)[:, None, None] if by_table else pixels) - low
    scaled *= 255 / (high - low)
    np.minimum(np.fmax(scaled, 0, out=scaled), 255, out=scaled)
    if target == np.uint8:
        scaled = (scaled + 0.5).astype(np.uint8)
    return cv2.LUT(pixels, scaled).reshape(pixels.shape) if by_table else scaled


def require_same_depth(dtypes: Sequence[str], bands: Bands, name: str) -> None:
    """Refuse 8-bit imagery for a band that was learnt from measurements, such as temperatures."""
    for dtype, band in zip(dtypes, bands, strict=True):
        if dtype == "uint8" != band.dtype and band.name not in (*COLOURS, HEIGHT) and not band.rounded:
            raise UserError(
                f"The {band.name} band of {name} has 8 bits, and the model learnt on {band.dtype} values "
                f"from {band.low:g} to {band.high:g}. Export the imagery with its measured values."
            )


def require_in_range(values: Sequence[np.ndarray], bands: Bands, name: str) -> None:
    """Refuse imagery in other units than a model's. `values` holds a sample of each band."""
    if not any(each.any() for each in values) or not all(each.size for each in values):
        return
    low, high = np.array([(band.low, band.high) for band in bands]).T
    middle, top = np.transpose([np.quantile(each, [0.5, 0.99]) for each in values])
    excess = np.maximum(low - middle, middle - high) / (high - low)
    # As 12-bit values are to a model of 16 bits.
    too_dark = len(bands) >= 3 and (low >= 0).all() and (top < high / 16).all()
    # One band may well be out of range, as infrared is over water, but not by far and not all of them.
    if (excess > 1).any() or (excess > 0).all() or too_dark:
        band = bands[at := int(excess.argmax())]
        raise UserError(
            f"The {band.name} band of {name} is typically {np.median(values[at]):g}, and the model learnt "
            f"on values from {band.low:g} to {band.high:g}. Export the imagery in the bit depth and units "
            "of the training data, or fine-tune the model on imagery like this."
        )


def check_bands(stored: Bands, wanted: Bands, name: str) -> None:
    """Refuse a dataset whose `stored` bands cannot be read as a model's."""
    own = select_bands(stored, band_names(wanted), name)
    require_same_depth([band.dtype for band in own], wanted, name)
    deep = [(a, b) for a, b in zip(own, wanted, strict=True) if "uint8" not in (a.dtype, b.dtype)]
    for band, of_model in deep:
        # Such a dataset may hold no more than the rounded values.
        if band.rounded and band != of_model:
            remedy = (
                f"with --set white_level={of_model.high:g}" if of_model.rounded else "without white_level"
            )
            raise UserError(
                f"{name} was scaled from 16 bits with white_level={band.high:g}, unlike the model's data. "
                f"Ingest it {remedy}."
            )
    if spectral := [(a, b) for a, b in deep if a != b and a.name != HEIGHT]:
        values = [np.array([a.low, a.high]) for a, _ in spectral]
        require_in_range(values, tuple(b for _, b in spectral), name)


def convert_bands(pixels: np.ndarray, stored: Bands, wanted: Bands) -> np.ndarray:
    """Return a dataset's stored pixels, picked and scaled as the `wanted` bands."""
    channels = find_channels(band_names(stored), band_names(wanted), "The dataset")
    dtypes = ["uint8" if pixels.dtype == np.uint8 else stored[at].dtype for at in channels]
    # A model of 8-bit imagery has no range for deeper values, so they keep the dataset's.
    bands = tuple(
        stored[at].model_copy(update={"rounded": True}) if band.dtype == "uint8" != dtype else band
        for at, dtype, band in zip(channels, dtypes, wanted, strict=True)
    )
    return scale_pixels(take_channels(pixels, channels), dtypes, bands)


def inherit_bands(of_model: Bands, of_dataset: Bands, name: str = "The dataset") -> Bands:
    """Return a fine-tuned model's bands. They keep their scaling, and RGB gains the dataset's others."""
    names = band_names(of_model)
    own = select_bands(of_dataset, names, name)
    kept = tuple(old if old.dtype == new.dtype else new for old, new in zip(of_model, own, strict=True))
    grows = names == COLOURS == band_names(of_dataset)[:3]
    return kept + of_dataset[3:] if grows else kept


def measure_bands(photo: Any, dtypes: Sequence[DType]) -> tuple[BandStats, ...]:
    """Summarise each band of an unscaled Photo for `fit_bands`, from a regular sample of its valid pixels."""
    pixels, valid, names = photo.pixels, photo.valid, photo.band_names
    step = max(1, round((pixels.shape[0] * pixels.shape[1] / _MEASURED_PIXELS) ** 0.5))
    stats = []
    for at, (name, dtype) in enumerate(zip(names, dtypes, strict=True)):
        if dtype == "uint8" and name in COLOURS:
            stats.append(BandStats(name=name, dtype=dtype))
            continue
        values = pixels[::step, ::step, at]
        values = values.ravel() if valid is None else values[valid[::step, ::step]]
        quantiles = np.quantile(values, _QUANTILES, method="nearest").tolist() if values.size else ()
        stats.append(BandStats(name=name, dtype=dtype, pixels=values.size * step**2, quantiles=quantiles))
    return tuple(stats)


def fit_bands(stats: Sequence[Sequence[BandStats]], white_level: float | None = None) -> Bands:
    """Fit each band's range from the statistics of the training images. 8-bit colour keeps 0 to 255."""
    bands = tuple(_fit_band(of_band, white_level) for of_band in zip(*stats, strict=True))
    if len(bands) > MAX_BANDS:
        raise UserError(f"The imagery has {len(bands)} bands. Keep at most {MAX_BANDS} with --set bands=.")
    return bands


def _fit_band(stats: Sequence[BandStats], white_level: float | None) -> Band:
    name, dtypes = stats[0].name, {each.dtype for each in stats}
    if len(dtypes - {"uint8"}) > 1 or (len(dtypes) > 1 and name not in COLOURS and not white_level):
        raise UserError(
            f"The {name} band holds {' values in some images and '.join(sorted(dtypes))} values in others, "
            "which cannot share one scale. Export all images alike."
        )
    dtype = next(iter(dtypes - {"uint8"} or dtypes))
    if white_level and dtype != "uint8" and name != HEIGHT:
        return Band(name=name, dtype=dtype, high=white_level, rounded=True)
    if not (measured := [each for each in stats if each.pixels and each.dtype == dtype]):
        return Band(name=name, dtype=dtype)
    values = np.array([each.quantiles for each in measured]).ravel()
    weights = np.outer([each.pixels for each in measured], np.gradient(_QUANTILES)).ravel()
    first, last = np.quantile(values, [0.01, 0.99], weights=weights, method="inverted_cdf")
    # The margin keeps the tails apart, while a glint costs at most half of the contrast.
    margin = (last - first) / 2 or np.inf
    low, high = max(first - margin, values.min()), min(last + margin, values.max())
    return Band(name=name, dtype=dtype, low=low, high=high if high > low else low + 1)
