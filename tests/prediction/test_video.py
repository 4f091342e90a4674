import os
import struct

import cv2
import numpy as np
import pytest

from tests.prediction.fakes import CLASSES, blobs, outputs, rows_of, save_video
from uavseg import api
from uavseg.prediction import video


def advancing_water(count=24):
    frames = np.zeros((count, 64, 128, 3), np.uint8)
    for number, frame in enumerate(frames):
        frame[:, : 4 * number, 2] = frame[:, 4 * number :, 1] = 200
    return frames


@pytest.mark.parametrize(
    ("options", "numbers"), [([], [0, 10, 20]), (["--frame-step", 5], [0, 5, 10, 15, 20])]
)
def test_an_overlay_and_shares_at_the_frame_step(cli, model, tiles, tmp_path, options, numbers):
    cli(
        "predict",
        model,
        save_video(tmp_path / "pass.avi", advancing_water()),
        "--out",
        tmp_path / "out",
        *options,
    )
    assert outputs(tmp_path / "out") == {"pass.overlay.mp4", "pass.frames.csv"}
    assert len(tiles) == len(numbers)
    capture = cv2.VideoCapture(str(tmp_path / "out/pass.overlay.mp4"))
    assert capture.get(cv2.CAP_PROP_FPS) == 10 / numbers[1]
    for number, row in zip(numbers, rows_of(tmp_path / "out/pass.frames.csv"), strict=True):
        assert (int(row["frame"]), float(row["seconds"])) == (number, number / 10)
        assert float(row["share_water"]) == pytest.approx(number / 32, abs=0.01)
        assert (capture.read()[1].argmax(2) == 0).mean() == pytest.approx(number / 32, abs=0.02)
    assert not capture.read()[0]


def test_frames_are_tinted_in_the_classes_colours(model, tmp_path):
    path = save_video(tmp_path / "a.avi", np.full((1, 64, 64, 3), (90, 50, 50), np.uint8))
    api.predict(model, [path], tmp_path / "out")
    rgb = cv2.VideoCapture(str(tmp_path / "out/a.overlay.mp4")).read()[1][32, 32, ::-1]
    np.testing.assert_allclose(rgb, 0.4 * 62 + 0.6 * np.array(CLASSES[0].colour), atol=8)


def test_an_interrupted_video_goes_on(model, tiles, monkeypatch, tmp_path):
    path, write = save_video(tmp_path / "a.avi", advancing_water()), video.write_part
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(video, "write_part", lambda part, ids: 1 / 0 if part.stem == "16" else write(part, ids))
        api.predict(model, [path], tmp_path / "out", frame_step=2)
    assert not outputs(tmp_path / "out")
    tiles.clear()
    for _ in range(2):
        api.predict(model, [path], tmp_path / "out", frame_step=2)
        assert len(tiles) == 4
    api.predict(model, [path], tmp_path / "anew", frame_step=2)
    for name in outputs(tmp_path / "anew"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "anew" / name).read_bytes()


def test_bad_videos_are_reported_and_playlists_are_not_followed(cli, model, tmp_path):
    good = save_video(tmp_path / "good.avi", [blobs(seed, 128, 96) for seed in range(30)])
    (tmp_path / "cut.avi").write_bytes(good.read_bytes()[: good.stat().st_size // 2])
    (tmp_path / "text.mp4").write_text("no video")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile good.avi\n")
    failures = cli("predict", model, tmp_path, "--out", tmp_path / "out", "--json", expect=2).json["failures"]
    assert len(failures) == 3
    assert "of 30 frames" in failures[0]
    assert outputs(tmp_path / "out") == {"good.overlay.mp4", "good.frames.csv"}


@pytest.mark.parametrize("own", [None, "rtsp_transport;tcp"])
def test_the_host_programs_ffmpeg_options_are_left_alone(model, monkeypatch, tmp_path, own):
    assert "OPENCV_FFMPEG_CAPTURE_OPTIONS" not in os.environ
    if own:
        monkeypatch.setenv("OPENCV_FFMPEG_CAPTURE_OPTIONS", own)
    assert api.predict(model, save_video(tmp_path / "a.avi", advancing_water(1)), tmp_path / "out").files
    assert os.environ.get("OPENCV_FFMPEG_CAPTURE_OPTIONS") == own


def save_noise(path):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 10, (64, 64))
    for seed in range(100):
        writer.write(blobs(seed, 64, 64, 4))
    writer.release()
    return bytearray(path.read_bytes())


@pytest.mark.parametrize("suffix", [".avi", ".mkv"])
def test_a_cut_or_a_hole_is_reported_with_the_missing_frames(model, tmp_path, suffix):
    whole = save_noise(tmp_path / f"whole{suffix}")
    middle, hole = len(whole) // 2, len(whole) // 20
    (tmp_path / f"cut{suffix}").write_bytes(whole[: int(0.92 * len(whole))])
    (tmp_path / f"holed{suffix}").write_bytes(whole[:middle] + bytes(hole) + whole[middle + hole :])
    failures = api.predict(model, tmp_path, tmp_path / "out").failures
    assert ["of 100 frames are missing" in failure for failure in failures] == [True, True]
    assert outputs(tmp_path / "out") == {"whole.overlay.mp4", "whole.frames.csv"}


def test_frames_that_a_trimmed_mp4_hides_are_not_missing(model, tmp_path):
    file = save_noise(path := tmp_path / "a.mp4")
    edit, ticks = file.find(b"elst") + 12, struct.unpack_from(">I", file, file.find(b"mdhd") + 16)[0]
    struct.pack_into(">Ii", file, edit, 9500, ticks // 2)  # Show 9.5 s, from 0.5 s on.
    path.write_bytes(file)
    assert not api.predict(model, path, tmp_path / "out", frame_step=1).failures
    assert len(rows_of(tmp_path / "out/a.frames.csv")) == 95
