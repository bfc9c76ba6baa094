"""Replace each Gradient node with the nodes that compute it, by reverse accumulation.

Needs sorted nodes. Leaves them sorted, with no Gradient among them. Subgraphs are left as they are.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from opdock_graph._errors import ModelError
from opdock_graph._ir.graph import Graph, Node
from opdock_graph._passes.constants import lift_constants
from opdock_graph._passes.sort import sort_nodes

OP = "ai.onnx.preview.training.Gradient"
_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


class _Tape:
    """Collects nodes: `tape.Mul(a, b)` adds one, and returns the name of its output."""

    def __init__(self, names: Iterator[str]) -> None:
        self.names = names
        self.nodes: list[Node] = []

    def __getattr__(self, op: str) -> Callable[..., str]:
        def add(*inputs: str, **attributes: Any) -> str:
            self.nodes.append(Node(op, inputs, [next(self.names)], attributes))
            return self.nodes[-1].outputs[0]

        return add


def _filled(t: _Tape, like: str, value: float) -> str:
    return t.Expand(t.CastLike(t.Constant(value_float=value), like), t.Shape(like))


def _shaped(t: _Tape, x: str, like: str) -> str:
    return t.Reshape(x, t.Shape(like), allowzero=1)


def _ones_up_to(t: _Tape, rank: str, x: str) -> str:
    """Return a size of 1 for each axis that `x` lacks of `rank`."""
    missing = t.Max(t.Sub(rank, t.Shape(t.Shape(x))), t.Constant(value_ints=[0]))
    return t.ConstantOfShape(missing, value=np.ones(1, np.int64))


def _summed_to(t: _Tape, gradient: str, like: str) -> str:
    """Undo broadcasting, whatever the ranks turn out to be."""
    padded = t.Concat(_ones_up_to(t, t.Shape(t.Shape(gradient)), like), t.Shape(like), axis=0)
    is_one = t.Equal(padded, t.Constant(value_int=1))
    axes = t.Reshape(t.NonZero(is_one), t.Constant(value_ints=[-1]))
    return _shaped(t, t.ReduceSum(gradient, axes, noop_with_empty_axes=1), like)


def _as_matrices(t: _Tape, g: str, a: str, b: str) -> tuple[str, str, str]:
    """Return MatMul's operands and gradient as matrices.

    MatMul takes a vector as a row on its left and as a column on its right.
    """
    two = t.Constant(value_ints=[2])
    a = t.Reshape(a, t.Concat(_ones_up_to(t, two, a), t.Shape(a), axis=0), allowzero=1)
    b = t.Reshape(b, t.Concat(t.Shape(b), _ones_up_to(t, two, b), axis=0), allowzero=1)
    return _shaped(t, g, t.MatMul(a, b)), a, b


def _left_factor(t: _Tape, g: str, y: str, a: str, b: str) -> str:
    g, _, columns = _as_matrices(t, g, a, b)
    return t.Einsum(g, columns, equation="...ik,...jk->...ij")


def _right_factor(t: _Tape, g: str, y: str, a: str, b: str) -> str:
    g, rows, columns = _as_matrices(t, g, a, b)
    return _shaped(t, _summed_to(t, t.Einsum(rows, g, equation="...ij,...ik->...jk"), columns), b)


# For each input, its gradient from that of the output `g`, the output `y` and the inputs.
_RULES: dict[str, Sequence[Callable[..., str]]] = {
    "Add": [lambda t, g, y, a, b: g] * 2,
    "Sub": [lambda t, g, y, a, b: g, lambda t, g, y, a, b: t.Neg(g)],
    "Mul": [lambda t, g, y, a, b: t.Mul(g, b), lambda t, g, y, a, b: t.Mul(g, a)],
    "Div": [lambda t, g, y, a, b: t.Div(g, b), lambda t, g, y, a, b: t.Neg(t.Div(t.Mul(g, y), b))],
    "MatMul": [_left_factor, _right_factor],
    "Identity": [lambda t, g, y, x: g],
    "Neg": [lambda t, g, y, x: t.Neg(g)],
    "Exp": [lambda t, g, y, x: t.Mul(g, y)],
    "Log": [lambda t, g, y, x: t.Div(g, x)],
    "Sqrt": [lambda t, g, y, x: t.Div(g, t.Add(y, y))],
    "Relu": [lambda t, g, y, x: t.ReluGradient(y, g)],
    "Sigmoid": [lambda t, g, y, x: t.SigmoidGradient(y, g)],
    "Tanh": [lambda t, g, y, x: t.TanhGradient(y, g)],
    **{op: [lambda t, g, y, x, *sizes: _shaped(t, g, x)] for op in _RESHAPES},
}


def expand_gradients(graph: Graph) -> Graph:
    if all(node.op != OP for node in graph.nodes):
        return graph
    taken = {*graph.constants, *(n for node in graph.nodes for n in (*node.reads(), *node.outputs))}
    names = (name for index in itertools.count() if (name := f"gradient_{index}") not in taken)
    nodes: list[Node] = []
    for node in graph.nodes:
        nodes += _expanded(graph, node, _Tape(names)) if node.op == OP else [node]
    return lift_constants(sort_nodes(attrs.evolve(graph, nodes=nodes)))


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(x, str) and x for x in value)


def _expanded(graph: Graph, node: Node, t: _Tape) -> list[Node]:
    xs, y = node.attributes.get("xs") or [], node.attributes.get("y")
    zs = node.attributes.get("zs") or []
    if not (_are_names(xs) and _are_names(zs) and _are_names([y])):
        raise ModelError(
            f"Node {node.label!r} is not valid: Gradient needs a name as y, and lists of names as "
            "xs and zs."
        )
    roots = [*xs, *zs]
    known = {*roots, *(name for other in graph.nodes for name in other.outputs)}
    if y not in known or len(roots) != len(node.inputs) or len(node.outputs) > len(xs):
        raise ModelError(
            f"Node {node.label!r} is not valid: Gradient needs a value of the graph as y, an input "
            "for each of xs and zs, and an output for each of xs."
        )
    # The function is computed afresh, since the node's inputs need not be the values that xs names.
    copy = {name: t.Identity(fed) for name, fed in zip(roots, node.inputs, strict=True)}
    varying, forward = {copy[name] for name in xs}, []
    for step in _between(graph, set(roots), y):
        if any(step.subgraphs()):
            raise _unsupported(step)
        copy |= {name: next(t.names) for name in step.outputs if name and name not in roots}
        inputs = [copy.get(name, name) for name in step.inputs]
        outputs = ["" if name in roots else copy.get(name, "") for name in step.outputs]
        t.nodes.append(attrs.evolve(step, inputs=inputs, outputs=outputs))
        if step.op not in ("Shape", "Size") and varying & {copy.get(n) for n in step.reads()}:
            varying.update(outputs)
            forward.append(t.nodes[-1])
    gradients = {copy[y]: _filled(t, copy[y], 1.0)}
    for step in reversed(forward):
        if not gradients.keys().isdisjoint(step.outputs):
            _backward(t, step, gradients, varying)
    for name, output in zip(xs, node.outputs, strict=False):
        total = gradients.get(copy[name]) or _filled(t, copy[name], 0.0)
        t.nodes += [Node("Identity", [total], [output], name=node.name)] if output else []
    return t.nodes


def _between(graph: Graph, roots: set[str], goal: str) -> list[Node]:
    needed, found = {goal} - roots, []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            found.append(node)
            needed |= set(node.reads()) - roots
    return found[::-1]


def _unsupported(step: Node) -> ModelError:
    return ModelError(
        f"Gradient cannot go through {step.op}, only through {', '.join(sorted(_RULES))}. "
        "Export the backward graph from the training framework instead."
    )


def _backward(t: _Tape, step: Node, gradients: dict[str, str], varying: set[str]) -> None:
    if step.op not in _RULES:
        raise _unsupported(step)
    y, rules = step.outputs[0], _RULES[step.op]
    if step.op not in _RESHAPES and len(step.inputs) != len(rules):
        raise ModelError(
            f"Node {step.label!r} is not valid: {step.op} takes {len(rules)} input(s)."
        )
    if y not in gradients:
        raise ModelError(f"Node {step.label!r} is not valid: {step.op} has one output.")
    for name, rule in zip(step.inputs, rules, strict=False):
        if name in varying:
            part = rule(t, gradients[y], y, *step.inputs)
            part = _summed_to(t, part, name) if len(rules) > 1 else part
            gradients[name] = t.Add(gradients[name], part) if name in gradients else part
