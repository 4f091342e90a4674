import json
import shutil

import numpy as np
import pytest

from tests.ingest.fakes import LABELS, NAMES, counts, pair, photo, save, save_raster
from uavseg.ingest import chips, convert
from uavseg.ingest.run import ingest
from uavseg.ingest.settings import IngestSettings
from uavseg.settings import validate


@pytest.fixture
def farm(source):
    for number in range(5):
        pair(source, f"images/{number}.png", f"masks/{number}.png")
    save(source / "classes.csv", "id,name\n0,soil\n1,crop\n2,weed\n")
    return source


@pytest.fixture
def decoded(monkeypatch):
    """The names of the photos that get decoded; `stop_at` interrupts as Ctrl-C does."""

    class Log(list):
        stop_at = None

    log, real = Log(), convert.Converter.read_image

    def read_image(converter, item):
        if item.name == log.stop_at:
            raise KeyboardInterrupt
        log.append(item.name)
        return real(converter, item)

    monkeypatch.setattr(convert.Converter, "read_image", read_image)
    return log


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_pixels_and_labels_are_stored_exactly(farm, ingested, tmp_path):
    result = ingested(metres_per_pixel=0.02)
    assert (result.name, result.format, result.samples) == ("source", "folders", 5)
    assert result.splits == {"train": 4, "val": 1}
    assert result.pixels == counts(NAMES, *[LABELS] * 5)
    assert result.manifest.metres_per_pixel == 0.02
    np.testing.assert_array_equal(result.rgb("images/3.png"), photo("images/3.png"))
    np.testing.assert_array_equal(result.labels("images/3.png"), LABELS)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "dataset.json",
        "split.json",
        "audit.html",
        "pixels",
    }


def test_the_digest_follows_content_and_not_place(farm, ingested, tmp_path, monkeypatch):
    digest = ingested().digest
    shutil.copytree(farm, tmp_path / "moved/deep/er", copy_function=shutil.copyfile)
    monkeypatch.setenv("UAVSEG_THREADS", "1")
    assert ingested(path=tmp_path / "moved", out=tmp_path / "second").digest == digest
    save(farm / "masks/0.png", LABELS[::-1])
    assert ingested().digest != digest


def test_all_defects_are_named_in_one_pass_and_can_be_skipped(farm, ingested, refused):
    save(farm / "images/lonely.png", photo(1))
    save(farm / "masks/widow.png", LABELS)
    pair(farm, "images/small.png", "masks/small.png")
    save(farm / "masks/small.png", LABELS[:20])
    pair(farm, "images/cut.jpg", "masks/cut.png")
    (farm / "images/cut.jpg").write_bytes((farm / "images/cut.jpg").read_bytes()[:-300])
    pair(farm, "images/odd.png", "masks/odd.png", LABELS * 7)
    message = refused()
    for part in ("lonely.png has no mask", "widow.png has no image", "are 60x20", "cut.jpg", "7 (300 px)"):
        assert part in message
    assert "--skip-bad" in message

    result = ingested("--skip-bad")
    assert result.samples == 5
    assert [entry["file"] for entry in result.skipped] == [
        "images/cut.jpg", "images/lonely.png", "images/odd.png", "images/small.png", "masks/widow.png",
    ]  # fmt: skip


def test_a_failure_leaves_the_earlier_dataset_as_it_was(farm, ingested, cli, tmp_path):
    ingested()
    before = snapshot(tmp_path / "out")
    pair(farm, "images/new.png", "masks/new.png")
    (farm / "masks/0.png").unlink()
    cli("ingest", farm, "--out", tmp_path / "out", expect=2)
    assert snapshot(tmp_path / "out") == before


def test_a_later_releases_dataset_is_not_overwritten(farm, ingested, cli, tmp_path):
    ingested()
    manifest = tmp_path / "out" / "dataset.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    before = snapshot(tmp_path / "out")
    assert "Upgrade uavseg" in cli("ingest", farm, "--out", tmp_path / "out", expect=2).err
    assert snapshot(tmp_path / "out") == before


def test_other_files_are_never_overwritten(farm, cli):
    assert "already holds other files" in cli("ingest", farm, "--out", farm, expect=2).err


def test_an_output_inside_the_source_is_not_read_back(farm, ingested):
    assert ingested(out=farm / "out").digest == ingested(out=farm / "out").digest


