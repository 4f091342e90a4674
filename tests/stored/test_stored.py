"""What each release stored, which every later one must open whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from uavseg import __version__, api
from uavseg.data.dataset import Dataset
from uavseg.data.pixels import pixel_digest, read_pixels
from uavseg.evaluation.evaluate import Evaluation
from uavseg.imaging.bands import RGB
from uavseg.inference.bundle import Bundle
from uavseg.inference.engines.gpu import TorchEngine
from uavseg.inference.segmenter import Segmenter
from uavseg.labelling.store import CaptureStore
from uavseg.storage.paths import storage_path
from uavseg.training.run.info import RunInfo
from uavseg.training.train import train

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.parent for path in HERE.glob("*/dataset/dataset.json"))
DATASETS = sorted(path.parent for path in HERE.glob("*/dataset*/dataset.json"))
BUNDLES = sorted(path.parent for path in HERE.glob("*/bundle-*/bundle.json"))


def named(path):
    return str(path.relative_to(HERE))


def test_this_releases_formats_are_stored():
    assert {HERE / "0.1.0", HERE / __version__} <= set(RELEASES)


@pytest.mark.parametrize("folder", DATASETS, ids=named)
def test_a_dataset_gives_its_pixels_and_labels(folder):
    dataset = Dataset.open(folder)
    assert len(dataset.manifest.samples) == 6
    for sample in dataset.manifest.samples:
        values, labels = dataset.use_file(sample, read_pixels)
        assert pixel_digest(values) == sample.image_digest
        assert (
            tuple(np.bincount(labels.ravel(), minlength=len(dataset.manifest.classes))) == sample.class_pixels
        )


@pytest.mark.parametrize("release", RELEASES, ids=named)
def test_a_checkpoint_resumes(release, tmp_path, capfd):
    copy = shutil.copytree(release, tmp_path / "copy")
    run, data = copy / "unfinished-run", next(copy.glob("pairing"), copy / "dataset")
    state = train(data, run, RunInfo.read(run).settings).state
    assert "Resuming from step 100" in capfd.readouterr().err
    first, *_, stored, resumed = (metrics["loss"] for _, metrics in state.history)
    assert resumed < 1.5 * stored < first


@pytest.mark.parametrize("folder", BUNDLES, ids=named)
def test_a_bundle_gives_its_mask_from_its_graph_and_from_its_weights(folder):
    bundle = Bundle.open(folder)
    dataset = Dataset.open(folder.parent / ("dataset" if bundle.info.bands == RGB else "dataset-bands"))
    rgb, _ = dataset.read(dataset.split("val")[0])
    expected = np.asarray(Image.open(f"{folder}.png"))
    assert len(np.unique(expected)) > 2
    assert (api.load_model(folder, "cpu").class_indices(rgb) == expected).mean() > 0.995
    # These are float, where the graph may be 8-bit.
    assert (Segmenter(bundle.info, TorchEngine(bundle, "cpu")).class_indices(rgb) == expected).mean() > 0.97


@pytest.mark.parametrize("release", RELEASES[1:], ids=named)
def test_a_renamed_model_repeats_its_stored_evaluation(release, tmp_path):
    stored = Evaluation.read(release / "evaluation")
    again = api.evaluate(release / "bundle-residual", release / "dataset", "val", out=tmp_path).evaluation
    assert "roof" in [label.name for label in Bundle.open(release / "bundle-residual").info.classes]
    assert (again.bundle_digest, again.miou) == (stored.bundle_digest, pytest.approx(stored.miou, abs=0.01))


@pytest.mark.parametrize("release", RELEASES[1:], ids=named)
def test_a_captured_frame_opens_and_gets_its_stored_verdict_again(release):
    draft = CaptureStore(storage_path(release / "capture")).read("frame-0000.tar")
    model = api.load_model(release / "bundle-residual", "cpu")
    found = model.segment(model.read(draft.picture, draft.file_name))
    assert (found.ids == draft.ids).mean() > 0.995
    assert found.unfamiliarity.score == pytest.approx(draft.frame.unfamiliarity, rel=0.05)
