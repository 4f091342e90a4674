from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from uavseg.classes import LabelClass
from uavseg.imaging.resampling import rescaled, resize_pixels
from uavseg.imaging.types import Photo, Resolution
from uavseg.inference.bundle import GRAPH_FILE, Bundle, Tiling
from uavseg.inference.engines.array_backend import NUMPY
from uavseg.inference.engines.engine import Engine, FloatEngine, Outputs
from uavseg.inference.engines.gpu import TorchBackend, TorchEngine
from uavseg.inference.segmenter import Segmenter
from uavseg.inference.tiling import Axis
from uavseg.inference.tta import TTAConfig
from uavseg.inference.upsampling import Taps, full_size_strips

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


class ColourEngine(Engine):
    """Scores are each cell's mean colour, so that tiling must change nothing."""

    name, batch_size = "colour", 3

    def __init__(self, stride, arrays=NUMPY):
        self.stride, self.arrays, self.tiles = stride, arrays, []

    def run(self, tiles):
        return Outputs(self.logits(tiles))

    def logits(self, tiles):
        self.tiles += list(tiles)
        return F.avg_pool2d(
            torch.from_numpy(np.stack(tiles)).permute(0, 3, 1, 2).float(), self.stride
        ).numpy()


def segmenter(engine, size=64, overlap=16, scale=(1, 1), **views):
    tiling = Tiling(size=size, overlap=overlap, stride=engine.stride, scale=scale)
    classes = [LabelClass(name=str(index), id=index, colour=(0, 0, 0)) for index in range(3)]
    info = SimpleNamespace(tiling=tiling, classes=classes, metres_per_pixel=1)
    return Segmenter(info, engine, TTAConfig(**views))


def assert_is_argmax(indices, scores):
    """Up to ties that rounding may break either way."""
    assert indices.shape == scores.shape[1:]
    chosen = np.take_along_axis(scores, indices[None].astype(int), 0)[0]
    np.testing.assert_allclose(chosen, scores.max(0), atol=0.01)


