import os
import re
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


@pytest.mark.parametrize(
    ("suffix", "cause"), [(".avi", "of 100 frames"), (".mkv", "a part of it is missing")]
)
def test_a_cut_or_a_hole_is_reported(model, tmp_path, suffix, cause):
    whole = save_noise(tmp_path / f"whole{suffix}")
    middle, hole = len(whole) // 2, len(whole) // 20
    (tmp_path / f"cut{suffix}").write_bytes(whole[: int(0.92 * len(whole))])
    (tmp_path / f"holed{suffix}").write_bytes(whole[:middle] + bytes(hole) + whole[middle + hole :])
    failures = api.predict(model, tmp_path, tmp_path / "out").failures
    assert [cause in failure for failure in failures] == [True, True]
    assert outputs(tmp_path / "out") == {"whole.overlay.mp4", "whole.frames.csv"}


def test_frames_that_a_trimmed_mp4_hides_are_not_missing(model, tmp_path):
    file = save_noise(path := tmp_path / "a.mp4")
    edit, ticks = file.find(b"elst") + 12, struct.unpack_from(">I", file, file.find(b"mdhd") + 16)[0]
    struct.pack_into(">Ii", file, edit, 9500, ticks // 2)  # Show 9.5 s, from 0.5 s on.
    path.write_bytes(file)
    assert not api.predict(model, path, tmp_path / "out", frame_step=1).failures
    assert len(rows_of(tmp_path / "out/a.frames.csv")) == 95


def test_a_transport_stream_is_read_unless_it_has_lost_packets(model, tmp_path):
    whole = save_noise(tmp_path / "whole.ts")
    middle = len(whole) // 188 // 2 * 188
    (tmp_path / "holed.ts").write_bytes(whole[:middle] + whole[middle + 5 * 188 :])
    (failure,) = api.predict(model, tmp_path, tmp_path / "out").failures
    assert "holed.ts" in failure
    assert [float(row["seconds"]) for row in rows_of(tmp_path / "out/whole.frames.csv")] == list(range(10))


def element(kind, *parts, live=False):
    content = b"".join(part.to_bytes(4) if isinstance(part, int) else part for part in parts)
    return bytes.fromhex(kind) + (b"\xff" if live else (2**56 + len(content)).to_bytes(8)) + content


def save_matroska(path, frames, milliseconds, live=False, display=None):
    """A `live` file states no sizes, duration or frame rate, like a browser's. Others claim 30 a second."""
    height, width = frames[0].shape[:2]
    picture = [element("b0", width), element("ba", height)]
    if display:
        picture += [element("54b0", display[0]), element("54ba", display[1])]
    track = [element("d7", 1), element("83", 1), element("86", b"V_MJPEG"), element("e0", *picture)]
    info = [element("2ad7b1", 10**6)]
    if not live:
        track.append(element("23e383", 10**9 // 30))
        info.append(
            element("4489", struct.pack(">f", milliseconds[-1] + 2000))
        )  # Sound may outlast the picture.
    parts = [element("1549a966", *info), element("1654ae6b", element("ae", *track))]
    for frame, time in zip(frames, milliseconds, strict=True):
        block = element("a3", b"\x81\0\0\x80", cv2.imencode(".jpg", frame[..., ::-1])[1].tobytes())
        parts.append(element("1f43b675", element("e7", time), block, live=live))
    path.write_bytes(
        element("1a45dfa3", element("4282", b"matroska")) + element("18538067", *parts, live=live)
    )
    return path


@pytest.mark.parametrize("live", [False, True])
def test_a_variable_rate_gives_the_first_frame_of_each_second(model, tmp_path, live):
    times = [*range(0, 1000, 77), *range(1003, 2000, 143), 2010, 2600, 3040, 4000]
    path = save_matroska(tmp_path / "a.mkv", advancing_water(), times, live)
    assert not api.predict(model, path, tmp_path / "out").failures
    rows = rows_of(tmp_path / "out/a.frames.csv")
    assert [float(row["seconds"]) for row in rows] == [0, 1.003, 2.01, 3.04, 4]
    shares = [float(row["share_water"]) for row in rows]
    assert shares == pytest.approx(np.divide([0, 13, 20, 22, 23], 32), abs=0.01)
    api.predict(model, path, tmp_path / "all", frame_step=1)
    overlay = cv2.VideoCapture(str(tmp_path / "all/a.overlay.mp4"))
    assert overlay.get(cv2.CAP_PROP_FPS) == pytest.approx(23 / 4, abs=0.01)


def test_anamorphic_frames_are_segmented_as_they_are_shown(model, tiles, tmp_path):
    path = save_matroska(tmp_path / "a.mkv", [blobs(1, 64, 96)], [0], display=(128, 96))
    api.predict(model, path, tmp_path / "out")
    assert [shape[:2] for shape in tiles] == [(96, 128)]
    assert cv2.VideoCapture(str(tmp_path / "out/a.overlay.mp4")).read()[1].shape == (96, 128, 3)


def test_a_fragmented_mp4_that_is_cut_short_is_reported(model, tmp_path):
    empty_fragment = struct.pack(">I4sI4s", 8, b"moof", 24, b"mdat") + bytes(16)
    whole = save_noise(tmp_path / "whole.mp4") + empty_fragment
    (tmp_path / "whole.mp4").write_bytes(whole)
    (tmp_path / "cut.mp4").write_bytes(whole[:-4])
    (failure,) = api.predict(model, tmp_path, tmp_path / "out").failures
    assert "cut.mp4 is not a readable video (a part of it is missing)" in failure


def test_the_empty_chunks_of_an_avi_at_a_variable_rate_are_no_loss(model, tmp_path):
    path = save_video(tmp_path / "a.avi", advancing_water())
    file = bytearray(path.read_bytes())
    index = file.rfind(b"idx1")
    starts = [found.start() for found in re.finditer(b"00dc", file[:index])][-24:]
    for at in starts[2:10]:
        # An empty frame, and padding in place of its picture.
        size = struct.unpack_from("<I", file, at + 4)[0]
        struct.pack_into("<I4sI", file, at + 4, 0, b"JUNK", size - 8)
    file[index : index + 4] = b"JUNK"
    path.write_bytes(file)
    assert not api.predict(model, path, tmp_path / "out").failures
    assert [float(row["seconds"]) for row in rows_of(tmp_path / "out/a.frames.csv")] == [0, 1, 2]
