import hashlib
import io
import os
import zipfile

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.ingest.fakes import save
from tests.prediction.fakes import CLASSES, IDS, blobs, colour_model, outputs, rows_of
from uavseg import api
from uavseg.classes import ids_by_index
from uavseg.imaging.reader import read_photo

SUMMARIES = {"photos.csv", "photos.html"}


def exif(gps=None, orientation=1):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    if gps:
        tags[ExifTags.IFD.GPSInfo] = gps
    return tags.tobytes()


def test_folders_are_mirrored_and_one_bad_photo_stops_no_other(cli, model, tmp_path):
    for seed, flight in enumerate("ab"):
        save(tmp_path / "in" / flight / "DJI_1.JPG", blobs(seed, 90, 70))
    save(tmp_path / "in/a/broken.jpg", "not a photo")
    save(tmp_path / "in/a/._DJI_1.jpg", "macOS litter")
    (tmp_path / "in/a/gone.jpg").symlink_to(tmp_path / "nowhere")
    result = cli(
        "predict", model, tmp_path / "in", "--out", tmp_path / "out", "--overlay", "--json", expect=2
    )
    assert "broken.jpg" in result.err
    assert "._DJI" not in result.err
    assert len(result.json["failures"]) == len(result.json["masks"]) == 2
    pictures = {f"{flight}/DJI_1.{ending}" for flight in "ab" for ending in ("png", "overlay.jpg")}
    assert outputs(tmp_path / "out") == pictures | SUMMARIES
    mask = np.asarray(Image.open(tmp_path / "out/b/DJI_1.png").convert("RGB"))
    tinted = np.asarray(Image.open(tmp_path / "out/b/DJI_1.overlay.jpg"))
    grey = blobs(1, 90, 70) @ (0.299, 0.587, 0.114)
    assert np.median(np.abs(tinted - 0.4 * grey[..., None] - 0.6 * mask)) < 4


def test_equal_names_never_overwrite_each_other(model, tmp_path):
    names = ["a/x.jpg", "b/x.jpg", "b/y.jpg", "b/Y.png"]
    for seed, name in enumerate(names):
        save(tmp_path / "in" / name, blobs(seed, 70, 70))
    inputs = [tmp_path / "in/a", tmp_path / "in/b", tmp_path / "in/a/x.jpg"]
    api.predict(model, inputs, tmp_path / "out")
    assert outputs(tmp_path / "out") == {"a/x.png", "b/x.png", "b/y.jpg.png", "b/Y.png.png"} | SUMMARIES
    for row in rows_of(tmp_path / "out/photos.csv"):
        expected = api.load_model(model).mask(read_photo(tmp_path / "in" / row["photo"], ""))
        np.testing.assert_array_equal(Image.open(tmp_path / "out" / row["mask"]), expected)


def test_only_untouched_predictions_are_overwritten(cli, model, tmp_path):
    png, jpeg = save(tmp_path / "x.png", blobs(1, 70, 70)), save(tmp_path / "x.jpg", blobs(2, 70, 70))
    before, out = png.read_bytes(), tmp_path / "out"
    assert "overwrite the input" in cli("predict", model, png, "--out", tmp_path, expect=2).err
    assert "did not write" in cli("predict", model, jpeg, "--out", tmp_path, expect=2).err
    assert png.read_bytes() == before
    cli("predict", model, jpeg, "--out", out)
    cli("predict", model, png, "--out", out)
    assert outputs(out) == {"x.png"}
    np.testing.assert_array_equal(Image.open(out / "x.png"), api.load_model(model).mask(read_photo(png, "")))
    assert "overwrite the input" in cli("predict", model, out / "x.png", "--out", out, expect=2).err
    save(out / "x.png", np.zeros((70, 70), np.uint8))
    assert "changed since" in cli("predict", model, png, "--out", out, expect=2).err


