"""An overlay video and a table of class shares, from every Nth frame."""

import json
import os
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from uavseg.errors import UserError, write_error
from uavseg.imaging.bands import COLOURS
from uavseg.imaging.model_input import photo_from_array
from uavseg.imaging.overlay import count_class_pixels, overlay_mask
from uavseg.inference.unfamiliar import unfamiliar_share
from uavseg.prediction.context import PredictContext
from uavseg.prediction.output_dir import read_part, write_part
from uavseg.prediction.plan import PredictJob
from uavseg.prediction.tables import UNFAMILIAR_COLUMNS, shares, unfamiliar_cells
from uavseg.progress import Progress
from uavseg.reports.tables import write_table
from uavseg.storage.atomic import write_text
from uavseg.storage.mirror import local_path
from uavseg.threads import read_ahead, write_behind

_COUNT_THEIR_FRAMES = (".avi", ".mp4", ".mov", ".m4v")
"""The other formats state only a duration, which their sound may outlast by a little."""
MAX_HIDDEN_SHARE = 0.1
MIN_PLAYBACK_FPS = 1.0
"""Players stall on fewer frames a second, so a larger step plays as a time-lapse."""

# FFmpeg would otherwise follow a playlist, whatever its file is called, to other files and hosts.
_OPTIONS = "format_whitelist;mov,avi,matroska,mpegts|protocol_whitelist;file"
_OPTIONS_VARIABLE = "OPENCV_FFMPEG_CAPTURE_OPTIONS"
_environment_lock = threading.Lock()

Frame = tuple[int, float, np.ndarray]
"""A frame's number, its time in seconds, and its RGB pixels."""


def _unreadable(job: PredictJob, cause: str) -> UserError:
    return UserError(
        f"{job.source.location} is not a readable video ({cause}). Replace it, or rescue what it holds with "
        "`ffmpeg -i IN -c copy OUT.mp4`."
    )


def _open_capture(path: Path, *parameters: int) -> cv2.VideoCapture:
    """OpenCV takes FFmpeg's options only from the environment, so they are set for just this call."""
    with _environment_lock:
        previous, os.environ[_OPTIONS_VARIABLE] = os.environ.get(_OPTIONS_VARIABLE), _OPTIONS
        try:
            return cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, parameters)
        finally:
            del os.environ[_OPTIONS_VARIABLE]
            if previous is not None:
                os.environ[_OPTIONS_VARIABLE] = previous


@contextmanager
def _open_video(job: PredictJob, path: Path) -> Iterator[cv2.VideoCapture]:
    capture = _open_capture(path)
    try:
        if not capture.isOpened() or not capture.get(cv2.CAP_PROP_FPS) > 0:
            raise _unreadable(job, "it is damaged, or not an MP4, MOV, AVI, Matroska or MPEG-TS")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        yield capture
    finally:
        capture.release()


def _frames(
    job: PredictJob, path: Path, capture: cv2.VideoCapture, step: int
) -> Generator[Frame, None, None]:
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
    if not decoded or _has_lost_frames(path, capture, announced, announced - decoded):
        raise _unreadable(job, f"{announced - decoded} of {announced} frames are missing")


def _has_lost_frames(path: Path, capture: cv2.VideoCapture, announced: int, missing: int) -> bool:
    """Return whether a video that ended so many frames early is damaged."""
    if path.suffix.lower() not in _COUNT_THEIR_FRAMES:
        return missing > 1 + min(capture.get(cv2.CAP_PROP_FPS), 0.03 * announced)
    if missing <= 1:
        return False
    # An MP4 that was trimmed without re-encoding holds, and counts, some frames that it does not show.
    if missing > MAX_HIDDEN_SHARE * announced or any(capture.grab() for _ in range(missing)):
        return True
    packets = _open_capture(path, cv2.CAP_PROP_FORMAT, -1)
    return sum(1 for _ in iter(packets.grab, False)) < announced


