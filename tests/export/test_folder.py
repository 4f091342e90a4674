import os
import stat

import pytest

from tests.registry.painted import write_bundle
from uavseg import api
from uavseg.errors import UserError
from uavseg.inference.bundle import Bundle
from uavseg.storage.atomic import scratch_beside, sole_writer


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


def test_a_rerun_clears_what_a_killed_export_left_and_a_second_writer_is_refused(tmp_path):
    model = write_bundle(tmp_path / "model", metres_per_pixel=0.1)
    out = tmp_path / "exports" / "copy"
    onnx = out.with_name("model.onnx")
    scratch_beside(out).mkdir()
    scratch_beside(onnx).touch()
    api.export(model, out)
    scratch_beside(out / "bundle.json").mkdir()
    api.export(model, out)
    api.export(model, onnx, format="deepness")
    assert not list(out.parent.rglob(".partial-*"))
    with sole_writer(onnx), pytest.raises(UserError, match="Another command is writing"):
        api.export(model, onnx, format="deepness")
