import shutil

import pytest
import torch

from uavseg.errors import UserError
from uavseg.training import hardware
from uavseg.training.presets import resolve_settings


@pytest.fixture
def choose(monkeypatch, tmp_path):
    (tmp_path / "Python.h").touch()
    monkeypatch.setattr(hardware.sysconfig, "get_path", lambda name: tmp_path)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))

    def choose(device, world_size, steps, asked):
        monkeypatch.setattr(hardware, "world_size", lambda: world_size)
        values = {"steps": steps, "batch_size": 8, "crop_size": 512, "acceleration": asked}
        return hardware._acceleration(resolve_settings("fast", values), device)

    return choose


@pytest.mark.parametrize(
    ("device", "world_size", "steps", "expected"),
    [
        ("cpu", 1, 50_000, "none"),
        ("cuda", 1, 1000, "graph"),
        ("cuda", 1, 12_000, "compile"),
        ("cuda", 2, 12_000, "none"),
        ("cuda", 2, 20_000, "compile"),
    ],
)
def test_a_run_is_compiled_if_each_gpu_has_enough_work(choose, device, world_size, steps, expected):
    assert choose(device, world_size, steps, "auto") == expected


@pytest.mark.parametrize(("device", "world_size", "asked"), [("cpu", 1, "compile"), ("cuda", 2, "graph")])
def test_what_the_hardware_cannot_do_is_refused(choose, device, world_size, asked):
    with pytest.raises(UserError, match=f"acceleration={asked} needs"):
        choose(device, world_size, 1000, asked)
