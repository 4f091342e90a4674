import asyncio
import io

import numpy as np
import pytest
from PIL import Image

from uavseg import api
from uavseg.inference.bundle import Bundle
from uavseg.inference.engines.gpu import TorchEngine
from uavseg.inference.segmenter import Segmenter
from uavseg.training.cost import count_gflops
from uavseg.training.presets import PRESETS, resolve_settings
from uavseg_serving.server.predictor import Predictor

PUBLISHED_MILLIONS = {
    "deeplab": 54.71,
    "deeplab-enhanced": 55.52,
    "fcn": 32.95,
    "unet": 43.93,
    "pspnet": 46.71,
    "hrnet": 29.54,
    "segformer": 27.36,
    "segman": 51.78,
}
pytestmark = pytest.mark.slow
SMALL_BACKBONES = {
    "hrnet": "hrnet_w18_small",
    "segformer": "mit-b0",
    "segman": "segman-t",
    "csn-1": "plain",
    "csn-2": "plain",
}


def test_presets_have_the_published_sizes(cli):
    sizes = {preset["name"]: preset["parameters"] / 1e6 for preset in cli("presets", "--json").json}
    assert set(sizes) == set(PRESETS)
    assert {name: sizes[name] for name in PUBLISHED_MILLIONS} == pytest.approx(PUBLISHED_MILLIONS, rel=0.01)


@pytest.mark.parametrize(("preset", "published"), [("deeplab", 497.49), ("deeplab-enhanced", 563.10)])
def test_flops_are_near_the_papers(preset, published):
    # Padding to multiples of 32 adds 3%, and the paper's count includes BatchNorm.
    assert count_gflops(resolve_settings(preset, {}), 12) == pytest.approx(published, rel=0.03)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_trains_exports_and_is_served_by_the_one_predictor(preset, dataset, scenes, tmp_path):
    backbone = SMALL_BACKBONES.get(preset, "resnet18")
    small = {"steps": 1, "crop_size": 64, "batch_size": 2, "validation_patches": 1, "int8": False}
    api.train(dataset.folder, tmp_path, preset, backbone=backbone, pretrained=False, **small)
    predictor = Predictor(preset, api.load_model(tmp_path))
    photo = (scenes / "images" / "000.jpg").read_bytes()
    png, _ = asyncio.run(predictor(photo))
    mask = Image.open(io.BytesIO(png))
    assert mask.size == (200, 150)
    # The served graph against the weights in torch.
    bundle = Bundle.open(tmp_path)
    expected = Segmenter(bundle.info, TorchEngine(bundle, "cpu"))
    assert (np.asarray(mask) == expected.mask(expected.read(photo, "photo"))).mean() > 0.98