def test_only_new_changed_or_damaged_samples_are_redone(farm, ingested, decoded, tmp_path):
    first = ingested().manifest.samples
    decoded.clear()
    pair(farm, "images/5.png", "masks/5.png")
    save(farm / "masks/0.png", LABELS[::-1])
    (tmp_path / "out/pixels" / first[1].file).write_bytes(b"cut")
    result = ingested()
    assert sorted(decoded) == ["images/0.png", "images/1.png", "images/5.png"]
    np.testing.assert_array_equal(result.labels("images/1.png"), LABELS)
    assert len(list((tmp_path / "out/pixels").rglob("*.tif"))) == 6


def test_an_interrupted_ingest_resumes(farm, ingested, decoded, tmp_path):
    decoded.stop_at = "images/3.png"
    with pytest.raises(KeyboardInterrupt):
        ingest(farm, tmp_path / "out")
    assert not (tmp_path / "out/dataset.json").exists()
    decoded.stop_at = None
    resumed = ingested()
    assert sorted(decoded) == [f"images/{number}.png" for number in range(5)]
    assert resumed.digest == ingested(out=tmp_path / "fresh").digest


def test_datasets_share_a_pixel_store(farm, decoded, tmp_path):
    first = ingest(farm, tmp_path / "a", pixel_store=tmp_path / "store")
    (farm / "images/0.png").unlink(), (farm / "masks/0.png").unlink()
    second = ingest(farm, tmp_path / "b", pixel_store=tmp_path / "store")
    assert len(decoded) == 5
    assert second.manifest.pixel_store == str(tmp_path / "store")
    assert {path.name for path in second.folder.iterdir()} == {"dataset.json", "split.json", "audit.html"}
    np.testing.assert_array_equal(first.read(first.manifest.samples[0])[1], LABELS)


def test_an_ingested_dataset_is_a_source(farm, ingested, refused, decoded, tmp_path):
    first = ingested()
    assert ingested(path=tmp_path / "out").digest == first.digest
    again = ingested(path=tmp_path / "out", out=tmp_path / "copy")
    assert "seed cannot apply" in refused(path=tmp_path / "out", seed=3)
    shutil.rmtree(tmp_path / "out")
    assert (again.manifest, len(decoded)) == (first.manifest, 5)
    np.testing.assert_array_equal(again.labels("images/2.png"), LABELS)


def test_ignored_classes_leave_the_class_list(farm, ingested, refused):
    result = ingested(ignore="Soil")
    assert [(entry["name"], entry["id"]) for entry in result.classes] == [("crop", 1), ("weed", 2)]
    np.testing.assert_array_equal(result.labels("images/0.png"), np.array([255, 0, 1])[LABELS])
    assert "Did you mean 'soil'" in refused(ignore="soyl")
    assert "needs two classes" in refused(ignore="soil,crop")


@pytest.mark.parametrize("name", ["unlabeled", "Unlabelled", "VOID", "ignore", "no_data"])
def test_a_class_that_is_named_as_no_class_is_ignored_unless_kept(farm, ingested, name):
    save(farm / "classes.csv", f"id,name\n0,{name}\n1,crop\n2,weed\n")
    result = ingested()
    assert [(entry["name"], entry["id"]) for entry in result.classes] == [("crop", 1), ("weed", 2)]
    assert f"keep={name}" in result.said
    np.testing.assert_array_equal(result.labels("images/0.png"), np.array([255, 0, 1])[LABELS])
    assert ingested(keep=name).pixels == counts([name, "crop", "weed"], *[LABELS] * 5)


def test_labels_on_a_black_border_are_reported_and_can_be_kept(farm, ingested):
    assert "keep_borders" not in ingested().said
    pixels = photo("black lake").copy()
    pixels[:10] = 0
    save(farm / "images/0.png", pixels)
    result = ingested()
    assert f"keep_borders=true (1): images/0.png ({10 * pixels.shape[1]:,} px)" in result.said
    assert (result.labels("images/0.png")[:10] == 255).all()
    np.testing.assert_array_equal(ingested(keep_borders="true").labels("images/0.png"), LABELS)


def test_keep_is_offered_where_it_is_needed_and_refused_where_it_does_nothing(farm, refused):
    save(farm / "classes.csv", "id,name\n0,concrete\n1,void\n2,unlabeled\n")
    assert "keep=void,unlabeled" in refused()
    assert "keep=concrete does nothing" in refused(keep="concrete")


