"""An overlay video and a table of class shares, from every Nth frame."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from uavseg.errors import UserError, write_error
from uavseg.imaging.types import Photo
from uavseg.inference.threads import read_ahead, write_behind
from uavseg.prediction.context import PredictContext
from uavseg.prediction.parts import read_part, write_part
from uavseg.prediction.plan import PredictJob
from uavseg.prediction.tables import shares, write_table
from uavseg.progress import Progress
from uavseg.storage.mirror import local_path

LEAST_SHARE_DECODED = 0.9
"""Of the frames that a file announces. For some formats that number is an estimate."""
SLOWEST_PLAYBACK = 1.0
"""Frames a second. Players stall on less, so a larger step plays as a time-lapse."""

# FFmpeg would otherwise follow a playlist, whatever its file is called, to other files and hosts.
os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = (
    "format_whitelist;mov,avi,matroska,mpegts|protocol_whitelist;file"
)

Frame = tuple[int, float, np.ndarray]
"""Its number, its time in seconds, and its RGB pixels."""


def _unreadable(job: PredictJob, cause: str) -> UserError:
    return UserError(
        f"{job.source.location} is not a readable video ({cause}). Replace it, or rescue what it holds with "
        "`ffmpeg -i IN -c copy OUT.mp4`."
    )


@contextmanager
def open_video(job: PredictJob) -> Iterator[cv2.VideoCapture]:
    capture = cv2.VideoCapture(str(local_path(job.source.location)), cv2.CAP_FFMPEG)
    try:
        if not capture.isOpened() or not capture.get(cv2.CAP_PROP_FPS) > 0:
            raise _unreadable(job, "it is damaged, or no MP4, MOV, AVI, Matroska or MPEG-TS")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        yield capture
    finally:
        capture.release()


def _frames(job: PredictJob, capture: cv2.VideoCapture, step: int) -> Generator[Frame, None, None]:
    announced, decoded = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0

    def read(number: int) -> Frame | None:
        nonlocal decoded
        while decoded <= number:
            if not capture.grab():
                return None
            decoded += 1
        found, bgr = capture.retrieve()
        if not found:
            raise _unreadable(job, f"frame {number} is damaged")
        return number, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)

    with closing(read_ahead(read, count(0, step))) as readings:
        while frame := next(readings).result():
            yield frame
    if not decoded or decoded < LEAST_SHARE_DECODED * announced - 1:
        raise _unreadable(job, f"it ends after {decoded} of {announced} frames")


def _write_overlay(path: Path, work: PredictContext, job: PredictJob, parts: Path) -> list[list[float]]:
    """Returns the table's rows. The masks of an interrupted run are in `parts`."""
    resolution, writer = work.resolution(job), cv2.VideoWriter()
    rows: list[list[float]] = []

    def add(frame: Frame, ids: np.ndarray, part: Path) -> None:
        number, seconds, rgb = frame
        if not part.exists():
            write_part(part, ids)
        size = ids.shape[1], ids.shape[0]
        if not rows and not writer.open(
            str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), pace, size
        ):
            raise UserError(
                f"An MP4 cannot hold the {size[0]} x {size[1]} frames of {job.source.location}. Scale it."
            )
        writer.write(cv2.cvtColor(work.tinted(rgb, ids), cv2.COLOR_RGB2BGR))
        rows.append([number, round(seconds, 3), *shares(work.class_pixels(ids).tolist())])

    with open_video(job) as capture:
        rate = capture.get(cv2.CAP_PROP_FPS)
        step = work.settings.frame_step or max(1, round(rate))
        pace, total = (
            max(SLOWEST_PLAYBACK, round(rate / step, 2)),
            -int(-capture.get(cv2.CAP_PROP_FRAME_COUNT) // step),
        )
        try:
            with (
                Progress(job.source.name, max(1, total)) as progress,
                closing(_frames(job, capture, step)) as frames,
                write_behind() as later,
            ):
                for frame in frames:
                    part = parts / f"{frame[0]}.png"
                    ids = (
                        read_part(part)
                        if part.exists()
                        else work.segmenter.mask(Photo(frame[2], None, resolution))
                    )
                    later(add, frame, ids, part)
                    progress.advance()
        finally:
            writer.release()
    # The writer reports no errors, so a full disk shows only in what it left.
    written = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
    if written.get(cv2.CAP_PROP_FRAME_COUNT) != len(rows):
        raise write_error(path)
    return rows


def predict_video(work: PredictContext, job: PredictJob) -> None:
    key = work.key(job, work.settings.frame_step)
    if work.outbox.recall(key):
        return
    parts = work.outbox.parts(job.files["video"], work.key(job))
    if done := len(list(parts.glob("[!.]*"))):
        work.note(f"Resuming {job.source.name}: {done} frames are done.")
    with work.outbox.staged(job.files["video"]) as video, work.outbox.staged(job.files["frames"]) as table:
        header = ["frame", "seconds", *(f"share_{label.name}" for label in work.classes)]
        write_table(table, header, _write_overlay(video, work, job, parts))
    work.outbox.remember(key, job.files.values())
    work.outbox.drop_parts(job.files["video"])
