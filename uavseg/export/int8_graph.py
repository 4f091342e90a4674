"""Gives convolutions and linear layers 8-bit inputs and weights. Sums, gates and logits stay float.

ONNX Runtime's quantiser corrects no bias and NNCF's clips the ranges; both changed more pixels of a mask.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from uavseg.export.channels_first import channels_first
from uavseg.export.graph_editor import GraphEditor
from uavseg.inference.engines.onnx import open_session

# Without VNNI a processor adds pairs of products in 16 bits, which weights of 8 bits can overflow.
LARGEST_WEIGHT = 63
TINY = 1e-8
CHANNEL_AXES = {"Conv": 1, "MatMul": -1}


@dataclass(frozen=True)
class ActivationStats:
    """What a tensor held during calibration. The range takes in zero, with which convolutions pad."""

    low: float
    high: float
    channel_means: np.ndarray
    channel_variances: np.ndarray

    @property
    def step(self) -> float:
        return max(self.high - self.low, TINY) / 255


def _observe(
    model: onnx.ModelProto, channel_axes: dict[str, int], crops: Iterable[np.ndarray]
) -> list[ActivationStats]:
    def describe(tensor: np.ndarray, channels: int) -> tuple[np.ndarray, ...]:
        others = tuple(np.delete(np.arange(tensor.ndim), channels))
        return tensor.min(), tensor.max(), tensor.mean(others), tensor.var(others)

    probe, names = onnx.ModelProto(), list(channel_axes)
    probe.CopyFrom(model)
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = open_session(probe.SerializeToString())
    by_crop = [
        list(map(describe, session.run(names, {"images": crop[None]}), channel_axes.values()))
        for crop in crops
    ]
    by_tensor = (zip(*rows, strict=True) for rows in zip(*by_crop, strict=True))
    return [
        ActivationStats(
            min(0, *lows), max(0, *highs), np.mean(means, 0), np.mean(variances, 0) + np.var(means, 0)
        )
        for lows, highs, means, variances in by_tensor
    ]


def _per_weight(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A value for each input channel, laid out like `weight`, whose convolution may be grouped."""
    groups = values.reshape(-1, weight.shape[1])
    return np.repeat(groups, len(weight) // len(groups), axis=0)[..., None, None]


def _noise(stats: ActivationStats, weight: np.ndarray) -> float:
    """The share of a convolution's output variance that the rounding of its input would be."""
    signal = (weight**2 * _per_weight(stats.channel_variances, weight)).sum((1, 2, 3))
    noise = (weight**2).sum((1, 2, 3)) * stats.step**2 / 12
    return float(np.mean(noise / (signal + noise + TINY)))


class _Rewriter(GraphEditor):
    def filters(self, node: onnx.NodeProto) -> np.ndarray | None:
        """The weights of a convolution, or those of a linear layer laid out like them."""
        weight = self.constants.get(node.input[1]) if node.op_type in CHANNEL_AXES else None
        if weight is None or weight.ndim != (4 if node.op_type == "Conv" else 2):
            return None
        return weight if node.op_type == "Conv" else weight.T[..., None, None]

    def round_input(
        self, tensor: str, stats: ActivationStats, readers: Sequence[tuple[onnx.NodeProto, np.ndarray]]
    ) -> None:
        step = np.array(stats.step, np.float32)
        grid = self.constant(step), self.constant(np.array(np.rint(-stats.low / step), np.uint8))
        rounded = self.add("DequantizeLinear", self.add("QuantizeLinear", tensor, *grid), *grid)
        for node, weight in readers:
            steps = np.maximum(np.abs(weight).max((1, 2, 3), keepdims=True), TINY) / LARGEST_WEIGHT
            whole = np.rint(weight / steps)
            linear = node.op_type == "MatMul"
            laid_out = whole[..., 0, 0].T if linear else whole
            stored = laid_out.astype(np.int8), steps.ravel(), np.zeros(len(whole), np.int8)
            node.input[:2] = (
                rounded,
                self.add("DequantizeLinear", *map(self.constant, stored), axis=int(linear)),
            )
            if not linear:
                # Rounding errors do not cancel on inputs with a mean, so the bias takes up what is left.
                left = ((weight - whole * steps) * _per_weight(stats.channel_means, weight)).sum((1, 2, 3))
                bias = self.constants[node.input[2]] if len(node.input) > 2 else 0
                node.input[2:] = [self.constant(bias + left)]


def quantise(model: onnx.ModelProto, crops: Iterable[np.ndarray], most_noise: float = 1) -> onnx.ModelProto:
    """Calibrate on `crops`. A convolution with more than `most_noise` stays float. `model` is used up."""
    model = channels_first(model)
    rewriter, readers = _Rewriter(model, "int8"), defaultdict(list)
    for node in model.graph.node:
        if (weight := rewriter.filters(node)) is not None:
            readers[node.input[0]].append((node, weight))
    axes = {tensor: CHANNEL_AXES[nodes[0][0].op_type] for tensor, nodes in readers.items()}
    stats = dict(zip(readers, _observe(model, axes, crops), strict=True))
    for node in model.graph.node:
        if node.op_type in CHANNEL_AXES and (tensor := node.input[0]) in stats:
            observed = stats.pop(tensor)
            if all(_noise(observed, weight) <= most_noise for _, weight in readers[tensor]):
                rewriter.round_input(tensor, observed, readers[tensor])
        rewriter.nodes.append(node)
    return rewriter.finish()
