import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.control import GroundControlPoint

from tests.prediction.fakes import band, outputs, rows_of, save_mosaic, save_video
from tests.registry.painted import paint, write_bundle
from uavseg import api
from uavseg.prediction.raster.predict import MaskWriter


@pytest.fixture(scope="module")
def flagging(tmp_path_factory):
    return write_bundle(tmp_path_factory.mktemp("flag") / "model", metres_per_pixel=0.5, flag=True)


def site(grey_from):
    """Familiar on the left, then grey, and without data in its last 192 rows."""
    rgb, valid = paint(0, 800, 704)[0], np.ones((704, 800), bool)
    rgb[:, grey_from:], valid[512:] = 128, False
    return rgb, valid


def test_unfamiliar_photos_are_named_and_ranked_first(cli, flagging, model, tmp_path):
    (tmp_path / "in").mkdir()
    for name, rgb in {"a": paint(0)[0], "black": np.zeros((70, 90, 3), np.uint8), "c": paint(1)[0]}.items():
        Image.fromarray(rgb).save(tmp_path / "in" / f"{name}.png")
    arguments = "predict", flagging, tmp_path / "in", "--out", tmp_path / "out"
    assert cli(*arguments, "--json").json["unfamiliar"] == [str(tmp_path / "in/black.png")]
    assert "black.png" in cli(*arguments).out
    rows = rows_of(tmp_path / "out/photos.csv")
    assert [row["unfamiliar"] for row in rows] == ["false", "true", "false"]
    assert (rows[1]["rank"], float(rows[1]["unfamiliarity"]) > 1) == ("1", True)
    assert (tmp_path / "out/photos.html").read_text().count("<b>unfamiliar</b>") == 1

    assert api.predict(model, tmp_path / "in", tmp_path / "older").unfamiliar == []
    assert {row["unfamiliar"] + row["unfamiliarity"] for row in rows_of(tmp_path / "older/photos.csv")} == {
        ""
    }


@pytest.mark.parametrize(("grey_from", "listed"), [(660, False), (480, True), (96, True)])
def test_a_raster_gets_a_map_and_a_share(flagging, tiles, tmp_path, grey_from, listed):
    path = save_mosaic(tmp_path / "site.tif", *site(grey_from))
    first, ran = api.predict(flagging, path, tmp_path / "out"), len(tiles)
    assert first.unfamiliar == [str(path)] * listed
    assert (first.unfamiliar_shares[str(path)] > 0.25) == listed
    assert first.unfamiliar_shares == {str(path): pytest.approx(1 - grey_from / 800, abs=0.13)}
    with rasterio.open(tmp_path / "out/site.unfamiliar.tif") as scores, rasterio.open(path) as source:
        assert (scores.bounds, scores.crs) == (pytest.approx(source.bounds), source.crs)
        left, right, no_data = scores.sample([source.xy(50, 50), source.xy(50, 780), source.xy(690, 50)])
        assert left < 1 < right
        assert np.isnan(no_data)
        assert float(scores.tags()["UNFAMILIAR_SHARE"]) == first.unfamiliar_shares[str(path)]
    assert api.predict(flagging, path, tmp_path / "out").unfamiliar_shares == first.unfamiliar_shares
    assert len(tiles) == ran


@pytest.mark.slow
def test_the_map_is_the_same_in_blocks_and_after_an_interruption(flagging, request, monkeypatch, tmp_path):
    path = save_mosaic(tmp_path / "site.tif", *site(400))
    api.predict(flagging, path, tmp_path / "whole")
    request.getfixturevalue("small_blocks")
    store = MaskWriter._store

    def failing(self, parts, box, planes):
        if box[:2] == (256, 256):
            raise KeyboardInterrupt
        store(self, parts, box, planes)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MaskWriter, "_store", failing)
        api.predict(flagging, path, tmp_path / "blocks")
    assert any("Resuming" in note for note in api.predict(flagging, path, tmp_path / "blocks").notes)
    np.testing.assert_array_equal(
        *(band(tmp_path / out / "site.unfamiliar.tif") for out in ("whole", "blocks"))
    )


def test_the_map_keeps_control_points(flagging, tmp_path):
    points = [
        GroundControlPoint(row, col, 576000 + col, 5188000 - row) for row in (0, 128) for col in (0, 224)
    ]
    path = save_mosaic(tmp_path / "site.tif", paint(0, 224, 128)[0], gcps=points, transform=None)
    api.predict(flagging, path, tmp_path / "out")
    with rasterio.open(tmp_path / "out/site.unfamiliar.tif") as scores:
        corner = scores.gcps[0][-1]
        assert (corner.row, corner.col, corner.x) == (*scores.shape, 576224)


def test_a_model_without_a_reference_leaves_no_map(flagging, model, tmp_path):
    path = save_mosaic(tmp_path / "site.tif", paint(0)[0])
    api.predict(flagging, path, tmp_path / "out")
    assert api.predict(model, path, tmp_path / "out").unfamiliar_shares == {}
    assert "site.unfamiliar.tif" not in outputs(tmp_path / "out")


def test_a_videos_frames_are_judged(flagging, tmp_path):
    path = save_video(tmp_path / "pass.avi", [paint(0, 96, 64)[0], *np.zeros((3, 64, 96, 3), np.uint8)])
    for _ in range(2):
        result = api.predict(flagging, path, tmp_path / "out", frame_step=1)
        assert (result.unfamiliar, result.unfamiliar_shares) == ([str(path)], {str(path): 0.75})
    assert [row["unfamiliar"] for row in rows_of(tmp_path / "out/pass.frames.csv")] == ["false"] + [
        "true"
    ] * 3
