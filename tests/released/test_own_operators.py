"""Plugins of the first release that had, as their own, operators which opdock now has too."""

import warnings

import numpy as np
import pytest

import opdock
import opdock_array
from opdock import Functional
from small_models import assert_close, model, node, ramp

X = ramp(2, 3)
#: Some have a body, some a kernel, and some the name of a standard operator in another domain.
ADDED = [
    *("Affine", "Crop", "ImageScaler", "Scale", "com.microsoft.DynamicQuantizeLSTM"),
    *("com.microsoft.GatherND", "com.microsoft.QLinearSoftmax", "com.microsoft.Tokenizer"),
]
GRADIENTS = ["EluGradient", "ReluGradient", "SigmoidGradient", "TanhGradient"]


def signature(x, *, by: float = 2.0): ...


def body(x, *, by: float = 2.0):
    return Functional.Mul(x, by)


def kernel(x, *, by):
    return x * np.float32(by)


def with_body(registry, op, version):
    registry.op(op, version=version)(body)


def with_later_body(registry, op, version):
    registry.declare(op, version=version)(signature)
    registry.body(op)(body)


def with_kernel(registry, op, version):
    registry.declare(op, version=version)(signature)
    registry.kernel(op, "cpu", engine="ACME")(kernel)


def with_portable_kernel(registry, op, version):
    registry.declare(op, version=version)(signature)
    registry.kernel(op, "cpu", engine="ACME", priority=0)(kernel)


def with_kernel_first(registry, op, version):
    with warnings.catch_warnings(action="ignore"):
        registry.kernel(op, "cpu", engine="ACME", priority=0)(kernel)
    registry.declare(op, version=version)(signature)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "add", [with_body, with_later_body, with_kernel, with_portable_kernel, with_kernel_first]
)
def test_their_own_declaration_serves_calls_and_models(registry, add, version):
    for op in ADDED:
        add(registry, op, version)
    for op in ADDED:
        assert_close(Functional[op](X, by=3.0), 3 * X)
        proto = model([node(op, "x", "u"), node("Neg", "u", "y")], {"x": ["n", 3]}, "y")
        proto.opset_import.add(domain="com.microsoft", version=version)
        session = opdock.Session(proto, engine="NUMPY,DEFAULT")
        assert_close(session.run(None, {"x": X})[0], -2 * X)


def test_a_dormant_kernel_stays_dormant_and_says_so(registry):
    with pytest.warns(UserWarning, match="(?s)takes 'by', which is no attribute.*dormant"):
        registry.kernel("Affine", "cpu", engine="ACME")(kernel)
    assert_close(Functional.Affine(X, alpha=3.0), 3 * X)
    assert "another declaration" in str(registry.explain("Affine", X))


@pytest.mark.parametrize("op", GRADIENTS)
def test_their_body_of_a_gradient_runs_where_no_kernel_does(op):
    registry = opdock.Registry(plugins=True)
    registry.body(op)(lambda y, dy, **_: Functional.Sub(y, dy))
    registry.kernel("Sub", "cpu", engine="ACME")(lambda a, b: a - b)
    assert_close(registry.functional[op](X, 3 * X, engine="ACME"), -2 * X)


@pytest.mark.parametrize("op", GRADIENTS)
def test_their_kernel_of_a_gradient_wins(registry, op):
    registry.kernel(op, "cpu", engine="ACME")(lambda y, dy, **_: y - dy)
    graph = opdock.trace(lambda x: Functional[op](x, Functional.Neg(x)), x=X)
    assert_close(opdock.Session(graph).run(None, {"x": X})[0], 2 * X)


def test_a_back_end_on_the_array_library_keeps_its_own_operator(registry):
    op = "com.microsoft.DynamicQuantizeLSTM"
    registry.declare(op)(signature)
    opdock_array.register_kernels(registry, "cpu", np, engine="ACME", priority=1)
    registry.kernel(op, "cpu", engine="ACME", priority=1)(kernel)
    assert_close(Functional[op](X), 2 * X)
