"""The one segmenter behind evaluation, batch prediction and REST."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from uavseg.classes import ids_by_index, nodata_id
from uavseg.errors import UserError
from uavseg.imaging.bands import input_dtype
from uavseg.imaging.reader import read_photo
from uavseg.imaging.resampling import Reader, resampling_factors, rescaled
from uavseg.imaging.settings import DEFAULT_SETTINGS, ReadSettings
from uavseg.imaging.types import Box, ImageFile, Photo, Reduction, Resolution
from uavseg.inference.blending import blend_tiles
from uavseg.inference.bundle import GRAPH_FILE, Bundle, BundleInfo
from uavseg.inference.engines.array_backend import Array
from uavseg.inference.engines.engine import Engine, FloatEngine, Int8Engine, resolve_device
from uavseg.inference.scale import scale_for, scaled_size, stripe_width
from uavseg.inference.tile_stats import TileStats
from uavseg.inference.tiling import Axis, Tile
from uavseg.inference.tta import SINGLE_VIEW, TTAConfig, run_views
from uavseg.inference.unfamiliar import CELL, Reference, Unfamiliarity
from uavseg.inference.upsampling import Taps, full_size_strips
from uavseg.resources import cpu_budget


@dataclass(frozen=True)
class Segmented:
    """An image's mask, and how far to trust it."""

    ids: np.ndarray
    confidence: float | None
    """The mean probability of the chosen classes, over a sample of the valid pixels."""
    unfamiliarity: Unfamiliarity | None
    """None if the bundle has no reference, or the image is nearly all no-data."""