@given(st.integers(1, 9000), st.sampled_from([64, 96, 256, 512, 1024]), st.floats(0, 0.5))
def test_tiles_cover_the_side_with_weights_that_sum_to_one(side, size, overlap):
    axis = Axis.cover(side, Tiling(size=size, overlap=round(size * overlap), stride=4, scale=(1, 1)))
    total = np.zeros(axis.length // 4)
    for start, weights in zip(axis.starts, axis.weights, strict=True):
        total[start // 4 : (start + axis.tile) // 4] += weights
    np.testing.assert_allclose(total, 1, rtol=1e-5)
    assert side <= axis.length <= max(side + 31, 64)
    assert axis.tile <= 1.5 * size + 31
    assert (axis.tile - np.diff(axis.starts) >= round(size * overlap)).all()


@given(
    st.integers(1, 300), st.integers(1, 300), st.sampled_from([1, 2, 4, 16, 32]), st.sampled_from([0, 16, 32])
)
def test_tiled_equals_one_pass(width, height, stride, overlap):
    rgb = np.random.default_rng(width).integers(256, size=(height, width, 3), dtype=np.uint8)
    padding = [(0, max(64 - side, -side % 32)) for side in (height, width)]
    coarse = ColourEngine(stride)(np.pad(rgb, [*padding, (0, 0)], "symmetric")[None])
    full = F.interpolate(torch.from_numpy(coarse), scale_factor=stride, mode="bilinear")[0].numpy()
    indices = segmenter(ColourEngine(stride), overlap=overlap).class_indices(rgb)
    assert_is_argmax(indices, full[:, :height, :width])


@given(st.integers(1, 150), st.integers(1, 150), st.integers(1, 12))
def test_upsampling_by_any_factor_matches_torch(width, height, band_count):
    grid = np.random.default_rng(height).normal(size=(5, 12, 9)).astype(np.float32)
    across, down = Taps.of(0, width, width / 9, 9), Taps.of(0, height, height / 12, 12)
    needed = grid[:, down.cells][..., across.cells]
    bands = np.array_split(needed, min(band_count, len(down.cells)), axis=1)
    indices = np.concatenate(list(full_size_strips(NUMPY, bands, across, down)), axis=1)[0]
    assert_is_argmax(
        indices, F.interpolate(torch.from_numpy(grid)[None], (height, width), mode="bilinear")[0].numpy()
    )


class ContextEngine(ColourEngine):
    """Scores depend on the whole tile, as a network's do, so any other tiling gives other scores."""

    def logits(self, tiles):
        scores = super().logits(tiles)
        return self.arrays.put((scores - scores[..., :1, :1] + scores[..., ::-1, ::-1]) / 50)


resolutions = st.sampled_from([None, 0.13, 0.5, 0.77, 1.9, 3.3])


@pytest.mark.parametrize("device", DEVICES)
@given(st.data(), resolutions, st.sampled_from([1, 4, 16]), st.sampled_from([0, 16, 40]))
def test_any_window_equals_that_part_of_the_whole(device, data, resolution, stride, overlap):
    most = int(400 / (resolution or 1) ** 0.7)
    width, height = data.draw(st.integers(1, most)), data.draw(st.integers(1, most))
    left, top = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    box = left, top, data.draw(st.integers(1, width - left)), data.draw(st.integers(1, height - top))
    photo = Photo(np.random.default_rng(width).integers(256, size=(height, width, 3), dtype=np.uint8))
    model, confidence = segmenter(ContextEngine(stride), overlap=overlap), np.empty((height, width), np.uint8)
    whole = np.stack([model.class_indices(photo.rgb, confidence, resolution), confidence])
    in_torch = segmenter(ContextEngine(stride, TorchBackend(device)), overlap=overlap)
    windows = [
        np.concatenate(
            list(each.strips(photo.window, (width, height), box, Resolution(resolution), True)), axis=1
        )
        for each in (model, in_torch)
    ]
    np.testing.assert_array_equal(windows[0], whole[:, top : top + box[3], left : left + box[2]])
    np.testing.assert_array_equal(windows[1][0], windows[0][0])
    np.testing.assert_allclose(windows[1][1].astype(int), windows[0][1], atol=1)


@given(st.integers(1, 200), resolutions, st.sampled_from([1, 4, 16]), st.sampled_from([0, 16]))
def test_empty_tiles_do_not_run_and_change_no_pixel(edge, resolution, stride, overlap):
    width = int(1500 / min(1, resolution or 1) ** 0.5)
    rgb = np.random.default_rng(edge).integers(256, size=(70, width, 3), dtype=np.uint8)
    valid, results = np.broadcast_to(np.arange(width) < edge, rgb.shape[:2]), []
    for photo in (Photo(rgb, valid, resolution), Photo(rgb, None, resolution)):
        engine, confidence = ContextEngine(stride), np.empty(valid.shape, np.uint8)
        ids = segmenter(engine, overlap=overlap).mask(photo, confidence)
        results.append((np.stack([ids, confidence]), len(engine.tiles)))
    (holed, few), (full, many) = results
    np.testing.assert_array_equal(holed[:, valid], full[:, valid])
    assert (holed[:, ~valid].T == (255, 0)).all()
    assert few < many / 2


@given(st.integers(1, 1500), st.integers(1, 1500))
def test_rescaling_in_pieces_matches_rescaling_at_once(width, new_width):
    ramp = np.abs(np.arange(width) * min(4, 4 * new_width / width) % 400 - 200).astype(np.uint8)
    rgb = np.ascontiguousarray(np.broadcast_to(ramp[None, :, None], (3, width, 3)))
    pieces = rescaled(Photo(rgb).window, (width, 3), (new_width, 3))((0, 0, new_width, 3))
    np.testing.assert_allclose(pieces.rgb.astype(int), resize_pixels(rgb, new_width, 3), atol=3)


def test_a_tiles_poor_edges_leave_no_seam():
    class WrongAtEdges(ColourEngine):
        def logits(self, tiles):
            scores = super().logits(tiles)
            scores[:, 1, :, [0, -1]] += 300
            return scores

    red = np.zeros((64, 480, 3), np.uint8) + np.uint8([200, 0, 0])
    assert not segmenter(WrongAtEdges(4), 128, 32).class_indices(red)[:, 8:-8].any()
    assert segmenter(WrongAtEdges(4), 96, 0).class_indices(red)[:, 8:-8].any()


@pytest.mark.parametrize(
    ("options", "runs"),
    [({"scale": (0.5, 0.25)}, 1), ({"flip": True}, 2), ({"scales": (0.5, 1, 1.5), "flip": True}, 6)],
)
def test_rescaled_and_mirrored_views_land_on_the_same_pixels(options, runs):
    truth = np.zeros((256, 192), np.uint8)
    truth[:96, :64], truth[160:, 96:] = 1, 2
    engine = ColourEngine(4)
    indices = segmenter(engine, 256, **options).class_indices(np.eye(3, dtype=np.uint8)[truth] * 200)
    assert (indices == truth).mean() > 0.995
    assert len(engine.tiles) == runs
    assert not all(tile.shape[:2] == truth.shape and tile[0, 0, 1] for tile in engine.tiles)


def test_scores_that_are_not_finite_give_no_mask():
    class Broken(ColourEngine):
        def logits(self, tiles):
            return super().logits(tiles) * np.nan

    with pytest.raises(FloatingPointError):
        segmenter(Broken(4)).class_indices(np.zeros((64, 64, 3), np.uint8))


@pytest.mark.parametrize("device", DEVICES)
def test_the_torch_engine_agrees_with_onnx_runtime(run, dataset, device):
    bundle, (rgb, _) = Bundle.open(run), dataset.read(dataset.split("val")[0])
    masks = [
        Segmenter(bundle.info, e).class_indices(rgb)
        for e in (FloatEngine(bundle.folder / GRAPH_FILE), TorchEngine(bundle, device))
    ]
    assert (masks[0] == masks[1]).mean() > 0.999
