"""An overlay video and a table of class shares, from one frame a second or every Nth frame."""

import json
import math
from contextlib import closing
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
from uavseg.imaging.video import Frame, open_capture, open_video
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

MIN_PLAYBACK_FPS = 1.0
"""Players stall on fewer frames a second, so a larger step plays as a time-lapse."""


def _write_overlay(path: Path, context: PredictContext, job: PredictJob, parts: Path) -> list[list[Any]]:
    """Write the overlay video and return the table's rows. `parts` holds the frames of an interrupted run."""
    resolution, writer = context.resolution(job), cv2.VideoWriter()
    rows: list[list[Any]] = []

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
        rows.append([number, seconds, *shares(pixels), *unfamiliar_cells(score)])

    with open_video(local_path(job.source.location), job.source.location) as video:
        step = context.settings.frame_step
        mean_step = step or max(1, video.rate)
        playback_fps = max(MIN_PLAYBACK_FPS, round(video.rate / mean_step, 2))
        total = math.ceil(video.frame_count / mean_step)
        frames = video.frames(step)
        try:
            with (
                Progress(job.source.name, max(1, total)) as progress,
                closing(read_ahead(lambda _: next(frames, None), count())) as readings,
                write_behind() as submit,
            ):
                for frame in iter(lambda: next(readings).result(), None):
                    part = parts / f"{frame.number}.png"
                    ids = read_part(part) if part.exists() else segment(frame.rgb, part)
                    submit(add, frame, ids, part)
                    progress.advance()
        finally:
            writer.release()
    # The writer reports no errors, so a full disk shows only in what it left.
    if open_capture(path).get(cv2.CAP_PROP_FRAME_COUNT) != len(rows):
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
