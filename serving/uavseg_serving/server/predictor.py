"""The KServe model: it admits requests, and segments their images off the event loop."""

import asyncio
import difflib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import kserve
import numpy as np
from kserve.errors import ModelNotFound

from uavseg.errors import UserError, unknown_name_error
from uavseg.imaging.bands import band_names, source_dtype
from uavseg.imaging.decode import MAX_PIXELS, TooLargeError, require_within_limit
from uavseg.imaging.layers.files import open_layer
from uavseg.imaging.model_input import photo_from_array
from uavseg.imaging.reader import open_imagery
from uavseg.imaging.types import Photo, Resolution
from uavseg.inference.bundle import BundleInfo
from uavseg.inference.scale import scale_for, stripe_width
from uavseg.inference.segmenter import Segmented, Segmenter
from uavseg.inference.tiling import Axis, round_up
from uavseg.inference.unfamiliar import Unfamiliarity
from uavseg.prediction.settings import InputSettings
from uavseg.settings import validate
from uavseg_serving.server.admission import Admission, Reservation
from uavseg_serving.server.batching import QueuedEngine, TileQueue
from uavseg_serving.server.limits import BATCH_CALL, DEFAULT_MAX_REQUESTS, MAX_IMAGES, MAX_SIDE
from uavseg_serving.server.metrics import Metrics
from uavseg_serving.server.outputs import IMAGE_NAME, OUTPUTS, Image, Segmentation

T = TypeVar("T")

PLATFORM = "uavseg"

Observer = Callable[[Image, Photo, Segmented], None]
"""Is shown each segmented image in its request's thread, so it must return at once and never raise."""


class _Answer(NamedTuple):
    outputs: dict[str, Any]
    judged: Unfamiliarity | None
    has_unmarked_border: bool


