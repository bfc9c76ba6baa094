"""ONNX's function bodies, on a device that lacks just the kernel in question."""

import copy
import functools
import re
import runpy
import subprocess
import sys
from pathlib import Path

import attrs
import numpy as np
import pytest

import opdock
from one_node import assert_same, normal
from onnx_suite import data_of, floats, node_cases, parse
from opdock_graph._bodies import onnx_functions
from opdock_simulator._strict_namespace import xp
from standins.strict_device import STRICT, strict_registry

pytestmark = pytest.mark.slow

OPS = [line.split('"')[1] for line in onnx_functions.TABLE.read_text().splitlines()]
# Some operators have a hundred cases.
MAX_CASES = 12


@functools.cache
def registry_with(keep):
    """The installed plugins, with only those of the CPU's portable kernels that `keep` selects."""
    registry = opdock.Registry(plugins=True)
    registry.target("cpu")

    def pruned(state):
        kernels = {
            key: tuple(k for k in found if k.engine in ("GRAPH", "NUMPY"))
            for key, found in state.kernels.items()
            if re.fullmatch(keep, key[1])
        }
        return attrs.evolve(state, kernels=kernels)

    registry._store.change(pruned)
    return registry


def without(op):
    return registry_with(f"(?!{op}$).*")


def cases_of(op):
    found = [c for c in node_cases() if [n.op_type for n in c.model.graph.node] == [op]]
    return found[:: -(-len(found) // MAX_CASES)]


def assert_close(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    tolerance = {"float16": 5e-3, "bfloat16": 4e-2}.get(expected.dtype.name, 1e-4)
    if expected.dtype.kind in "OUiub":
        assert_same(actual, expected)
    else:
        assert_same(actual.astype(float), expected.astype(float), tolerance)


def with_open_sizes(model):
    model = copy.deepcopy(model)
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.dim_param = "n"
    return model


@pytest.mark.parametrize("op", OPS)
def test_a_body_gives_what_the_kernel_gives(op):
    assert op in without(op).list_ops(device="cpu")
    for index, case in enumerate(cases_of(op)):
        feeds, _ = data_of(case)
        model = with_open_sizes(case.model) if index % 2 else case.model
        session = opdock.Session(model, registry=without(op))
        expected = opdock.Session(case.model, engine="NUMPY").run(None, feeds)
        for pair in zip(session.run(None, feeds), expected, strict=True):
            assert_close(*pair)
        assert not any(op in step.ops and step.engine for step in session.placement())


def test_a_random_body_draws_afresh_at_the_right_rate():
    draws = [without("Bernoulli").functional.Bernoulli(np.full(4000, 0.2, "f")) for _ in range(2)]
    assert not np.array_equal(*draws)
    assert abs(draws[0].mean() - 0.2) < 0.05


def test_a_body_runs_eagerly_with_its_attributes():
    y = without("LeakyRelu").functional.LeakyRelu(floats(-2, 3), alpha=0.25)
    assert_same(y, floats(-0.5, 3))


def test_a_body_with_a_loop_runs_eagerly():
    assert_same(without("Range").functional.Range(2, 9, 3), np.array([2, 5, 8]))


def test_a_body_that_depends_on_its_call_runs_eagerly():
    x, scale = normal(3, 4), normal(4)
    y, mean = without("LayerNormalization").functional.LayerNormalization(x, scale, num_outputs=2)
    assert_same(mean, x.mean(1, keepdims=True), 1e-5)
    assert_same(y, (x - mean) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * scale, 1e-4)


@pytest.mark.parametrize("declared", ["float[a, b, c]", "float[]"])
def test_an_old_form_reaches_the_body_whatever_is_known_of_its_input(declared):
    model = parse(f"g ({declared} x) => (float[] y) {{ y = Softmax(x) }}", opset=11)
    session = opdock.Session(model, registry=without("Softmax"))
    for x in (normal(2, 3, 4), normal(1, 5, 2)):
        expected = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
        assert_same(session.run(None, {"x": x})[0], expected, 1e-5)


def test_a_few_kernels_give_a_device_many_operators():
    registry = registry_with("Add|Mul|Max|Min|Sigmoid|Cast")
    listed = set(registry.list_ops(device="cpu"))
    assert {"Relu", "HardSigmoid", "HardSwish", "Swish", "SwiGLU"} <= listed
    assert "Softmax" not in listed
    assert_same(registry.functional.HardSwish(floats(-4, 3, 6)), floats(0, 3, 6), 1e-6)


def test_a_new_device_needs_no_kernel_for_the_constants_of_a_body():
    registry, strict = opdock.Registry(plugins=True), strict_registry()
    registry.add_device(strict.target(STRICT).driver)
    registry.set_allocator(STRICT, strict.get_allocator(STRICT))
    registry.kernel("Max", STRICT, engine="ONE")(lambda *inputs: xp.maximum(*inputs))
    assert "Relu" in registry.list_ops(device=STRICT)
    assert_same(registry.functional.Relu(floats(-1, 2), device_option=STRICT).get(), floats(0, 2))


def test_a_body_that_cannot_run_says_what_it_lacks():
    model = parse("g (float[2] x) => (float[2] y) { y = Softmax(x) }")
    with pytest.raises(opdock.OpdockError, match=r"Softmax.*its body needs.*Exp"):
        opdock.Session(model, registry=registry_with("Add|Sub|Div|Reduce.*"))


def test_a_modifier_of_flex_attention_captures_values_of_the_model():
    model = parse(
        """g (float[b, h, s, d] q, float[b, g, t, d] k, float[b, g, t, e] v, float[t] bias)
        => (float[] y) {
            y = ai.onnx.preview.FlexAttention <
                score_mod = m (float[] q) => (float[] z) { z = Add(q, bias) }
            > (q, k, v)
        }""",
        opset=26,
        **{"ai.onnx.preview": 1},
    )
    q, k, v, bias = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6), normal(5)
    weights = np.exp(q @ k.repeat(2, 1).swapaxes(2, 3) / 8**0.5 + bias)
    (y,) = opdock.Session(model).run(None, {"q": q, "k": k, "v": v, "bias": bias})
    assert_same(y, weights / weights.sum(3, keepdims=True) @ v.repeat(2, 1), 1e-4)


def test_listing_does_not_import_onnx():
    program = (
        "import opdock, sys; opdock.registry.list_ops(device='cpu'); exit('onnx' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_table_is_not_stale():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/generate_function_table.py"))
    assert script["table_text"](node_cases()) == onnx_functions.TABLE.read_text(), (
        "Run scripts/generate_function_table.py."
    )


@pytest.mark.parametrize(("heads", "groups"), [(0, 0), (2, 0), (3, 2)])
def test_flex_attention_names_heads_that_cannot_be_grouped(heads, groups):
    q, k = (np.zeros((1, count, 2, 4), np.float32) for count in (heads, groups))
    with pytest.raises(opdock.ArgumentError, match="heads of Q"):
        opdock.Functional["ai.onnx.preview.FlexAttention"](q, k, k)
