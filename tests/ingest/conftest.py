from types import SimpleNamespace

import pytest

from tests.ingest.fakes import pixels_of
from uavseg.data.dataset import Dataset
from uavseg.data.pixels import read_pixels


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def ingested(cli, tmp_path, source):
    """Run `uavseg ingest` on `source`, with keywords as settings, and open what it wrote."""

    def run(*options, path=source, out=tmp_path / "out", **settings):
        pairs = [f"--set={key}={value}" for key, value in settings.items()]
        result = cli("ingest", path, "--out", out, "--json", *options, *pairs).json
        dataset = Dataset.open(out)
        samples = {sample.name: sample for sample in dataset.manifest.samples}
        return SimpleNamespace(
            **result,
            pixels=pixels_of(result),
            said=" ".join(result["notes"]),
            manifest=dataset.manifest,
            split_of={name: sample.split for name, sample in samples.items()},
            rgb=lambda name: dataset.read(samples[name])[0],
            stored=lambda name: read_pixels(dataset.pixel_store / samples[name].file)[0],
            labels=lambda name: dataset.read(samples[name])[1],
        )

    return run


@pytest.fixture
def refused(cli, tmp_path, source):
    """Run an ingest that must exit 2 and leave nothing behind, and return its message."""

    def run(*options, path=source, **settings):
        pairs = [f"--set={key}={value}" for key, value in settings.items()]
        message = cli("ingest", path, "--out", tmp_path / "new" / "out", *options, *pairs, expect=2).err
        assert not (tmp_path / "new").exists()
        return message

    return run
