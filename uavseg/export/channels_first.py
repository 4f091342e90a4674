"""Rewrites a graph's linear layers over pixels, as in ConvNeXt, into 1x1 convolutions.

OpenVINO runs 8-bit convolutions faster than 8-bit matrix products, and fuses what follows them.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from uavseg.export.graph_editor import GraphEditor

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Erf", "Relu", "Sigmoid"}


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _layer_norm(editor: GraphEditor, features: str, epsilon: float, *affine: str) -> str:
    channels = editor.constant(np.array([1]))
    centred = editor.add("Sub", features, editor.add("ReduceMean", features, channels))
    variance = editor.add("ReduceMean", editor.add("Mul", centred, centred), channels)
    deviation = editor.add("Sqrt", editor.add("Add", variance, editor.constant(np.float32(epsilon))))
    result = editor.add("Div", centred, deviation)
    for operator, values in zip(("Mul", "Add"), affine, strict=False):
        result = editor.add(operator, result, values)
    return result


def _by_channel(editor: GraphEditor, name: str) -> str:
    values = editor.constants[name]
    return editor.constant(values.reshape(1, -1, 1, 1)) if values.ndim else name


def _rewrite(editor: GraphEditor, node: onnx.NodeProto, twins: dict[str, str]) -> str | None:
    """Add nodes that give the node's output with the channels first, if that is possible."""
    others = [name for name in node.input if name not in twins]
    if len(others) == len(node.input) or not all(name in editor.constants for name in others):
        return None
    ranks = [editor.constants[name].ndim for name in others]
    if node.op_type == "MatMul" and node.input[0] in twins and ranks == [2]:
        filters = editor.constants[node.input[1]].T[..., None, None]
        return editor.add("Conv", twins[node.input[0]], editor.constant(filters))
    normalises = node.op_type == "LayerNormalization" and _attributes(node).get("axis", -1) == -1
    if not (normalises or node.op_type in ELEMENTWISE) or max(ranks, default=0) > 1:
        return None
    inputs = [twins.get(name) or _by_channel(editor, name) for name in node.input]
    if normalises:
        return _layer_norm(editor, inputs[0], _attributes(node).get("epsilon", 1e-5), *inputs[1:])
    return editor.add(node.op_type, *inputs)


def channels_first(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a graph that computes the same, and keeps its channels first wherever it can."""
    editor = GraphEditor(model, "channels_first")
    # For a tensor with its channels last, the one that holds the same with its channels first.
    twins: dict[str, str] = {}
    for node in model.graph.node:
        order = _attributes(node).get("perm") if node.op_type == "Transpose" else None
        if order == TO_CHANNELS_FIRST and node.input[0] in twins:
            node = helper.make_node("Identity", [twins[node.input[0]]], node.output)
        elif order == TO_CHANNELS_LAST:
            twins[node.output[0]] = node.input[0]
        elif twin := _rewrite(editor, node, twins):
            twins[node.output[0]] = twin
            # This stays only if some later node still needs the channels last.
            node = helper.make_node("Transpose", [twin], node.output[:1], perm=TO_CHANNELS_LAST)
        editor.nodes.append(node)
    return editor.finish()
