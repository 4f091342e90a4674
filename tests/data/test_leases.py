import shutil

import numpy as np
import pytest
from PIL import Image

from tests.models import TINY, interrupting_at
from uavseg import api
from uavseg.data.dataset import Dataset
from uavseg.data.leases import leased, leased_version
from uavseg.data.synthetic import write_scenes
from uavseg.ingest.settings import IngestSettings
from uavseg.ingest.shared_store import ingest_shared


@pytest.fixture
def source(tmp_path):
    write_scenes(tmp_path / "project" / "source", 5, (96, 72))
    return tmp_path / "project" / "source"


def relabel_and_ingest(source):
    for path in source.glob("masks/*.png"):
        Image.fromarray((np.asarray(Image.open(path)) + 1) % 5).save(path)
    return api.ingest(source, source.parent / "dataset")


def stored(dataset):
    return {str(path.relative_to(dataset.pixel_store)) for path in dataset.pixel_store.glob("??/*")}


@pytest.mark.slow
def test_a_run_survives_another_ingest_and_resumes_on_the_version_it_began_with(source):
    from uavseg.training.presets import resolve_settings
    from uavseg.training.train import train

    first, run = api.ingest(source, source.parent / "dataset"), source.parent / "run"
    settings = resolve_settings("csn-2", TINY | {"steps": 6, "validate_every": 2, "checkpoint_steps": 2})
    with pytest.raises(KeyboardInterrupt):
        train(first.folder, run, settings, interrupting_at(4))
    second = relabel_and_ingest(source)
    assert stored(second) == first.manifest.files | second.manifest.files != second.manifest.files

    resumed = train(second.folder, run, settings)
    assert (resumed.state.step, resumed.bundle.info.lineage.datasets[0].digest) == (6, first.manifest.digest)
    assert stored(api.ingest(source, second.folder)) == second.manifest.files


def test_a_lease_follows_a_moved_project_and_ends_with_its_run(source, tmp_path):
    first = api.ingest(source, source.parent / "dataset")
    (run := source.parent / "run").mkdir()
    with pytest.raises(KeyboardInterrupt), leased([first], str(run)):
        raise KeyboardInterrupt
    project = source.parent.rename(tmp_path / "renamed")
    second = relabel_and_ingest(project / "source")
    kept = leased_version(second, [first.manifest.digest])
    assert kept.manifest == first.manifest
    assert all(kept.read(sample)[1].shape == (72, 96) for sample in kept.manifest.samples)

    shutil.rmtree(project / "run")
    assert stored(api.ingest(project / "source", second.folder)) == second.manifest.files


def test_a_shared_pixel_store_is_found_after_its_workspace_has_moved(source, tmp_path, monkeypatch):
    monkeypatch.setenv("UAVSEG_HOME", str(tmp_path / "home"))
    dataset = ingest_shared(str(source), tmp_path / "home" / "runs" / "dataset", IngestSettings())
    pixels = dataset.read(sample := dataset.manifest.samples[0])[0]
    moved = (tmp_path / "home").rename(tmp_path / "moved")
    np.testing.assert_array_equal(Dataset.open(moved / "runs" / "dataset").read(sample)[0], pixels)


@pytest.mark.slow
def test_an_ingest_before_the_first_step_leaves_the_run_its_pixels(source, monkeypatch):
    from uavseg.training.build import TrainingInputs

    def build_after_an_ingest(*arguments, build=TrainingInputs.build_trainer, **options):
        relabel_and_ingest(source)
        return build(*arguments, **options)

    first = api.ingest(source, source.parent / "dataset")
    monkeypatch.setattr(TrainingInputs, "build_trainer", build_after_an_ingest)
    trained = api.train(first.folder, source.parent / "run", "csn-2", **TINY, steps=2)
    assert trained.bundle.info.lineage.datasets[0].digest == first.manifest.digest
    assert not (first.folder / "in-use").exists()
