"""Building an ONNX graph anew from the nodes of another, with further nodes between them."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """A loop's body also reads tensors of the graph around it, which ONNX's own extractor overlooks."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def extract(
    model: onnx.ModelProto, outputs: Sequence[str], nodes: Sequence[onnx.NodeProto]
) -> onnx.ModelProto:
    """Return a model of these outputs, with only those of `nodes` and of the weights that they need."""
    old, needed, kept = model.graph, set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(filter(None, node.output)):
            needed.update(_reads(node))
            kept.append(node)
    results = [each for each in old.output if each.name in outputs]
    weights = [each for each in old.initializer if each.name in needed]
    graph = helper.make_graph(kept[::-1], old.name, old.input, results, weights)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


class GraphEditor:
    """Collects the `nodes` of the new graph. The old model's initialisers are added to, so it is used up."""

    def __init__(self, model: onnx.ModelProto, prefix: str) -> None:
        self.model, self.prefix = model, prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        for node in model.graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            # The exporter stores equal tensors once.
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]

    def constant(self, value: np.ndarray | np.generic) -> str:
        """Store a tensor, and return its name."""
        name = f"{self.prefix}/constant_{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, operator: str, *inputs: str, **attributes: int) -> str:
        """Append a node, and return the name of its output."""
        name = f"{self.prefix}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def finish(self) -> onnx.ModelProto:
        """Return the new model, without the nodes and weights that nothing reads any more."""
        return extract(self.model, [each.name for each in self.model.graph.output], self.nodes)
