"""What each release stored, which every later one must open whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from uavseg import api
from uavseg.data.dataset import Dataset
from uavseg.data.pixels import pixel_digest
from uavseg.inference.bundle import Bundle
from uavseg.inference.engines.gpu import TorchEngine
from uavseg.inference.segmenter import Segmenter
from uavseg.training.run.info import RunInfo
from uavseg.training.train import train

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.parent for path in HERE.glob("*/dataset/dataset.json"))
BUNDLES = sorted(path.parent for path in HERE.glob("*/bundle-*/bundle.json"))


def named(path):
    return str(path.relative_to(HERE))


def test_this_releases_formats_are_stored():
    assert HERE / "0.1.0" in RELEASES


@pytest.mark.parametrize("release", RELEASES, ids=named)
def test_a_dataset_gives_its_pixels_and_labels(release):
    dataset = Dataset.open(release / "dataset")
    assert len(dataset.manifest.samples) == 6
    for sample in dataset.manifest.samples:
        rgb, labels = dataset.read(sample)
        assert pixel_digest(rgb) == sample.image_digest
        assert tuple(np.bincount(labels.ravel(), minlength=5)) == sample.class_pixels


@pytest.mark.parametrize("release", RELEASES, ids=named)
def test_a_checkpoint_resumes(release, tmp_path, capfd):
    run = shutil.copytree(release / "unfinished-run", tmp_path / "run")
    state = train(release / "dataset", run, RunInfo.read(run).settings).state
    assert "Resuming from step 100" in capfd.readouterr().err
    first, *_, stored, resumed = (metrics["loss"] for _, metrics in state.history)
    assert resumed < 1.5 * stored < first


@pytest.mark.parametrize("folder", BUNDLES, ids=named)
def test_a_bundle_gives_its_mask_from_its_graph_and_from_its_weights(folder):
    dataset, bundle = Dataset.open(folder.parent / "dataset"), Bundle.open(folder)
    rgb, _ = dataset.read(dataset.split("val")[0])
    expected = np.asarray(Image.open(f"{folder}.png"))
    assert len(np.unique(expected)) > 2
    assert (api.load_model(folder, "cpu").class_indices(rgb) == expected).mean() > 0.995
    # These are float, where the graph may be 8-bit.
    assert (Segmenter(bundle.info, TorchEngine(bundle, "cpu")).class_indices(rgb) == expected).mean() > 0.97