def _write_overlay(path: Path, context: PredictContext, job: PredictJob, parts: Path) -> list[list[Any]]:
    """Write the overlay video and return the table's rows. `parts` holds the frames of an interrupted run."""
    resolution, writer = context.resolution(job), cv2.VideoWriter()
    video, rows = local_path(job.source.location), list[list[Any]]()

    def segment(rgb: np.ndarray, part: Path) -> np.ndarray:
        # A converted camera records other bands in the three channels.
        names = context.settings.bands if len(context.settings.bands) == len(COLOURS) else COLOURS
        photo = photo_from_array(rgb, context.segmenter.info.bands, names, job.source.location)
        result = context.segmenter.segment(replace(photo, metres_per_pixel=resolution))
        if result.unfamiliarity:
            write_text(part.with_suffix(".json"), json.dumps(result.unfamiliarity.score))
        return result.ids

    def add(frame: Frame, ids: np.ndarray, part: Path) -> None:
        number, seconds, rgb = frame
        if not part.exists():
            write_part(part, ids)
        size = ids.shape[1], ids.shape[0]
        if not rows and not writer.open(
            str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), playback_fps, size
        ):
            raise UserError(
                f"An MP4 cannot hold the {size[0]} x {size[1]} frames of {job.source.location}. Scale it."
            )
        writer.write(cv2.cvtColor(overlay_mask(rgb, ids, context.classes), cv2.COLOR_RGB2BGR))
        score = json.loads(stored.read_bytes()) if (stored := part.with_suffix(".json")).exists() else None
        pixels = count_class_pixels(ids, context.classes).tolist()
        rows.append([number, round(seconds, 3), *shares(pixels), *unfamiliar_cells(score)])

    with _open_video(job, video) as capture:
        rate = capture.get(cv2.CAP_PROP_FPS)
        step = context.settings.frame_step or max(1, round(rate))
        playback_fps, total = (
            max(MIN_PLAYBACK_FPS, round(rate / step, 2)),
            -int(-capture.get(cv2.CAP_PROP_FRAME_COUNT) // step),
        )
        try:
            with (
                Progress(job.source.name, max(1, total)) as progress,
                closing(_frames(job, video, capture, step)) as frames,
                write_behind() as submit,
            ):
                for frame in frames:
                    part = parts / f"{frame[0]}.png"
                    ids = read_part(part) if part.exists() else segment(frame[2], part)
                    submit(add, frame, ids, part)
                    progress.advance()
        finally:
            writer.release()
    # The writer reports no errors, so a full disk shows only in what it left.
    if _open_capture(path).get(cv2.CAP_PROP_FRAME_COUNT) != len(rows):
        raise write_error(path)
    return rows


def predict_video(context: PredictContext, job: PredictJob) -> None:
    """Write a video's overlay and table, unless they are there."""
    key = context.cache_key(job, context.settings.frame_step)
    if not (result := context.output.lookup(key)):
        context.output.record(key, job.outputs.values(), result := {"share": _write_outputs(context, job)})
        context.output.drop_parts(job.outputs["video"])
    if context.segmenter.reference and result["share"] is not None:
        context.verdicts[job.source.location] = result["share"] > 0.5, result["share"]


def _write_outputs(context: PredictContext, job: PredictJob) -> float | None:
    """Return the unfamiliar share of the frames."""
    parts = context.output.parts_folder(job.outputs["video"], context.cache_key(job))
    if done := len(list(parts.glob("[!.]*.png"))):
        context.note(f"Resuming {job.source.name}: {done} frames are done.")
    with (
        context.output.writing(job.outputs["video"]) as video,
        context.output.writing(job.outputs["frames"]) as table,
    ):
        header = ["frame", "seconds", *(f"share_{label.name}" for label in context.classes)]
        write_table(table, [*header, *UNFAMILIAR_COLUMNS], rows := _write_overlay(video, context, job, parts))
    return unfamiliar_share([score for *_, score in rows if score is not None])