def test_a_class_named_none_can_be_ignored(farm, ingested):
    assert len(ingested(ignore="none").classes) == 3
    save(farm / "classes.csv", "id,name\n0,None\n1,crop\n2,weed\n")
    assert list(ingested(ignore="None").pixels) == ["crop", "weed"]


def test_whatever_looks_like_imagery_or_labels_and_is_not_read_is_listed(farm, ingested, refused):
    others = [
        *(f"images/{number}.heic" for number in range(9)),
        "raw/a.DNG",
        "notes.json",
        "extra.kml",
        "b.zip",
    ]
    for name in [*others, "README.txt"]:
        save(farm / name, "x")
    result = ingested()
    assert sorted(entry["file"] for entry in result.unread) == sorted(others)
    assert "does not read (12): extra.kml" in result.said
    (farm / "images/0.png").unlink()
    assert "cannot be read: images/0.heic" in refused()


def test_mistakes_in_the_command_are_named(farm, refused, tmp_path):
    assert "does not exist" in refused(path=tmp_path / "absent")
    assert "Unknown setting 'sead'" in refused(sead=1)
    assert "Unknown format 'kitti'" in refused("--format", "kitti")
    assert "format coco" in refused("--format", "coco")
    assert "absent.csv" in refused("--classes", tmp_path / "absent.csv")
    assert "label_field does not apply" in refused(label_field="x")
    assert "uncovered does not apply" in refused(uncovered="ignore")
    assert "disagree" in refused("--format", "folders", format="coco")
    assert "no labelled images" in refused(path=farm / "images")


def test_settings_are_taken_as_text():
    values = {"classes": "none", "skip_bad": "true", "val_groups": "Tile 2, b", "white_level": "none"}
    assert validate(IngestSettings, values) == IngestSettings(skip_bad=True, val_groups=("Tile 2", "b"))
    assert all(field.description for field in IngestSettings.model_fields.values())


def test_transparent_pixels_of_a_photo_are_ignored(farm, ingested):
    alpha = np.full_like(LABELS, 255)
    alpha[:, :15] = 0
    save(farm / "images/0.png", np.dstack([photo(0), alpha]))
    np.testing.assert_array_equal(ingested().labels("images/0.png"), np.where(alpha, LABELS, 255))


def test_sixteen_bit_photos_keep_their_values_and_share_one_scale(source, ingested):
    for name, gain in (("bright", 16), ("dark", 2)):
        save_raster(source / f"images/{name}.tif", photo(name).transpose(2, 0, 1).astype(np.uint16) * gain)
        save(source / f"masks/{name}.png", LABELS)
    result = ingested(val_fraction=0)
    np.testing.assert_array_equal(result.stored("images/dark.tif"), photo("dark").astype(int) * 2)
    assert result.rgb("images/dark.tif").max() < result.rgb("images/bright.tif").max() / 7
    np.testing.assert_array_equal(ingested(white_level=510).rgb("images/dark.tif"), photo("dark"))


def test_a_large_raster_becomes_chips(source, ingested, monkeypatch):
    monkeypatch.setattr(chips, "MAX_UNCUT_BYTES", 1000)
    monkeypatch.setattr(chips, "CHIP_SIDE", 25)
    pair(source, "ortho.tif", "ortho_mask.tif")
    result = ingested()
    assert (result.samples, list(result.splits)) == (6, ["train", "val"])
    assert list(result.pixels.values()) == list(counts(NAMES, LABELS).values())
    result = ingested(val_fraction=0)
    np.testing.assert_array_equal(result.rgb("ortho.tif#40_20"), photo("ortho.tif")[20:, 40:])
    np.testing.assert_array_equal(result.labels("ortho.tif#40_20"), LABELS[20:, 40:])


def test_the_audit_page_shows_the_dataset_and_keeps_text_as_text(farm, ingested, tmp_path):
    save(farm / "classes.csv", "id,name\n0,soil\n1,<script>crop\n2,weed\n")
    save(farm / "images/<b>lonely.png", photo(1))
    shutil.copy(farm / "images/0.png", farm / "images/4.png")
    ingested("--skip-bad")
    page = (tmp_path / "out/audit.html").read_text()
    assert "<script>crop" not in page and "<b>lonely" not in page
    for part in (
        "&lt;script&gt;crop",
        "&lt;b&gt;lonely.png",
        "images/0.png, images/4.png",
        "60 x 40",
        "12.50",
    ):
        assert part in page
    assert page.count("data:image/jpeg") == 2 * 5 + 2
