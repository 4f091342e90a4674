import pytest

from tests.prediction.fakes import colour_model
from uavseg.inference import tta
from uavseg.prediction.raster import areas, predict, regions


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """It learnt at 0.5 m a pixel."""
    return colour_model(tmp_path_factory.mktemp("colours") / "bundle", 0.5)


@pytest.fixture
def small_blocks(monkeypatch):
    """Small rasters then have as many block edges as large ones. In memory they stay a single pass."""
    monkeypatch.setattr(predict, "stripe_width", lambda *_: 256)
    monkeypatch.setattr(predict, "BLOCK_ROWS", 256)
    monkeypatch.setattr(regions, "BLOCK", 100)
    monkeypatch.setattr(areas, "BLOCK", 100)


@pytest.fixture
def tiles(monkeypatch):
    """Gets an entry for each tile that is run."""
    seen, view = [], tta._view

    def counted(engine, stride, batch, *arguments):
        seen.extend(tile.shape for tile in batch)
        return view(engine, stride, batch, *arguments)

    monkeypatch.setattr(tta, "_view", counted)
    return seen
