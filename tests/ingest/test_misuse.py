import gzip
import os
import tarfile
import zipfile

import numpy as np
import pytest

from tests.ingest.fakes import LABELS, files_limited_to, pair, photo, save, save_raster
from uavseg import api
from uavseg.errors import UserError
from uavseg.ingest import run
from uavseg.settings import read_yaml


def test_a_second_ingest_into_one_folder_is_refused_and_harms_nothing(source, tmp_path, monkeypatch):
    pair(source, "images/a.png", "masks/a.png")
    page = run.audit_page

    def meanwhile(*arguments):
        with pytest.raises(UserError, match="Another ingest"):
            api.ingest(source, tmp_path / "out")
        return page(*arguments)

    monkeypatch.setattr(run, "audit_page", meanwhile)
    dataset = api.ingest(source, tmp_path / "out")
    assert (dataset.read(dataset.split("train")[0])[1] == LABELS).all()


def test_a_full_disk_leaves_no_cut_file_in_a_shared_store(source, tmp_path):
    pair(source, "images/a.png", "masks/a.png")
    size = next(api.ingest(source, tmp_path / "whole").pixel_store.glob("*/*.tif")).stat().st_size
    for limit in (size // 2, size - 1):
        with files_limited_to(limit), pytest.raises(OSError, match="Free some disk space"):
            run.ingest(source, tmp_path / "out", pixel_store=tmp_path / "store")
        assert not list((tmp_path / "store").rglob("*.tif"))


def test_a_document_and_its_page_change_together(source, tmp_path):
    pair(source, "images/a.png", "masks/a.png")
    manifest = api.ingest(source, out := tmp_path / "out").manifest
    before = {name: (out / name).read_bytes() for name in ("dataset.json", "audit.html")}
    for name, page in (("x" * 9000, "short"), ("short", "x" * 9000)):
        with files_limited_to(8000), pytest.raises(OSError, match="too large"):
            manifest.model_copy(update={"name": name}).write(out, {"audit.html": page})
        assert before == {name: (out / name).read_bytes() for name in before}


def test_a_name_that_is_not_utf8_is_refused(source, refused):
    for folder in ("images", "masks"):
        save(source / folder / os.fsdecode(b"Z\xfcrich.png"), LABELS)
    assert "Z?rich.png is not UTF-8" in refused()


def test_a_zip_that_does_not_declare_utf8_keeps_its_names(source, ingested, tmp_path):
    pair(source, "images/Z__rich.png", "masks/Z__rich.png")
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as zipped:
        for file in source.glob("*/*"):
            zipped.write(file, file.relative_to(source))
    archive.write_bytes(archive.read_bytes().replace(b"Z__rich", "Zürich".encode()))
    assert list(ingested(path=archive).split_of) == ["images/Zürich.png"]


@pytest.mark.parametrize("label", ['"\\ud800"', "[" * 5000], ids=["odd", "deep"])
def test_json_that_python_cannot_hold_is_refused(source, refused, tmp_path, label):
    save(source / "a.png", photo(1))
    save(source / "a.json", f'{{"shapes": [{{"points": [[1, 1], [9, 1], [9, 9]], "label": {label}}}]}}')
    assert "a.json holds malformed labels" in refused()
    assert "Cannot read the class table" in refused("--classes", save(tmp_path / "t.json", f"[{label}]"))


def test_a_long_list_is_not_parsed_as_a_class_table(source, refused):
    pair(source, "images/a.png", "masks/a.png")
    save(source / "labels.csv", "id,name\n" + "1,a\n" * 20_000)
    assert "over 10,000 lines" in refused()


def test_a_corrected_world_file_is_read_again(source, ingested):
    save_raster(source / "images/a.tif", photo(1).transpose(2, 0, 1), crs="EPSG:32633")
    save(source / "masks/a.png", LABELS)
    for size in (0.1, 0.25):
        save(source / "images/a.tfw", f"{size}\n0\n0\n{-size}\n500000\n5000000\n")
        assert ingested().manifest.metres_per_pixel == pytest.approx(size, rel=0.001)


def test_exports_that_label_different_classes_are_not_merged_unasked(source, ingested, refused, tmp_path):
    for site, names in (("north", ["roof"]), ("south", ["roof", "water"])):
        save(source / site / "a.png", photo(site))
        content = {
            "images": [{"id": 1, "file_name": "a.png"}],
            "categories": [{"id": number, "name": name} for number, name in enumerate(names, 1)],
            "annotations": [{"image_id": 1, "category_id": len(names), "segmentation": [[0, 0, 9, 0, 9, 9]]}],
        }
        save(source / site / "labels.json", content)
    assert "do not both list water" in refused()
    assert ingested("--classes", save(tmp_path / "classes.txt", "roof\nwater")).samples == 2
    (source / "north").rename(source / "train")
    (source / "south").rename(source / "val")
    assert ingested().splits == {"train": 1, "val": 1}


@pytest.mark.parametrize("damage", ["cut at a header", "wrong header", "wrong checksum"])
def test_a_damaged_tar_does_not_pass_for_a_smaller_one(source, refused, tmp_path, damage):
    for site in "ab":
        pair(source, f"{site}/images/a.png", f"{site}/masks/a.png")
    with tarfile.open(archive := tmp_path / "a.tar", "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(source / "a", "a")
        second = tar.offset
        tar.add(source / "b", "b")
    whole = archive.read_bytes()
    contents = {
        "cut at a header": whole[: second + 100],
        "wrong header": whole[:second] + b"?" + whole[second + 1 :],
        "wrong checksum": gzip.compress(whole)[:-8] + bytes(8),
    }
    archive.write_bytes(contents[damage])
    assert "Cannot unpack a.tar" in refused(path=archive)


@pytest.mark.parametrize("value", ["2026-13-45", "[" * 600], ids=["odd", "deep"])
def test_yaml_that_python_cannot_hold_is_refused(tmp_path, value):
    with pytest.raises(UserError, match="Cannot read"):
        read_yaml(save(tmp_path / "a.yaml", f"key: {value}"))


def test_text_in_another_encoding_is_refused_as_such(source, refused, tmp_path):
    save(source / "a.png", photo(1))
    labelme = '{"shapes": [{"label": "屋顶", "points": [[1, 1], [9, 1], [9, 9]]}], "imagePath": "a.png"}'
    cvat = '<annotations><image name="a.png" width="60" height="40"><tag label="屋顶"/></image></annotations>'
    for name, text in (("a.json", labelme), ("a.xml", cvat)):
        for encoding in ("gbk", "utf-16"):
            (source / name).write_bytes(text.encode(encoding))
            assert f"{name} is not UTF-8 text. Save it with the encoding UTF-8" in refused()
        (source / name).unlink()
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as zipped:
        zipped.write(source / "a.png", "____.png")
    archive.write_bytes(archive.read_bytes().replace(b"____", "样地".encode("gbk")))
    assert "names in a.zip are in another encoding than UTF-8" in refused(path=archive)


def test_a_jpeg_with_a_hole_is_a_defect(source, refused):
    noise = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    whole = save(source / "images/a.jpg", noise).read_bytes()
    (source / "images/a.jpg").write_bytes(whole[:9000] + whole[13096:])
    save(source / "masks/a.png", noise[..., 0] % 2)
    assert "images/a.jpg is not a readable image" in refused()
