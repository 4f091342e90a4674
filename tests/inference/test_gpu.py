"""What only the GPU engine does. Without a GPU, torch runs the same code on the CPU."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from uavseg.errors import UserError
from uavseg.imaging.reader import read_photo
from uavseg.inference.bundle import Bundle
from uavseg.inference.engines.engine import Engine
from uavseg.inference.engines.fp16 import to_fp16
from uavseg.inference.engines.gpu import TorchEngine
from uavseg.networks.factory import build_network
from uavseg.networks.settings import NetworkSettings

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
WITH_PREVIEW = {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]}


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
    Image.fromarray(ramps).convert(mode).save(
        file, **{"format": "JPEG"} | options, exif=exif, comment=b"\xff\xd9"
    )
    return file.getvalue()


def test_scores_depend_on_neither_the_batch_nor_the_place_in_it(engine):
    engine.batch_size, tiles = 4, noise(4)
    together = engine(tiles)
    for tile, scores in zip(tiles, together, strict=True):
        assert torch.equal(engine([tile])[0], scores)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize(
    "shape",
    [
        {"backbone": "resnet18", "separable": True, "attention": True, "attention_place": "backbone"},
        {"network": "pyramid", "backbone": "mobilenetv3_small_050"},
    ],
)
def test_the_half_copy_scores_as_the_network_does(shape, device):
    torch.manual_seed(0)
    network = build_network(NetworkSettings(pretrained=False, **shape), [4]).requires_grad_(False).to(device)
    images = torch.from_numpy(np.stack(noise(4))).to(device)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.weight.uniform_(0.2, 0.6)
            layer.bias.uniform_(-0.5, 1)
    network.coarse_logits(images // torch.arange(1, 5).view(4, 1, 1, 1).to(images))
    expected = network.eval().coarse_logits(images[:1])
    with torch.autocast(device, torch.float16):
        actual = to_fp16(network).coarse_logits(images[:1])
    assert (actual - expected).abs().max() < 0.03 * expected.abs().max()
    assert torch.equal(network.coarse_logits(images[:1]), expected)


def test_a_tile_that_overflows_half_precision_runs_in_full(engine):
    engine.batch_size, tiles = 2, noise(2)
    expected, quickly = engine(tiles), engine._forward_fp16
    engine._forward_fp16 = lambda batch: [
        each * torch.tensor([1, torch.inf]).view(2, 1, 1, 1).to(expected) for each in quickly(batch)
    ]
    torch.testing.assert_close(engine(tiles), expected, atol=0.2, rtol=0.02)


@pytest.mark.parametrize(
    ("options", "on_device"),
    [
        ({"orientation": 6}, True),
        ({"subsampling": 0}, True),
        (WITH_PREVIEW, True),
        ({"subsampling": 1, "restart_marker_rows": 1}, True),
        ({"progressive": True}, True),
        ({"keep_rgb": True}, False),
        ({"mode": "CMYK"}, False),
        ({"mode": "L"}, False),
    ],
)
def test_the_device_decodes_plain_jpegs_as_pillow_does(engine, options, on_device):
    file, decoded = jpeg(**options), []
    photo = read_photo(
        file, "a", gpu_decoder=lambda file: decoded.append(engine.decode_jpeg(file)) or decoded[0]
    )
    assert [rgb is not None for rgb in decoded] == [True] * on_device
    expected = read_photo(file, "a").rgb
    np.testing.assert_allclose(photo.rgb.astype(int), expected, atol=6)
    np.testing.assert_array_equal(read_photo(file, "a", gpu_decoder=Engine().decode_jpeg).rgb, expected)


@pytest.mark.parametrize("options", [{}, WITH_PREVIEW])
def test_a_truncated_jpeg_never_reaches_the_device(options):
    with pytest.raises(UserError, match="not a readable image"):
        read_photo(jpeg(**options)[:2000], "a", gpu_decoder=pytest.fail)


@settings(max_examples=100)
@given(st.floats(0, 1), st.integers(0, 300), st.binary(max_size=1), st.booleans())
def test_a_damaged_jpeg_fares_as_without_the_device(place, lost, byte, as_marker):
    file, results = bytearray(jpeg()), []
    start = int(place * len(file))
    file[start : start + lost] = b"\xff" * as_marker + byte
    for decoder in (None, Engine().decode_jpeg):
        try:
            results.append(read_photo(bytes(file), "a", gpu_decoder=decoder).rgb.tobytes())
        except UserError as error:
            results.append(str(error))
    assert results[0] == results[1]
