"""Rewrite a region so that its weights stay narrow, and its QDQ groups multiply integers.

A QDQ group is a matmul or a convolution of two dequantized values, of which one is a weight.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_core import dtype_code
from opdock_graph._fusion.capabilities import Capabilities
from opdock_graph._fusion.matmul_formats import HalfPanels
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._passes.dead_code import remove_dead_code
from opdock_graph._planning.narrow_weights import MULTIPLYING, widens

#: A sum of this many products of centred codes, and a bias of this size, fit an int32 together.
_MAX_TERMS, _MAX_BIAS = 1 << 14, 1 << 30


def with_narrow_weights(region: Graph, capabilities: Capabilities) -> tuple[Graph, set[str]]:
    """Return the new region, and the names of the halves that it reads as float32."""
    if not capabilities.has(HalfPanels):
        return region, set()
    outputs = {value.name for value in region.outputs}
    widening = {
        node.outputs[0]: node
        for node in region.nodes
        if widens(node, [region.constants.get(name) for name in node.inputs])
        and node.outputs[0] not in outputs
    }
    if not widening:
        return region, set()
    # With no instructions for bytes, as on Arm, a processor is quicker with float32.
    if capabilities.matmul and capabilities.matmul.byte_pair_limit:
        region = _Rewriter(region, widening).rewritten()
    constants, nodes = dict(region.constants), []
    for node in region.nodes:
        if node.outputs[0] not in widening:
            nodes.append(node)
        elif node.op == "Cast":
            constants[node.outputs[0]] = constants[node.inputs[0]]
        else:
            constants[node.outputs[0]] = _dequantized(node, constants)
    region = remove_dead_code(attrs.evolve(region, nodes=nodes, constants=constants), _acts)
    return region, {name for name, node in widening.items() if node.op == "Cast"}


def _acts(op: str) -> bool:
    """No operator that can be fused has side effects."""
    return False


def _dequantized(node: Node, constants: Any) -> Any:
    codes, scale, zero = (constants.get(name, 0) for name in node.inputs)
    spare = (1,) * len(codes.shape[node.attributes["axis"] :][1:])
    scale, zero = (np.reshape(x, (-1, *spare)).astype(np.float32) for x in (scale, zero))
    return (codes.astype(np.float32) - zero) * scale


class _Rewriter:
    """Replaces each QDQ group, and keeps the constants that their new nodes read."""

    def __init__(self, region: Graph, widening: dict[str, Node]) -> None:
        self._region = region
        self._widening = widening
        self._constants = dict(region.constants)
        self._makers = {name: node for node in region.nodes for name in node.outputs}
        self._names = {*self._makers, *self._constants, *(value.name for value in region.inputs)}
        #: None stands for a reader outside the region.
        self._readers: dict[str, list[Node | None]] = defaultdict(list)
        for node in region.nodes:
            for name in node.inputs:
                self._readers[name].append(node)
        for value in region.outputs:
            self._readers[value.name].append(None)

    def rewritten(self) -> Graph:
        nodes: list[Node] = []
        made: set[str] = set()
        for node in self._region.nodes:
            if node.outputs[0] not in made:
                nodes += self._group(node) or [node]
                made.add(nodes[-1].outputs[0])
        region = attrs.evolve(self._region, nodes=nodes, constants=self._constants)
        return remove_dead_code(region, _acts)

    def _name(self, stem: str, value: Any = None) -> str:
        while stem in self._names:
            stem += "'"
        self._names.add(stem)
        if value is not None:
            self._constants[stem] = np.asarray(value)
        return stem

    def _is_per_tensor(self, node: Node | None, op: str) -> bool:
        """Whether a node of this operator has one fixed scale, and at most one fixed zero point."""
        if node is None or node.op != op:
            return False
        given = [self._constants.get(name) for name in node.inputs[1:] if name]
        return all(x is not None and x.size == 1 for x in given)

    def _group(self, node: Node) -> list[Node] | None:
        if node.op not in MULTIPLYING or node.inputs[1] not in self._widening:
            return None
        x, w = self._makers.get(node.inputs[0]), self._widening[node.inputs[1]]
        if not x or not self._is_per_tensor(x, "DequantizeLinear") or w.op == "Cast":
            return None
        given, codes = node.attributes, self._constants[w.inputs[0]]
        if given.get("transA") or (given.get("alpha", 1), given.get("beta", 1)) != (1, 1):
            return None
        # The scales and zero points must be the same all along the inner axis.
        columns = 0 if node.op == "Conv" or given.get("transB") else 1
        varies = any(self._constants[name].size > 1 for name in w.inputs[1:] if name)
        if varies and w.attributes["axis"] % codes.ndim != columns:
            return None
        if (node.op != "Conv" and codes.ndim != 2) or x.outputs[0] in self._widening:
            return None
        scale = self._constants[x.inputs[1]].reshape(()) * self._constants[w.inputs[1]].ravel()
        is_normal = np.all(np.isfinite(scale) & (scale >= np.finfo(np.float32).tiny))
        if codes.size // codes.shape[columns] > _MAX_TERMS or not is_normal:
            return None
        whole = self._qlinear_conv(node, x, w, scale) if node.op == "Conv" else None
        return [whole] if whole else list(self._scaled_sums(node, x, w, scale))

    def _qlinear_conv(self, node: Node, x: Node, w: Node, scale: Any) -> Node | None:
        """Take in the QuantizeLinear that follows, if the bias is in whole units of `scale`."""
        y, *others = self._readers[node.outputs[0]]
        if others or not y or not self._is_per_tensor(y, "QuantizeLinear"):
            return None
        if not all(each.inputs[2] for each in (x, w, y)):
            return None
        if bias := node.inputs[2]:
            if (real := self._constants.get(bias)) is None:
                return None
            units = real.astype(np.float64) / scale
            if not np.all(np.abs(units) < _MAX_BIAS):
                return None
            if not np.allclose(np.rint(units), units, rtol=2.0**-22, atol=0):
                return None
            bias = self._name(bias, np.rint(units).astype(np.int32))
        inputs = [*x.inputs, *w.inputs, *y.inputs[1:], bias]
        return Node("QLinearConv", inputs, y.outputs, node.attributes, node.label)

    def _scaled_sums(self, node: Node, x: Node, w: Node, scale: Any) -> Iterator[Node]:
        codes, (result,) = w.inputs[0], node.outputs
        if node.attributes.get("transB"):
            codes = self._name(codes, self._constants[codes].T)
        spare = (1,) * (self._constants[codes].ndim - 2)
        steps: list[tuple[str, Sequence[str], Any]] = [
            ("MatMulInteger", [codes, x.inputs[2], w.inputs[2]], {}),
            ("Cast", [], {"to": dtype_code("float32")}),
            ("Mul", [self._name(result, scale.reshape(-1, *spare))], {}),
        ]
        bias = node.inputs[2] if node.op != "MatMul" else ""
        if node.op == "Conv":
            steps[0] = "ConvInteger", steps[0][1], node.attributes
            if bias:
                shape = self._name(bias, np.array([-1, *spare], np.int64))
                column = self._name(bias)
                yield Node("Reshape", [bias, shape], [column], {"allowzero": 0}, node.label)
                bias = column
        steps += [("Add", [bias], {})] * bool(bias)
        last = x.inputs[0]
        for index, (op, others, attributes) in enumerate(steps, 1):
            name = result if index == len(steps) else self._name(result)
            yield Node(op, [last, *others], [name], attributes, node.label)
            last = name
