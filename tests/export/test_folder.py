import os
import stat

import pytest

from uavseg import api
from uavseg.inference.bundle import Bundle


def test_an_export_replaces_only_its_own_files_and_keeps_a_link(run, tmp_path):
    first = api.export(run, tmp_path / "v1")
    (tmp_path / "v1" / "notes.txt").write_text("mine")
    (tmp_path / "latest").symlink_to(tmp_path / "v1")
    umask = os.umask(0o027)
    try:
        second = api.export(run, tmp_path / "latest", "towns")
    finally:
        os.umask(umask)
    assert (tmp_path / "latest").is_symlink()
    assert (tmp_path / "v1" / "notes.txt").read_text() == "mine"
    assert Bundle.open(tmp_path / "v1").info.digest == second.info.digest != first.info.digest
    own = [path for path in (tmp_path / "v1").iterdir() if path.name != "notes.txt"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in own} == {0o640}


def test_a_resolution_can_be_added_to_a_trained_model(run, tmp_path):
    trained = Bundle.open(run)
    copy = api.export(run, tmp_path / "model", metres_per_pixel=0.5)
    again = api.export(copy.folder, copy.folder, metres_per_pixel=0.25)
    assert [each.info.metres_per_pixel for each in (trained, copy, again)] == pytest.approx([None, 0.5, 0.25])
    assert again.info.hashes == trained.info.hashes
    again.verify(again.info.digest)
