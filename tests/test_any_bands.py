"""Classes that show only in the thermal and height bands are learnt, scored, predicted and served."""

import io

import numpy as np
import pytest
import rasterio
import requests
from PIL import Image
from rasterio import Affine

from tests.imaging.fakes import save
from tests.models import TINY, served
from uavseg import api
from uavseg.errors import UserError
from uavseg.imaging.bands import band_names

pytestmark = pytest.mark.slow

NAMES = ("red", "green", "blue", "thermal", "height")
BRIEF = TINY | {"steps": 2}


def site(number, altitude):
    """The bands by name, the class ids, and the grid."""
    rng, ids = np.random.default_rng(number), np.zeros((96, 96), np.uint8)
    for value, top in ((1, rng.integers(4, 20)), (2, rng.integers(52, 68))):
        left = rng.integers(2, 24) * 2
        ids[top // 2 * 2 : top // 2 * 2 + 24, left : left + 40] = value
    bands = dict(zip(NAMES, rng.integers(60, 200, (3, 96, 96), np.uint8), strict=False))
    bands["thermal"] = (29_000 + 60 * (ids == 1) + rng.integers(10, size=ids.shape)).astype(np.uint16)
    bands["dsm"] = (altitude + 0.05 * np.arange(96) + 6 * (ids == 2)).astype(np.float32)
    return bands, ids, Affine(0.5, 0, 500_000 + 5000 * number, 0, -0.5, 5_000_000)


def write_site(folder, number, altitude):
    bands, ids, grid = site(number, altitude)
    save(folder / f"site{number}.tif", np.dstack([bands[name] for name in NAMES[:3]]), transform=grid)
    save(folder / f"site{number}_thermal.tif", bands["thermal"], transform=grid)
    save(folder / f"site{number}_dsm.tif", bands["dsm"][::2, ::2], transform=grid @ Affine.scale(2))
    return ids


def write_survey(source):
    for number in range(6):
        ids = write_site(source / "images", number, 300 * number)
        save(source / "masks" / f"site{number}.tif", ids, transform=site(number, 0)[2])
    (source / "classes.csv").write_text("name,id\nground,0\nwarm,1\ntall,2\n")


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    write_survey(source := tmp_path_factory.mktemp("survey"))
    return api.ingest(source, tmp_path_factory.mktemp("dataset"), bands=",".join(NAMES)).folder


@pytest.fixture(scope="module")
def model(survey, tmp_path_factory):
    settings = TINY | {"steps": 80, "int8": True}
    return api.train(survey, tmp_path_factory.mktemp("run"), "csn-2", **settings).bundle


def test_the_model_records_its_bands_and_scores_by_them(cli, model, survey):
    assert band_names(model.info.bands) == NAMES
    assert model.info.int8.int8_miou == pytest.approx(model.info.int8.float_miou, abs=0.03)
    assert cli("evaluate", model.folder, survey, "--json").json["miou"] > 0.85


def test_a_site_at_another_altitude_is_predicted_from_its_files(cli, model, tmp_path):
    ids = write_site(tmp_path / "in", 9, 4000)
    cli("predict", model.folder, tmp_path / "in", "--out", tmp_path / "out", "--overlay")
    with rasterio.open(tmp_path / "out" / "site9.tif") as mask:
        assert (mask.read(1) == ids).mean() > 0.95
    (tmp_path / "in" / "site9_thermal.tif").unlink()
    refusal = cli("predict", model.folder, tmp_path / "in", "--out", tmp_path / "again", expect=2)
    assert "lacks thermal" in refusal.err


def test_rest_picks_the_bands_of_one_file_in_any_order(model, tmp_path):
    bands, ids, grid = site(10, -50)
    names = list(bands)[::-1]
    path = save(tmp_path / "a.tif", np.dstack([bands[name] for name in names]), None, names, transform=grid)
    with served(model.folder, "--name", "m") as url:
        reply = requests.post(url.partition("/v1")[0] + "/v1/models/m:predict", path.read_bytes(), timeout=60)
    assert reply.ok, reply.text
    assert (np.asarray(Image.open(io.BytesIO(reply.content))) == ids).mean() > 0.95


def test_an_rgb_model_gains_bands_by_fine_tuning_and_teaches(survey, tmp_path):
    rgb = api.train(survey, tmp_path / "rgb", "csn-2", **BRIEF, bands="red,green,blue").bundle
    assert (band_names(rgb.info.bands), rgb.info.format_version) == (NAMES[:3], 1)
    settings = BRIEF | {"start_from": rgb.folder, "teacher": rgb.folder, "bands": NAMES}
    assert band_names(api.train(survey, tmp_path / "all", **settings).bundle.info.bands) == NAMES


def test_one_band_is_enough(survey, tmp_path):
    settings = BRIEF | {"bands": "thermal", "augmentation": "csn", "crop_size": 128}
    assert band_names(api.train(survey, tmp_path, "csn-2", **settings).bundle.info.bands) == ("thermal",)


def test_paired_datasets_need_the_main_ones_bands(survey, dataset, tmp_path):
    api.pair(survey, [dataset.folder], tmp_path / "pairing")
    with pytest.raises(UserError, match="--set bands=red,green,blue"):
        api.train(tmp_path / "pairing", tmp_path / "run", "csn-2", **BRIEF)
    api.pair(dataset.folder, [survey], tmp_path / "reversed")
    trained = api.train(tmp_path / "reversed", tmp_path / "run", "csn-2", **BRIEF)
    assert band_names(trained.bundle.info.bands) == NAMES[:3]
