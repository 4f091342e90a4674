import io
import shutil
import tarfile
import zipfile

import pytest

from tests.ingest.fakes import pair, save
from uavseg.ingest.source import archives


@pytest.fixture(autouse=True)
def farm(source):
    for name in "abc":
        pair(source, f"images/{name}.jpg", f"masks/{name}.png")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_gives_the_dataset_of_its_folder(source, ingested, tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "farm", kind, tmp_path, "source")
    result = ingested(path=archive, out=tmp_path / "packed")
    assert (result.name, result.digest) == ("farm", ingested().digest)
    assert {path.name for path in (tmp_path / "packed").iterdir()} == {
        "dataset.json",
        "split.json",
        "audit.html",
        "pixels",
    }


def test_archives_inside_archives_are_opened(source, ingested, tmp_path):
    for folder in ("images", "masks"):
        shutil.make_archive(tmp_path / "download" / folder, "zip", source / folder)
    archive = shutil.make_archive(tmp_path / "all", "tar", tmp_path / "download")
    assert ingested(path=archive, out=tmp_path / "packed").digest == ingested().digest


def test_junk_files_and_links_in_circles_change_nothing(source, ingested):
    digest = ingested().digest
    for name in ("images/._a.jpg", "masks/Thumbs.db", ".DS_Store", "__MACOSX/masks/a.png", "images/.x/a.jpg"):
        save(source / name, "litter")
    (source / "images/again").symlink_to(source)
    assert ingested().digest == digest


@pytest.mark.parametrize("member", ["../../../../../escaped.txt", "..\\..\\escaped.txt", "{}/escaped.txt"])
def test_members_never_land_outside(refused, tmp_path, member):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr(member.format(tmp_path), "x")
    assert "outside its own folder" in refused(path=tmp_path / "bad.zip")
    assert not list(tmp_path.rglob("escaped.txt"))


def test_links_in_a_tar_are_not_followed(source, ingested, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    with tarfile.open(tmp_path / "links.tar", "w") as archive:
        archive.add(source, ".")
        link = tarfile.TarInfo("door")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "elsewhere")
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("door/escaped.txt"), io.BytesIO())
    assert ingested(path=tmp_path / "links.tar").samples == 3
    assert not list((tmp_path / "elsewhere").iterdir())


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_limits_and_cut_downloads_are_refused(source, refused, tmp_path, monkeypatch, kind):
    archive = tmp_path / shutil.make_archive(tmp_path / "farm", kind, source)
    for limit, message in (("MAX_FILES", "more than 5 files"), ("MAX_UNPACKED_BYTES", "more than 5 bytes")):
        with monkeypatch.context() as patch:
            patch.setattr(archives, limit, 5)
            assert message in refused(path=archive)
    archive.write_bytes(archive.read_bytes()[:-1000])
    assert f"Cannot unpack {archive.name}" in refused(path=archive)
