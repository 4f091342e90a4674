"""The reader of videos: their frames, each with the time at which it was taken.

A frame's time is its own timestamp, since the rate may vary, and browsers state none. That also decides how
damage is found. MP4, MOV and AVI count their frames, so the count is compared with what was decoded.
Matroska, MPEG-TS and fragmented MP4 do not, and a gap in their times may be intended, so their structure is
checked instead.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np

from uavseg.errors import UserError
from uavseg.imaging.resampling import resize_pixels

MAX_HIDDEN_SHARE = 0.1
"""An MP4 that was trimmed without re-encoding holds, and counts, some frames that it does not show."""
MAX_SQUEEZE = 4
"""A stated pixel aspect beyond this is taken for a faulty tag."""

# FFmpeg would otherwise follow a playlist, whatever its file is called, to other files and hosts.
_OPTIONS = "format_whitelist;mov,avi,matroska,mpegts|protocol_whitelist;file"
_OPTIONS_VARIABLE = "OPENCV_FFMPEG_CAPTURE_OPTIONS"
_environment_lock = threading.Lock()

_MATROSKA = b"\x1a\x45\xdf\xa3"
_SEGMENT = 0x18538067
_CLUSTER = 0x1F43B675
_SYNC = 0x47
_PADDING_STREAM = 0x1FFF
# Camcorders put a timestamp of 4 bytes before each packet of 188.
_PACKETS = re.compile(rb"(G.{187}){5}|(G.{191}){5}", re.DOTALL)


class Frame(NamedTuple):
    """One picture of a video, upright and with square pixels."""

    number: int
    seconds: float
    rgb: np.ndarray


class Video:
    """An opened video, whose frames can be gone through once."""

    def __init__(self, path: Path, name: str, capture: cv2.VideoCapture) -> None:
        self._path = path
        self._name = name
        self._capture = capture
        self.rate = capture.get(cv2.CAP_PROP_FPS)
        """The mean number of frames a second."""
        self.frame_count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        is_whole = _has_whole_structure(path)
        if is_whole is False:
            raise _unreadable(name, "a part of it is missing")
        self._last_second: float | None = None
        if is_whole:
            times = _packet_times(path)
            self._last_second = max(times, default=0)
            self.frame_count = len(times)
            if times and max(times) > min(times):
                self.rate = (len(times) - 1) / (max(times) - min(times))

    def frames(self, step: int | None = None) -> Iterator[Frame]:
        """Yield every `step`-th frame, or else the first of each second. Missing frames end in an error."""
        decoded = 0
        seconds = 0.0
        previous = 0.0
        next_second = 0
        while self._capture.grab():
            previous = seconds
            seconds = round(self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, 3)
            is_wanted = decoded % step == 0 if step else seconds >= next_second
            if is_wanted:
                found, bgr = self._capture.retrieve()
                if not found:
                    raise _unreadable(self._name, f"frame {decoded} is damaged")
                yield Frame(decoded, seconds, cv2.cvtColor(self._as_shown(bgr), cv2.COLOR_BGR2RGB))
                next_second = int(seconds) + 1
            decoded += 1
        # The last frame is taken to last as long as the one before it.
        if not decoded or self._has_lost(decoded, end=2 * seconds - previous):
            missing = self.frame_count - decoded
            raise _unreadable(self._name, f"{missing} of {self.frame_count} frames are missing")

    def _as_shown(self, pixels: np.ndarray) -> np.ndarray:
        """Anamorphic video is stored squeezed, and states the shape of its pixels."""
        across = self._capture.get(cv2.CAP_PROP_SAR_NUM)
        down = self._capture.get(cv2.CAP_PROP_SAR_DEN)
        if min(across, down) <= 0 or not 1 / MAX_SQUEEZE <= across / down <= MAX_SQUEEZE:
            return pixels
        height, width = pixels.shape[:2]
        if self._capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180:
            return resize_pixels(pixels, width, round(height * across / down))
        return resize_pixels(pixels, round(width * across / down), height)

    def _has_lost(self, decoded: int, end: float) -> bool:
        """Whether a video is damaged that gave so many frames, up to this second."""
        if self._last_second is not None:
            # A recorded stream begins with frames that cannot be decoded, so only its end is judged.
            return end < self._last_second - 1
        missing = self.frame_count - decoded
        if missing <= 1:
            return False
        stored = len(_packet_times(self._path))
        if stored == decoded and end * self.rate >= self.frame_count - 1:
            return False  # At a variable rate, an AVI counts the ticks of a clock.
        if missing > MAX_HIDDEN_SHARE * self.frame_count or any(self._capture.grab() for _ in range(missing)):
            return True
        return stored < self.frame_count


@contextmanager
def open_video(path: Path, name: str) -> Iterator[Video]:
    """Open a video, refusing one that is visibly damaged. `name` is what errors call it."""
    capture = open_capture(path)
    try:
        if not capture.isOpened() or not capture.get(cv2.CAP_PROP_FPS) > 0:
            raise _unreadable(name, "it is damaged, or not an MP4, MOV, AVI, Matroska or MPEG-TS")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        yield Video(path, name, capture)
    finally:
        capture.release()


def open_capture(path: Path, *parameters: int) -> cv2.VideoCapture:
    """Open a file with FFmpeg. OpenCV takes its options from the environment, so they are set briefly."""
    with _environment_lock:
        previous = os.environ.get(_OPTIONS_VARIABLE)
        os.environ[_OPTIONS_VARIABLE] = _OPTIONS
        try:
            return cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, parameters)
        finally:
            del os.environ[_OPTIONS_VARIABLE]
            if previous is not None:
                os.environ[_OPTIONS_VARIABLE] = previous


def _unreadable(name: str, cause: str) -> UserError:
    return UserError(
        f"{name} is not a readable video ({cause}). Replace it, or rescue what it holds with "
        "`ffmpeg -i IN -c copy OUT.mp4`."
    )


def _packet_times(path: Path) -> list[float]:
    """The seconds of all stored frames, none of which is decoded."""
    packets = open_capture(path, cv2.CAP_PROP_FORMAT, -1)
    return [packets.get(cv2.CAP_PROP_POS_MSEC) / 1000 for _ in iter(packets.grab, False)]


def _has_whole_structure(path: Path) -> bool | None:
    """Whether a file is whole. It is None for one that counts its frames."""
    with path.open("rb") as file:
        head = file.read(2048)
        if head.startswith(_MATROSKA):
            return _is_whole_matroska(file, path.stat().st_size)
        if head[4:8] == b"ftyp":
            return _has_whole_fragments(file, path.stat().st_size)
    packets = _PACKETS.search(head)
    if not packets or head.startswith(b"RIFF"):
        return None
    return _is_whole_transport_stream(path, packets.start(), len(packets[1] or packets[2]))


def _is_whole_matroska(file: BinaryIO, end: int) -> bool:
    """Each element has an id and a size, and must begin where the one before it ends."""
    at = 0
    while at < end:
        file.seek(at)
        head = file.read(12).ljust(12, b"\0")
        # The leading zeros of a number's first byte give its length.
        id_bytes = 9 - head[0].bit_length()
        size_bytes = 9 - head[id_bytes].bit_length()
        if id_bytes > 4 or size_bytes > 8:
            return False
        kind = int.from_bytes(head[:id_bytes])
        unknown = 2 ** (7 * size_bytes) - 1  # The size of what was written live.
        size = int.from_bytes(head[id_bytes : id_bytes + size_bytes]) & unknown
        at += id_bytes + size_bytes
        if size == unknown:
            continue
        if at + size > end:
            return False
        if kind == _SEGMENT:
            end = at + size
        elif kind != _CLUSTER:
            at += size
    return True


def _has_whole_fragments(file: BinaryIO, end: int) -> bool | None:
    """An MP4's boxes each have a size and a type, and fill the file. It is None if none is a fragment."""
    at = 0
    is_fragmented = False
    while at + 8 <= end:
        file.seek(at)
        head = file.read(16)
        is_fragmented |= head[4:8] == b"moof"
        size = int.from_bytes(head[:4])
        if size == 1:
            size = int.from_bytes(head[8:])
        if size < 8:
            break
        at += size
    return at == end if is_fragmented else None


def _is_whole_transport_stream(path: Path, start: int, packet_bytes: int) -> bool:
    """Each packet begins with the sync byte, and those of the largest stream are numbered in turn."""
    content = np.memmap(path, np.uint8, "r", start)
    count = len(content) // packet_bytes
    sync, high, low, counter = np.array(content[: count * packet_bytes].reshape(count, -1)[:, :4]).T
    streams = (high & 0x1F).astype(np.uint16) << 8 | low
    largest = np.bincount(streams[streams != _PADDING_STREAM], minlength=1).argmax()
    steps = np.diff(counter[streams == largest]) & 0x0F
    return bool((sync == _SYNC).all() and (steps <= 1).all())