class SegmentFunction:
    """Segments the images of one request, and keeps the verdict on them for the response."""

    def __init__(self, segment: Callable[..., list[_Answer]]) -> None:
        self._segment = segment
        self.verdict: dict[str, bool | float] = {}
        """`unfamiliar` and `unfamiliarity` of the least familiar image, if any was judged, and `border`
        if an image's border was taken for no-data."""

    def __call__(
        self, images: Sequence[Image], outputs: Sequence[str], parameters: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """Return the named outputs for each image."""
        answers = self._segment(images, outputs, parameters)
        if judged := [answer.judged for answer in answers if answer.judged]:
            worst = max(judged, key=lambda each: each.score)
            self.verdict = {"unfamiliar": worst.unfamiliar, "unfamiliarity": worst.score}
        if any(answer.has_unmarked_border for answer in answers):
            self.verdict["border"] = True
        return [answer.outputs for answer in answers]


def _read_settings(parameters: Mapping[str, Any], info: BundleInfo) -> InputSettings:
    """Gateways and clients add parameters of their own, so only those that look mistyped are refused."""
    known = InputSettings.model_fields
    for key in parameters.keys() - known.keys():
        if difflib.get_close_matches(key[:40].lower(), known, cutoff=0.8):
            raise unknown_name_error("parameter", key[:40], known)
    settings = validate(InputSettings, {key: value for key, value in parameters.items() if key in known})
    settings.check_model(info)
    return settings


def _inspect(image: Image, info: BundleInfo, settings: InputSettings) -> tuple[int, int, Resolution]:
    """Return an image's width, height and the resolution to segment it at, without decoding it."""
    if isinstance(image, np.ndarray):
        if image.dtype.kind == "f" and source_dtype(info.bands) == np.uint8 and not settings.white_level:
            raise UserError("The model learnt on 8-bit values. Send them as UINT8, without normalising them.")
        return image.shape[1], image.shape[0], Resolution(settings.resolution(info, IMAGE_NAME))
    # Naming the bands reads a sample of the pixels, so the size is checked before that.
    with open_layer(image, IMAGE_NAME) as layer:
        require_within_limit(layer.size[0], layer.size[1], IMAGE_NAME)
    with open_imagery(image, IMAGE_NAME, settings, band_names(info.bands)) as opened:
        settings.check_image(opened)
        opened.require_within_limit()
        settings.check_grid(info, IMAGE_NAME, opened.grid)
        metres = settings.resolution(info, IMAGE_NAME, opened.metres_per_pixel)
        return opened.width, opened.height, Resolution(metres, opened.pixel_aspect)


def _logit_bytes(info: BundleInfo, width: float, height: float) -> int:
    """Estimate the memory that blending takes for an image of this size in the network's pixels."""
    across, down = (Axis.cover(round(side), info.tiling) for side in (width, height))
    columns = min(across.length, stripe_width(info, Resolution()) * info.tiling.scale[0] + 2 * across.tile)
    # A row of tiles is held up to three times while it is added to the one above, and a tile twice.
    return round(4 * len(info.classes) * down.tile * (3 * columns + 2 * across.tile) / info.tiling.stride**2)


class Predictor(kserve.Model):
    """A warmed-up model. `version` is the registry's, and defaults to the start of the bundle's digest."""

    def __init__(
        self,
        name: str,
        segmenter: Segmenter,
        version: int | None = None,
        max_requests: int = DEFAULT_MAX_REQUESTS,
    ) -> None:
        super().__init__(name)
        self.info, self._segmenter, self.digest = segmenter.info, segmenter, segmenter.info.digest
        self.observers: list[Observer] = []
        self.version = str(version or self.digest[:12])
        self.admission = Admission(max_requests)
        self.metrics = Metrics(name, self.version, self.info, segmenter.engine.name)
        self.metrics.in_progress.set_function(lambda: self.admission.used["requests"])
        self.metrics.max_requests.set(max_requests)
        self._tiles = TileQueue(segmenter.engine, self.metrics)
        # A thread for every admitted request, so that none waits for another's decoding.
        self._workers = ThreadPoolExecutor(max_requests)
        segmenter.warm_up()
        self.ready = True

    def check_identity(self, model_name: str, model_version: str = "") -> None:
        """Raise ModelNotFound unless a request names this model, and this version if any."""
        if model_name != self.name or model_version not in ("", self.version):
            raise ModelNotFound(f"{model_name} {model_version}".strip()[:200])

    def get_input_types(self) -> list[dict[str, Any]]:
        return [{"name": "image", "datatype": "BYTES", "shape": [-1]}]

    def get_output_types(self) -> list[dict[str, Any]]:
        return [{"name": name, "datatype": "BYTES", "shape": [-1]} for name in OUTPUTS]

    async def predict(self, payload: Any, headers: Any = None, response_headers: Any = None) -> Any:
        """Return the PNG mask of an image file. This is KServe's own way to call a model."""
        with self.admission.admit() as reservation:
            (result,) = await self.run(reservation, lambda segment: segment([payload], ["mask"], {}))
        return result["mask"].content

    async def run(self, reservation: Reservation, respond: Callable[[SegmentFunction], T]) -> T:
        """Call `respond`, which parses, segments and serialises, in a thread."""
        loop = asyncio.get_running_loop()
        segment = SegmentFunction(partial(self._segment, reservation))
        work = loop.run_in_executor(self._workers, respond, segment)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            # The reservation stands for the thread's memory, so it is kept until the thread has stopped.
            reservation.cancelled.set()
            await asyncio.gather(work, return_exceptions=True)
            raise

    def _segment(
        self,
        reservation: Reservation,
        images: Sequence[Image],
        outputs: Sequence[str],
        parameters: Mapping[str, Any],
    ) -> list[_Answer]:
        if not images:
            raise UserError("The request holds no image. Send at least one.")
        if len(images) > MAX_IMAGES:
            raise TooLargeError(
                f"The request holds more than {MAX_IMAGES} images. Send them in several requests."
            )
        settings = _read_settings(parameters, self.info)
        try:
            headers = [_inspect(image, self.info, settings) for image in images]
            self._reserve(reservation, headers)
        except TooLargeError as error:
            raise TooLargeError(f"{error} {BATCH_CALL}") from error
        segmenter = replace(self._segmenter, engine=QueuedEngine(self._tiles, reservation.cancelled))
        return [
            self._segment_image(segmenter, image, outputs, settings, resolution)
            for image, (_, _, resolution) in zip(images, headers, strict=True)
        ]

    def _reserve(self, reservation: Reservation, headers: Sequence[tuple[int, int, Resolution]]) -> None:
        """Each image counts as it is sent, or as the network sees it if that is larger."""
        sent = np.array([(width, height) for width, height, _ in headers])
        seen = sent * [scale_for(self.info, resolution) for _, _, resolution in headers]
        sizes = np.maximum(sent, seen)
        if sizes.prod(axis=1).sum() > MAX_PIXELS or sizes.max() > MAX_SIDE:
            raise TooLargeError(
                f"A request may hold {MAX_PIXELS:,} pixels, and {MAX_SIDE:,} along one side, also once "
                "enlarged to the model's resolution. Use `uavseg predict` or the `batch` pipeline for more."
            )
        # The limit is for pixels of three bytes, and more or deeper bands weigh more.
        weight = max(1, len(self.info.bands) * source_dtype(self.info.bands).itemsize / 3)
        self.admission.reserve(
            reservation, "pixels", round(weight * sum(round_up(w) * round_up(h) for w, h in sizes))
        )
        self.admission.reserve(reservation, "logits", max(_logit_bytes(self.info, *size) for size in seen))

    def _segment_image(
        self,
        segmenter: Segmenter,
        image: Image,
        outputs: Sequence[str],
        settings: InputSettings,
        resolution: Resolution,
    ) -> _Answer:
        with self.metrics.stage("decode"):
            if isinstance(image, bytes):
                photo = segmenter.read(image, IMAGE_NAME, settings, settings.resample)
            else:
                photo = photo_from_array(
                    image, self.info.bands, settings.bands, IMAGE_NAME, settings.white_level
                )
        with self.metrics.stage("infer"):
            probability = np.empty(photo.shape, np.uint8) if "confidence" in outputs else None
            photo = replace(photo, metres_per_pixel=resolution.metres_per_pixel)
            segmented = segmenter.segment(photo, probability)
        for observe in self.observers:
            observe(image, photo, segmented)
        with self.metrics.stage("encode"):
            judged = segmented.unfamiliarity
            result = Segmentation(image, photo, segmented.ids, probability, self.info.classes, judged)
            self.metrics.count_image(segmented, result.class_pixels)
            encoded = {name: OUTPUTS[name](result) for name in outputs}
            return _Answer(encoded, judged, photo.has_unmarked_border)
