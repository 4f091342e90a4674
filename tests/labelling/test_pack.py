"""`uavseg pack` on predicted photos. tests/serving/server/test_capture.py packs captured ones."""

import json
import zipfile
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.ingest.fakes import save
from tests.registry.painted import CLASSES, IDS, encode, paint, pixels, write_bundle, write_dataset
from uavseg import api
from uavseg.labelling.drafts import Draft, describe_picture
from uavseg.labelling.label_studio import brush_rle
from uavseg.labelling.selection import Frame
from uavseg.labelling.store import CaptureStore, Entry
from uavseg.storage.atomic import scratch_beside
from uavseg.storage.paths import storage_path


def decode_brush(rle):
    """All RGBA values of a brush region, read bit by bit without uavseg."""
    bits = iter("".join(f"{byte:08b}" for byte in rle))

    def take(count):
        return int("".join(next(bits) for _ in range(count)), 2)

    total, word, values = take(32), take(5) + 1, []
    widths = [take(4) + 1 for _ in range(4)]
    while len(values) < total:
        repeats, length = take(1), take(widths[take(2)]) + 1
        values += [take(word)] * length if repeats else [take(word) for _ in range(length)]
    return np.reshape(values, (-1, 4))


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=6)), st.sampled_from([1, 70]))
def test_a_brush_region_decodes_to_its_mask(blocks, side):
    mask = blocks.repeat(side, 0).repeat(side, 1)
    assert np.array_equal(decode_brush(brush_rle(mask))[:, 3], 255 * mask.ravel())


@pytest.fixture
def predicted(tmp_path):
    """Four photos, a mirrored copy of one, and a black one."""
    for seed in range(4):
        save(tmp_path / f"flight/a b/{seed}&.png", paint(100 + seed)[0])
    save(tmp_path / "flight/copy.jpg", paint(100)[0][:, ::-1], quality=95)
    save(tmp_path / "flight/black.png", np.full((70, 90, 3), 3, np.uint8))
    api.predict(write_bundle(tmp_path / "model"), tmp_path / "flight", tmp_path / "out")
    return tmp_path / "out"


def test_copies_blank_frames_and_lost_photos_are_passed_over(cli, predicted, tmp_path):
    (tmp_path / "flight/a b/3&.png").unlink()
    result = cli("pack", predicted, "--out", tmp_path / "drafts.zip", "--json").json
    assert (result["candidates"], len(result["frames"])) == (6, 3)
    reasons = {entry["name"]: entry["reason"] for entry in result["skipped"]}
    assert "blank" in reasons.pop("black")
    assert "3&" in reasons.pop("a b/3&")
    assert reasons.keys() < {"copy", "a b/0&"}
    with zipfile.ZipFile(result["out"]) as archive:
        assert "model-labelled" in archive.read("MODEL-LABELLED.txt").decode()
    best = cli("pack", predicted, "--out", tmp_path / "two.zip", "--count", 2, "--json").json
    assert best["frames"] == result["frames"][:2]


def test_label_studio_finds_the_images_and_its_export_joins_the_dataset(cli, predicted, tmp_path):
    out = tmp_path / "root" / "week 1"
    cli("pack", predicted, "--out", out, "--format", "label-studio")
    image, brush = ElementTree.parse(out / "interface.xml").getroot()
    assert [label.get("value") for label in brush] == [label.name for label in CLASSES]
    tasks, drafts = json.loads((out / "tasks.json").read_text()), {}
    for task in tasks:
        (file,) = parse_qs(urlsplit(task["data"][image.get("value")[1:]]).query)["d"]
        assert (out.parent / file).is_file()
        (prediction,) = task["annotations"] = task.pop("predictions")
        assert {(r["from_name"], r["to_name"]) for r in prediction["result"]} == {
            (brush.get("name"), image.get("name"))
        }
        stem = file.removeprefix("week 1/images/")[:-4]
        drafts[f"corrections/{file}"] = pixels((predicted / f"{stem}.png").read_bytes())
    base, options = (
        write_dataset(tmp_path / "base").folder,
        ("--out", tmp_path / "joined", "--corrections", out),
    )
    assert "no labelled images" in cli("ingest", base, *options, expect=2).err
    save(out / "project-1.json", tasks)
    joined = api.ingest(base, tmp_path / "joined", corrections=out)
    for sample in joined.manifest.samples[-4:]:
        assert np.array_equal(IDS[joined.read(sample)[1]], drafts.pop(sample.name))
    assert not drafts


