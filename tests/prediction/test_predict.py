import json
import shutil

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image

from uavseg.data.synthetic import CLASS_COLOURS, draw_scene


def save_scene(path, seed=500):
    rgb, labels = draw_scene(seed, 210, 131)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb).save(path)
    return labels


@pytest.mark.slow
def test_a_photo_gives_a_palette_png_of_ids(cli, run, tmp_path):
    truth = save_scene(tmp_path / "Frame 1.JPG")
    cli("predict", run, tmp_path / "Frame 1.JPG", "--out", tmp_path / "out")
    mask = Image.open(tmp_path / "out" / "Frame 1.png")
    assert mask.mode == "P"
    assert (np.asarray(mask) == truth).mean() > 0.85
    assert mask.getpalette()[:15] == [value for colour in CLASS_COLOURS.values() for value in colour]


@pytest.mark.slow
def test_a_georeferenced_raster_keeps_its_grid_and_its_gaps(cli, run, tmp_path):
    rgb, truth = draw_scene(501, 180, 140)
    alpha = np.full(truth.shape, 255, np.uint8)
    alpha[:30] = 0
    grid = {"crs": "EPSG:32615", "transform": rasterio.Affine(0.5, 0, 576000, 0, -0.5, 5188000)}
    with rasterio.open(
        tmp_path / "site.tif",
        "w",
        "GTiff",
        180,
        140,
        4,
        dtype="uint8",
        photometric="rgb",
        alpha="yes",
        **grid,
    ) as file:
        file.write(np.stack([*rgb.transpose(2, 0, 1), alpha]))
    cli("predict", run, tmp_path / "site.tif", "--out", tmp_path / "out", "--set", "resample=false")
    with rasterio.open(tmp_path / "out" / "site.tif") as file:
        mask = file.read(1, masked=True)
        assert (file.crs, file.transform) == (grid["crs"], grid["transform"])
    assert np.array_equal(mask.mask, alpha == 0)
    assert (mask == truth).mean() > 0.85


@pytest.mark.slow
def test_a_damaged_or_newer_bundle_is_refused(cli, run, scenes, tmp_path):
    bundle = shutil.copytree(run / "bundle", tmp_path / "bundle")
    command = "predict", bundle, scenes / "images", "--out", tmp_path / "out", "--device", "cpu"
    with (bundle / "model.onnx").open("ab") as file:
        file.write(b"\0")
    assert "model.onnx" in cli(*command, expect=2).err
    info = json.loads((bundle / "bundle.json").read_text())
    (bundle / "bundle.json").write_text(json.dumps(info | {"format_version": 99}))
    assert "Upgrade" in cli(*command, expect=2).err
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.slow
def test_a_missing_gpu_is_not_replaced_by_the_cpu(cli, run, scenes, tmp_path):
    assert (
        "no GPU"
        in cli("predict", run, scenes / "images", "--out", tmp_path, "--device", "cuda", expect=2).err
    )