@dataclass(eq=False)
class Segmenter:
    """Runs overlapping tiles, and blends their logits before the argmax so that no seam shows."""

    info: BundleInfo
    engine: Engine
    views: TTAConfig = SINGLE_VIEW
    reference: Reference | None = None

    @classmethod
    def open(cls, folder: Path, device: str = "auto", views: TTAConfig = SINGLE_VIEW) -> Self:
        """Load the bundle in `folder` on a device: `auto`, `cpu` or `cuda`."""
        cv2.setNumThreads(cpu_budget())
        bundle = Bundle.open(folder)
        return cls(bundle.info, open_engine(bundle, device), views, bundle.reference)

    def read(
        self,
        file: ImageFile | Mapping[str, ImageFile],
        name: str,
        settings: ReadSettings = DEFAULT_SETTINGS,
        resample: bool = True,
    ) -> Photo:
        """Read a whole image with the bands and scaling of this model, and on its GPU if it has one.

        A JPEG is decoded no larger than the network needs it. Without `resample`, that does not depend on
        its ground resolution.
        """

        def scale_at(resolution: Resolution) -> float:
            wanted = self.info.metres_per_pixel if resample else None
            return max(self.info.tiling.scale) * max(resampling_factors(resolution, wanted))

        gpu_decoder = self.engine.decode_jpeg if self.engine.arrays.device != "cpu" else None
        return read_photo(file, name, settings, self.info.bands, gpu_decoder, scale_at)

    def mask(self, photo: Photo, confidence: np.ndarray | None = None) -> np.ndarray:
        """Return class ids, with the no-data value where the photo has none.

        `confidence`, a uint8 array of the photo's size, gets the probability of each pixel's class.
        """
        return self.ids(self._whole(photo, confidence), photo.valid, confidence)

    def segment(self, photo: Photo, confidence: np.ndarray | None = None) -> Segmented:
        """Return what `mask` does, and from the same pass the photo's mean confidence and unfamiliarity."""
        stats = TileStats(self.reference)
        ids = self.ids(self._whole(photo, confidence, stats), photo.valid, confidence)
        return Segmented(ids, stats.confidence, stats.unfamiliarity)

    def class_indices(
        self,
        pixels: np.ndarray,
        confidence: np.ndarray | None = None,
        metres_per_pixel: float | None = None,
        pixel_aspect: float = 1,
    ) -> np.ndarray:
        """Return each pixel's index in the model's classes."""
        return self._whole(Photo(pixels, None, metres_per_pixel, pixel_aspect=pixel_aspect), confidence)

    def ids(self, indices: np.ndarray, valid: np.ndarray | None, confidence: np.ndarray | None) -> np.ndarray:
        """Turn class indices into a mask's values, in place. Under no-data, `confidence` becomes 0."""
        if any(label.id != index for index, label in enumerate(self.info.classes)):
            cv2.LUT(indices, ids_by_index(self.info.classes), indices)
        if valid is not None:
            indices[~valid] = nodata_id(self.info.classes)
            if confidence is not None:
                confidence[~valid] = 0
        return indices

    def warm_up(self) -> None:
        """Run one batch of full tiles, so that the first caller does not pay for allocations."""
        side, bands = self.info.tiling.size, self.info.bands
        tile = np.zeros((side, side, len(bands)), input_dtype(bands))
        logits = self.engine.arrays.fetch(self.engine([tile] * self.engine.batch_size)[0])
        if len(logits) != len(self.info.classes) or not np.isfinite(logits).all():
            raise UserError("The model does not give a finite logit for each class. Train it again.")

    def scale(self, resolution: Resolution) -> tuple[float, float]:
        """Return the factors by which an image's width and height are resized for the network."""
        return scale_for(self.info, resolution)

    def axes(self, size: tuple[int, int], resolution: Resolution) -> tuple[Axis, Axis]:
        """Return the tiles across and down an image of this width and height."""
        width, height = scaled_size(size, self.scale(resolution))
        return Axis.cover(width, self.info.tiling), Axis.cover(height, self.info.tiling)

    def strips(
        self,
        read: Reader,
        size: tuple[int, int],
        box: Box,
        resolution: Resolution,
        with_confidence: bool,
        stats: TileStats | None = None,
        reduction: int = 1,
    ) -> Generator[np.ndarray, None, None]:
        """Yield class indices of `box` in an image of `size`, from the top down, as planes x rows x columns.

        The second plane is the confidence. Tiles are laid over the whole image and added up in a fixed order,
        so a pixel's class does not depend on the box. Memory grows with the box's width alone. Each tile
        that runs is added to `stats`. `read` gives the image reduced by `reduction`, which divides `size`.
        """
        tiling, scaled = self.info.tiling, scaled_size(size, self.scale(resolution))
        across, down = self.axes(size, resolution)
        columns, rows = (
            Taps.of(box[i], box[i + 2], tiling.stride * size[i] / scaled[i], axis.length // tiling.stride)
            for i, axis in enumerate((across, down))
        )
        arrays, views, cells = self.engine.arrays, len(self.views.each), (columns.cells, rows.cells)
        forward = partial(self._forward, stats)
        read_scaled = rescaled(read, (size[0] // reduction, size[1] // reduction), scaled)
        slabs = blend_tiles(arrays, forward, self.info, read_scaled, scaled, (across, down), cells)

        def confidence(logits: Array) -> Array:
            return arrays.best_probability(logits / views if views > 1 else logits)

        with closing(slabs):
            yield from full_size_strips(arrays, slabs, columns, rows, confidence if with_confidence else None)

    def _forward(self, stats: TileStats | None, tiles: Iterable[Tile]) -> Iterator[Array]:
        """Yield each tile's logits, summed over its views. Tiles are taken a batch at a time."""
        tiles, arrays, stride = iter(tiles), self.engine.arrays, self.info.tiling.stride
        middles = slice(CELL // 2 // stride, None, CELL // stride)
        while batch := list(islice(tiles, self.engine.batch_size)):
            logits, features = run_views(self.engine, self.views, stride, [tile.pixels for tile in batch])
            if stats:
                sampled = arrays.fetch(arrays.library.stack([each[:, middles, middles] for each in logits]))
                for index, tile in enumerate(batch):
                    stats.add(
                        tile,
                        sampled[index] / len(self.views.each),
                        None if features is None else features[index],
                    )
            yield from logits

    def _whole(
        self, photo: Photo, confidence: np.ndarray | None, stats: TileStats | None = None
    ) -> np.ndarray:
        height, width = photo.shape
        reduction = photo.reduction or Reduction(1, (0, 0, width, height), lambda: photo)
        size = reduction.factor * photo.pixels.shape[1], reduction.factor * photo.pixels.shape[0]
        indices = np.empty((height, width), np.uint8)
        planes = [indices] if confidence is None else [indices, confidence]
        stripe = stripe_width(self.info, photo.resolution)
        for left in range(0, width, stripe):
            box = reduction.box[0] + left, reduction.box[1], min(stripe, width - left), height
            top = 0
            for strip in self.strips(
                photo.window, size, box, photo.resolution, len(planes) > 1, stats, reduction.factor
            ):
                for plane, part in zip(planes, strip, strict=True):
                    plane[top : top + len(part), left : left + stripe] = part
                top += strip.shape[1]
        return indices


def open_engine(bundle: Bundle, device: str) -> Engine:
    """Load a bundle into the fastest engine for the device."""
    if resolve_device(device) == "cuda":
        from uavseg.inference.engines.gpu import TorchEngine

        return TorchEngine(bundle, "cuda")
    graph, int8 = bundle.checked_file(GRAPH_FILE), bundle.info.int8
    return Int8Engine(graph) if int8 and int8.passed else FloatEngine(graph)


def require_runnable(bundle: Bundle) -> None:
    """Load and run the bundle from its files alone, as a CPU predictor does."""
    try:
        Segmenter.open(bundle.folder, "cpu").warm_up()
    except UserError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise UserError(f"The model in {bundle.folder} does not run ({error}). Export it again.") from error