@pytest.mark.parametrize("out", [".", "predictions"])
def test_a_second_run_does_only_what_is_missing(model, tiles, tmp_path, out):
    for seed in range(3):
        save(tmp_path / f"{seed}.jpg", blobs(seed, 70, 70))
    first = api.predict(model, [tmp_path], tmp_path / out)
    first.masks[0].unlink()
    save(tmp_path / "1.jpg", blobs(7, 70, 70))
    for _ in range(2):
        assert api.predict(model, [tmp_path], tmp_path / out, overlay=True).masks == first.masks
        assert len(tiles) == 5
    assert len(list((tmp_path / out).glob("*.overlay.jpg"))) == 3


def test_the_overlay_of_another_photo_does_not_stay_beside_its_successors_mask(model, tmp_path):
    api.predict(model, save(tmp_path / "a.jpg", blobs(1, 70, 70)), tmp_path / "out", overlay=True)
    api.predict(model, save(tmp_path / "a.jpg", blobs(2, 70, 70)), tmp_path / "out")
    assert outputs(tmp_path / "out") == {"a.png"}


def test_the_table_and_the_sheet(model, tmp_path):
    gps = {1: "S", 2: (33.0, 51.0, 36.0), 3: "W", 4: (70.0, 30.0, 0.0), 5: b"\x01", 6: 12.5}
    odd_name = os.fsdecode(b"caf\xe9.png")
    for name, strength in (("=sure.jpg", 250), ("<i>doubtful #1.jpg", 20), (odd_name, 90)):
        rgb = np.zeros((64, 128, 3), np.uint8)
        rgb[:, :32, 0] = rgb[:, 32:, 2] = strength
        save(tmp_path / "in" / name, rgb, exif=exif(gps if strength == 250 else None))
    api.predict(model, [tmp_path / "in"], tmp_path / "out", confidence=True)
    sure, middling, doubtful = sorted(rows_of(tmp_path / "out/photos.csv"), key=lambda row: -int(row["rank"]))
    assert (sure["photo"], doubtful["photo"]) == ("'=sure.jpg", "<i>doubtful #1.jpg")
    assert [sure[key] for key in ("latitude", "longitude", "altitude_m")] == ["-33.86", "-70.5", "-12.5"]
    assert middling["latitude"] == ""
    assert [float(sure[f"share_{label.name}"]) for label in CLASSES] == [0.25, 0, 0.75]
    confidence = np.asarray(Image.open(tmp_path / "out/<i>doubtful #1.confidence.png"))
    assert float(doubtful["uncertainty"]) == pytest.approx(
        1 - confidence[16::32, 16::32].mean() / 255, abs=1e-5
    )
    page = (tmp_path / "out/photos.html").read_text()
    sheet = page.partition("the most uncertain first")[2]
    assert sheet.count("data:image/jpeg") == 3
    assert sheet.index("%3Ci%3Edoubtful%20%231.png") < sheet.index("caf%E9.png") < sheet.index("=sure")
    assert "<i>" not in page
    assert "roof <b>" not in page


def test_photos_are_resampled_when_their_resolution_is_given(cli, model, tiles, tmp_path):
    options = (
        save(tmp_path / "a.png", blobs(1, 256, 128)),
        "--out",
        tmp_path / "out",
        "--set",
        "metres_per_pixel=0.25",
    )
    assert "Resampling" in cli("predict", model, *options).err
    assert tiles == [(64, 128, 3)]
    assert Image.open(tmp_path / "out/a.png").size == (256, 128)
    assert "no effect" in cli("predict", colour_model(tmp_path / "blind"), *options, expect=2).err


