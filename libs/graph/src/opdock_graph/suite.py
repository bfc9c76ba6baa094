"""For the conformance kit: ONNX's own test cases, and the shape rules. It is not stable."""

import functools
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock_core import Call, Spec
from opdock_core.planning import Target
from opdock_graph._ir.graph import Graph
from opdock_graph._onnx.read import load
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.inference import infer
from opdock_graph._tracing.builder import Builder
from opdock_kernel.classes import frozen

__all__ = ["Case", "node_cases", "stated_outputs"]

_NOT_BINDING = (
    # They expect one draw from NumPy's generator, which the operator does not fix.
    r"bernoulli.*|training_dropout(_default)?(_mask)?",
    # Their graphs round after each node, and so miss the value that the operator itself gives.
    r"logsoftmax_small_log_probability_.*_expanded(_ver18)?|attention_4d_causal_fp16_expanded",
    # It counts as padding what ceil_mode adds. PyTorch, ONNX Runtime and real models do not.
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
)


@frozen(eq=False)
class Case:
    """A small model, its inputs, and the outputs that ONNX expects."""

    name: str
    #: The operators of its outermost graph, in order.
    ops: tuple[str, ...]
    feeds: dict[str, Any]
    expected: list[Any]
    rtol: float
    atol: float
    _model: Any

    @functools.cached_property
    def graph(self) -> Graph:
        return load(self._model)


@functools.cache
def node_cases() -> tuple[Case, ...]:
    """Return the cases that any right device passes. ONNX takes some seconds to make them."""
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        tests: list[Any] = load_model_tests(kind="node")
    left_out = re.compile(f"test_({'|'.join(_NOT_BINDING)})")
    return tuple(_case(test) for test in tests if not left_out.fullmatch(test.name))


def stated_outputs(target: Target, call: Call, inputs: Sequence[Any]) -> list[Spec]:
    """Return what the operator's shape rule says. It raises for a call that is not valid."""
    is_newest = call.schema is target.snapshot.versions(call.op)[-1]
    has_rule = is_newest or call.schema.infer is not None
    if not has_rule or not all(x is None or isinstance(x, np.ndarray) for x in inputs):
        return []
    facts = [None if x is None else Fact.of(x) for x in inputs]
    stated = infer(Builder(target).reasoner, call.schema, facts, call.attributes, len(call.wanted))
    return [fact.spec for fact in stated]


def _case(test: Any) -> Case:
    graph, (inputs, outputs) = test.model.graph, test.data_sets[0]
    ops = tuple(f"{node.domain}.{node.op_type}".lstrip(".") for node in graph.node)
    feeds = {formal.name: _value(x) for formal, x in zip(graph.input, inputs, strict=False)}
    return Case(test.name, ops, feeds, _value(list(outputs)), test.rtol, test.atol, test.model)


def _value(value: Any) -> Any:
    import onnx

    if isinstance(value, list):
        return [_value(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value