def test_a_picture_shows_what_the_model_saw(tmp_path):
    rgb, ids = paint(1)
    photo = save(tmp_path / "a.png", rgb[..., ::-1].repeat(2, 0).repeat(2, 1))
    model = write_bundle(tmp_path / "model", metres_per_pixel=0.1)
    api.predict(model, photo, tmp_path / "out", bands="blue,green,red", metres_per_pixel=0.05)
    with zipfile.ZipFile(api.pack(tmp_path / "out", tmp_path / "drafts.zip").out) as archive:
        assert np.array_equal(pixels(archive.read("JPEGImages/a.png")), rgb)
        assert pixels(archive.read("SegmentationClass/a.png")).shape[:2] == ids.shape


def test_mistakes_are_named_and_nothing_is_overwritten(cli, predicted, tmp_path):
    def refusal(*arguments, source=predicted, out=tmp_path / "new"):
        return cli("pack", source, "--out", out, *arguments, expect=2).err

    assert "no frames at" in refusal(source=tmp_path / "flight")
    assert "exists already" in refusal(out=tmp_path / "flight")
    assert "label-studio" in refusal("--format", "labelstudio")
    assert "1 or more" in refusal("--count", 0)
    assert "holds predictions" in refusal("--remove")
    assert not (tmp_path / "new").exists()


def test_names_stay_text_and_inside_the_pack(tmp_path):
    save(tmp_path / "flight/two\nlines.png", paint(1)[0])
    model = api.export(write_bundle(tmp_path / "model"), tmp_path / "renamed", rename={"road": "=cmd|calc"})
    api.predict(model.folder, tmp_path / "flight", tmp_path / "out")
    with zipfile.ZipFile(api.pack(tmp_path / "out", tmp_path / "drafts.zip").out) as archive:
        assert archive.read("ImageSets/Segmentation/default.txt") == b"two_lines\n"
        assert ",'=cmd|calc," in archive.read("classes.csv").decode()
        archive.extractall(tmp_path / "corrected")
    (tmp_path / "corrected/MODEL-LABELLED.txt").unlink()
    dataset = api.ingest(
        tmp_path / "corrected", tmp_path / "data", classes=tmp_path / "corrected/classes.csv"
    )
    assert "=cmd|calc" in [label.name for label in dataset.manifest.classes]


def capture(folder, names):
    store = CaptureStore(storage_path(folder))
    for number, name in enumerate(names):
        rgb, ids = paint(100 + number)
        described = {"model_digest": "0", "model_version": "1", "uncertainty": 0.1, "unfamiliarity": None}
        # As someone with access to the store could write it.
        frame = Frame.model_construct(name=name, features=(float(number),), captured_at=number, **described)
        entry = Entry.of(frame, describe_picture(rgb))
        store.write(f"frame-{number:04}.tar", entry, Draft(frame, CLASSES, encode(rgb), ids))


def test_a_captured_name_cannot_leave_the_pack(tmp_path):
    capture(tmp_path / "frames", ["../../escaped", "/absolute"])
    packed = api.pack(tmp_path / "frames", tmp_path / "a/b/pack", format="label-studio")
    assert len(packed.frames) == 2
    assert [path for path in tmp_path.rglob("*.png") if packed.out not in path.parents] == []


def test_the_other_frames_are_packed_when_the_newest_is_cut_short(tmp_path):
    capture(tmp_path / "frames", ["a", "b", "c"])
    newest = tmp_path / "frames/frame-0002.tar"
    content = newest.read_bytes()
    newest.write_bytes(content[: content.index(b"PNG") + 100])
    packed = api.pack(tmp_path / "frames", tmp_path / "drafts.zip")
    assert (sorted(frame.name for frame in packed.frames), list(packed.skipped)) == (["a", "b"], ["c"])


@pytest.mark.parametrize("name", ["drafts.zip", "folder"])
def test_a_rerun_clears_what_a_killed_pack_left(predicted, tmp_path, name):
    out = tmp_path / "packs" / name
    scratch_beside(out).mkdir()
    scratch_beside(out).touch()
    api.pack(predicted, out, format="cvat" if out.suffix else "label-studio")
    assert list(out.parent.iterdir()) == [out]
