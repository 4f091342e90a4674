"""Small datasets and one quickly trained model that many tests share."""

import json
import subprocess
import sys
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
from PIL import Image

from uavseg import api
from uavseg.data.synthetic import BUILDING, ROAD, draw_scene, write_scenes

# A narrow U-Net learns the generated scenes in seconds.
TINY = {
    "width": 8,
    "crop_size": 64,
    "batch_size": 4,
    "learning_rate": 0.01,
    "augmentation": "aerial",
    "validation_patches": 8,
    "validate_every": 0,
    "patches": 0,
    "int8": False,
}


def as_options(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def interrupting_at(last_step):
    """A tracker for `train` that presses Ctrl-C when this step is logged."""

    def log(step, metrics):
        if step == last_step:
            raise KeyboardInterrupt

    return lambda run: nullcontext((None, log))


@contextmanager
def served(model, *options):
    """The URL of a real `uavseg serve`."""
    command = [sys.executable, "-m", "uavseg_cli", "serve", str(model), "--port", "0", "--json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources") / "scenes"
    write_scenes(folder, 12, (200, 150))
    return folder


@pytest.fixture(scope="session")
def towns(tmp_path_factory):
    """Other classes, ids that are not row numbers, and images smaller than a crop."""
    folder = tmp_path_factory.mktemp("sources") / "towns"
    (folder / "images").mkdir(parents=True)
    (folder / "masks").mkdir()
    for index in range(10):
        rgb, labels = draw_scene(100 + index, 90 + index, 56)
        Image.fromarray(rgb).save(folder / "images" / f"{index}.png")
        ids = np.select([labels == ROAD, labels == BUILDING], [40, 80], 10).astype(np.uint8)
        Image.fromarray(ids).save(folder / "masks" / f"{index}.png")
    (folder / "classes.csv").write_text("name,id\nopen <i>land</i>,10\nRoad,40\nroof,80\n")
    return folder


@pytest.fixture(scope="session")
def dataset(scenes, tmp_path_factory):
    return api.ingest(scenes, tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="session")
def other_dataset(towns, tmp_path_factory):
    return api.ingest(towns, tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="session")
def run(dataset, other_dataset, tmp_path_factory):
    """A finished run with a head for each dataset."""
    folder = tmp_path_factory.mktemp("trained")
    api.pair(dataset.folder, [other_dataset.folder], folder / "pairing")
    api.train(folder / "pairing", folder / "run", "csn-2", **TINY, steps=120)
    return folder / "run"
