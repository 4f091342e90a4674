"""What only the GPU engine does. Without a GPU, torch runs the same code on the CPU."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from uavseg.errors import UserError
from uavseg.images import read_photo
from uavseg.inference.bundle import Bundle
from uavseg.inference.gpu import RUNS_BEFORE_A_GRAPH, TorchEngine

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def engine(request, run):
    return TorchEngine(Bundle.open(run), request.param)


def noise(count):
    return list(np.random.default_rng(0).integers(256, size=(count, 64, 96, 3), dtype=np.uint8))


def jpeg(mode="RGB", orientation=1, **options):
    rows, columns = np.mgrid[:203, :301]
    ramps = np.dstack([rows, columns // 2, 255 - rows]).astype(np.uint8)
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    # The comment holds an end mark, as a camera's thumbnail does.
    Image.fromarray(ramps).convert(mode).save(file, "JPEG", exif=exif, comment=b"\xff\xd9", **options)
    return file.getvalue()


def test_scores_depend_on_neither_the_batch_nor_earlier_runs(engine):
    engine.batch_size, tiles = 4, noise(4)
    together = engine(tiles)
    for run in range(RUNS_BEFORE_A_GRAPH + 4):
        assert torch.equal(engine([tiles[run % 4]])[0], together[run % 4])


def test_a_tile_that_overflows_half_precision_runs_in_full(engine):
    engine.batch_size, tiles = 2, noise(2)
    expected, quickly = engine(tiles), engine._quickly
    engine._quickly = lambda batch: (
        quickly(batch) * torch.tensor([1, torch.inf]).view(2, 1, 1, 1).to(expected)
    )
    torch.testing.assert_close(engine(tiles), expected, atol=0.2, rtol=0.02)


@pytest.mark.parametrize(
    ("options", "on_device"),
    [
        ({"orientation": 6}, True),
        ({"subsampling": 0}, True),
        ({"subsampling": 1}, True),
        ({"progressive": True}, False),
        ({"keep_rgb": True}, False),
        ({"mode": "CMYK"}, False),
        ({"mode": "L"}, False),
    ],
)
def test_the_device_decodes_plain_jpegs_as_pillow_does(engine, options, on_device):
    file, decoded = jpeg(**options), []
    photo = read_photo(file, "a", None, lambda file: decoded.append(engine.decode_jpeg(file)) or decoded[0])
    assert [rgb is not None for rgb in decoded] == [True] * on_device
    np.testing.assert_allclose(photo.rgb.astype(int), read_photo(file, "a").rgb, atol=6)


def test_a_truncated_jpeg_never_reaches_the_device():
    with pytest.raises(UserError, match="truncated"):
        read_photo(jpeg()[:-500], "a", None, pytest.fail)
