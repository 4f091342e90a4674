import shutil
from pathlib import Path

import pytest

import uavseg
from uavseg.training.cache_key import code_version, training_key
from uavseg.training.presets import resolve_settings


@pytest.mark.parametrize(
    ("file", "matters"),
    [
        ("data/crops.py", True),
        ("data/augmentation.py", True),
        ("training/data/sampler.py", True),
        ("imaging/resampling.py", True),
        ("networks/layers.py", True),
        ("registry/gate.py", False),
    ],
)
def test_the_key_follows_the_code_that_decides_the_weights(file, matters, tmp_path, monkeypatch):
    ignore = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(uavseg.__file__).parent, tmp_path / "uavseg", ignore=ignore)
    monkeypatch.setattr(uavseg, "__file__", str(copy / "__init__.py"))
    settings = resolve_settings("fast", {})
    before = training_key(["digest"], settings)
    (copy / file).write_text((copy / file).read_text() + "\n")
    assert (training_key(["digest"], settings) != before) == matters


def test_a_gpu_has_its_own_key_only_while_settings_are_automatic():
    def keys(**values):
        return {training_key(["digest"], resolve_settings("fast", values), on_gpu=gpu) for gpu in (0, 1)}

    assert len(keys()) == len(keys(crop_size=64, batch_size=4)) == 2
    assert len(keys(steps=100, crop_size=64, batch_size=4)) == 1


def test_a_missing_package_has_no_version():
    with pytest.raises(FileNotFoundError, match="surveys"):
        code_version("training", "surveys")
