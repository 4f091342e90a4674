"""Keeping the frames most worth labelling, in a thread for which no request waits."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from uavseg.errors import UserError
from uavseg.imaging.overlay import count_class_pixels
from uavseg.imaging.types import Photo
from uavseg.inference.segmenter import Segmented
from uavseg.labelling.drafts import Draft, describe_picture, require_rgb
from uavseg.labelling.selection import Frame, frame_features, worth
from uavseg.labelling.store import CaptureStore, Entry
from uavseg.retry import UnavailableError, no_retry
from uavseg.storage.paths import Location, StoragePath, storage_path
from uavseg_serving.server.limits import (
    CAPTURE_CORE_SHARE,
    CAPTURE_WAITING_BYTES,
    CAPTURE_WAITING_FRAMES,
    MAX_CAPTURE_FRAMES,
    MAX_CAPTURED_BYTES,
)
from uavseg_serving.server.outputs import Image
from uavseg_serving.server.predictor import Predictor

logger = logging.getLogger(__name__)

RETRY_SECONDS = 5.0
LISTING_SECONDS = 30.0
"""How old a listing of the store may be and still turn a frame away."""
DRAIN_SECONDS = 5.0


@dataclass(frozen=True, eq=False)
class _Waiting:
    """A segmented image that the thread has yet to look at."""

    file: bytes | None
    photo: Photo
    result: Segmented
    time: datetime

    @property
    def uncertainty(self) -> float:
        return 1 - (self.result.confidence or 0)

    @property
    def unfamiliarity(self) -> float | None:
        return self.result.unfamiliarity.score if self.result.unfamiliarity else None

    @property
    def size(self) -> int:
        return len(self.file or b"") + self.photo.pixels.nbytes + 2 * self.result.ids.nbytes


def _require_writable(location: StoragePath) -> None:
    """Refuse a place that this process may not list or write to. An outage must not keep it from serving."""
    probe = location / ".probe"
    try:
        with no_retry():
            location.list_files()
            probe.write_bytes(b"")
            # Capture itself needs no right to delete.
            with suppress(UserError):
                probe.unlink()
    except UnavailableError as error:
        logger.warning(f"Cannot capture frames yet: {error}")
    except (UserError, OSError) as error:
        raise UserError(
            f"Cannot capture frames in {location}. Give a place that is writable. {error}"
        ) from error


class Capture:
    """Stores a bounded, varied sample of what a predictor segments. It works inside a `with` block."""

    def __init__(self, predictor: Predictor, location: Location, frames: int) -> None:
        require_rgb(predictor.info)
        if not 1 <= frames <= MAX_CAPTURE_FRAMES:
            raise UserError(f"Capture keeps from 1 to {MAX_CAPTURE_FRAMES:,} frames, not {frames:,}.")
        self._predictor, self._store, self._slots = predictor, CaptureStore(storage_path(location)), frames
        _require_writable(self._store.location)
        self._waiting: list[_Waiting] = []
        """The frame most worth labelling comes last."""
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._listed_at, self._last_error = float("-inf"), ""
        self._thread = threading.Thread(target=self._work, name="capture", daemon=True)

    def __enter__(self) -> None:
        self._predictor.observers.append(self._offer)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._predictor.observers.remove(self._offer)
        with self._changed:
            self._closing.set()
            self._changed.notify()
        self._thread.join(DRAIN_SECONDS)

    def _offer(self, image: Image, photo: Photo, result: Segmented) -> None:
        """This is all that a request's thread does."""
        if result.confidence is not None:
            self._enqueue(
                _Waiting(image if isinstance(image, bytes) else None, photo, result, datetime.now(UTC))
            )

    def _enqueue(self, frame: _Waiting) -> None:
        if frame.size > CAPTURE_WAITING_BYTES:
            self._count("dropped")
            return
        with self._changed:
            waiting = self._waiting
            waiting.append(frame)
            waiting.sort(key=lambda each: worth(each.uncertainty, each.unfamiliarity))
            while (
                len(waiting) > CAPTURE_WAITING_FRAMES or sum(w.size for w in waiting) > CAPTURE_WAITING_BYTES
            ):
                del waiting[0]
                self._count("dropped")
            self._changed.notify()

    def _next(self) -> _Waiting | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
            return self._waiting.pop() if self._waiting else None

    def _work(self) -> None:
        with no_retry():
            while waiting := self._next():
                began, pause = time.thread_time(), 0.0
                try:
                    self._count(self._consider(waiting))
                except Exception as error:
                    self._report(error)
                    pause = RETRY_SECONDS
                    if isinstance(error, UnavailableError) and not self._closing.is_set():
                        self._enqueue(waiting)
                del waiting
                if self._predictor.admission.used["requests"]:
                    pause += (time.thread_time() - began) * (1 / CAPTURE_CORE_SHARE - 1)
                self._closing.wait(pause)

    def _consider(self, waiting: _Waiting) -> str:
        """Store the frame if it earns a slot, and return the outcome."""
        overview = describe_picture(waiting.photo.preview)
        if overview is None:
            return "declined"
        entry = Entry.of(self._describe(waiting), overview)
        store = self._store
        if time.monotonic() - self._listed_at < LISTING_SECONDS and not store.slot_for(entry, self._slots):
            return "declined"
        store.refresh()  # Other replicas write there too.
        self._listed_at = time.monotonic()
        if not (slot := store.slot_for(entry, self._slots)):
            return "declined"
        draft = Draft.of(entry.frame, self._predictor.info, waiting.file, waiting.photo, waiting.result.ids)
        if len(draft.picture) > MAX_CAPTURED_BYTES:
            return "dropped"
        store.write(slot, entry, draft)
        self._last_error = ""
        return "stored"

    def _describe(self, waiting: _Waiting) -> Frame:
        predictor, result = self._predictor, waiting.result
        features = result.unfamiliarity.features if result.unfamiliarity else None
        return Frame(
            # As one word, the names tell ingest which frames followed each other, and nothing more.
            name=f"{waiting.time:%Y%m%dT%H%M%S%f}",
            model_digest=predictor.digest,
            model_version=predictor.version,
            uncertainty=waiting.uncertainty,
            unfamiliarity=waiting.unfamiliarity,
            features=frame_features(
                features, count_class_pixels(result.ids, predictor.info.classes).tolist()
            ),
            captured_at=waiting.time.timestamp(),
        )

    def _count(self, outcome: str) -> None:
        self._predictor.metrics.count_capture(outcome)

    def _report(self, error: Exception) -> None:
        self._count("failed")
        if str(error) != self._last_error:
            is_expected = isinstance(error, UserError | OSError)
            logger.warning(f"Cannot capture a frame: {error}", exc_info=not is_expected)
        self._last_error = str(error)