def test_the_cvat_export_ingests_again_without_loss(model, tmp_path):
    holed = np.dstack([blobs(4, 90, 70), np.uint8(blobs(5, 90, 70)[..., 0] > 90) * 255])
    photos = {
        "Site 1/images/DJI_1": save(tmp_path / "in/Site 1/images/DJI_1.JPG", blobs(1, 90, 70)),
        "Site 2/images/DJI_1": save(tmp_path / "in/Site 2/images/DJI_1.JPG", blobs(2, 90, 70)),
        "labels/turned": save(tmp_path / "in/labels/turned.jpg", blobs(3, 90, 70), exif=exif(orientation=3)),
        "seg_holed": save(tmp_path / "in/seg_holed.png", holed),
        "a.b": save(tmp_path / "in/a.b.tif", blobs(6, 90, 70)),
    }
    save(tmp_path / "in/certain.png", np.full((70, 90, 3), (255, 0, 0), np.uint8))
    api.predict(model, [tmp_path / "in"], tmp_path / "out", cvat=5)
    with zipfile.ZipFile(tmp_path / "out/cvat.zip") as archive:
        assert set(archive.read("ImageSets/Segmentation/default.txt").decode().splitlines()) == photos.keys()
        assert (
            archive.read("JPEGImages/Site 1/images/DJI_1.jpg") == photos["Site 1/images/DJI_1"].read_bytes()
        )
        assert Image.open(io.BytesIO(archive.read("SegmentationClass/a.b.png"))).mode == "RGB"
    dataset = api.ingest(tmp_path / "out/cvat.zip", tmp_path / "dataset")
    assert dataset.manifest.classes == CLASSES
    stored = [dataset.read(sample) for sample in dataset.manifest.samples]
    assert {(rgb.tobytes(), ids_by_index(CLASSES)[labels].tobytes()) for rgb, labels in stored} == {
        (read_photo(path, "").rgb.tobytes(), Image.open(tmp_path / f"out/{stem}.png").tobytes())
        for stem, path in photos.items()
    }


def test_classes_of_one_colour_stay_apart_in_cvat(tmp_path):
    model = colour_model(
        tmp_path / "model", classes=[c.model_copy(update={"colour": (9, 9, 9)}) for c in CLASSES]
    )
    masks = api.predict(
        model, [save(tmp_path / f"{n}.jpg", blobs(n, 90, 70)) for n in (1, 2)], tmp_path / "o", cvat=9
    ).masks
    dataset = api.ingest(tmp_path / "o/cvat.zip", tmp_path / "dataset")
    assert {IDS[dataset.read(sample)[1]].tobytes() for sample in dataset.manifest.samples} == {
        Image.open(mask).tobytes() for mask in masks
    }


@pytest.mark.slow
def test_a_flight_in_s3_is_predicted_into_s3(cli, model, s3_server, tmp_path):
    client, bucket = s3_server.client, s3_server.bucket
    for seed, name in enumerate(("a/1.jpg", "b/1.tif", "own.png")):
        client.upload_file(str(save(tmp_path / name, blobs(seed, 70, 70))), bucket, f"flight/{name}")
    flight = f"s3://{bucket}/flight"
    for _ in range(2):
        masks = cli("predict", model, flight, "--out", f"{flight}/out", "--json").json["masks"]
        assert masks == [f"{flight}/out/{name}.png" for name in ("a/1", "b/1", "own")]
    stored = Image.open(io.BytesIO(client.get_object(Bucket=bucket, Key="flight/out/b/1.png")["Body"].read()))
    np.testing.assert_array_equal(stored, api.load_model(model).mask(read_photo(tmp_path / "b/1.tif", "")))
    assert "overwrite the input" in cli("predict", model, flight, "--out", flight, expect=2).err
    assert "did not write" in cli("predict", model, tmp_path / "own.png", "--out", flight, expect=2).err


def test_an_output_folder_of_the_first_release_is_still_ours(model, tmp_path):
    save(tmp_path / "a.jpg", blobs(1, 70, 70))
    (tmp_path / "a.png").write_bytes(b"an earlier mask")
    name, content = (hashlib.sha256(text).hexdigest()[:24] for text in (b'"a.png"', b"an earlier mask"))
    save(tmp_path / ".uavseg-predict" / "written" / f"{name}-{content}", "")
    (mask,) = api.predict(model, tmp_path, tmp_path).masks
    assert (mask.name, Image.open(mask).size) == ("a.png", (70, 70))


def test_a_flag_and_set_that_disagree_are_refused(cli, model, tmp_path):
    command = "predict", model, save(tmp_path / "a.jpg", blobs(1, 70, 70)), "--out", tmp_path / "out"
    assert "disagree" in cli(*command, "--overlay", "--set", "overlay=false", expect=2).err
