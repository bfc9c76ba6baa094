"""`opdock.torch.op`, against the same formulas in torch."""

import runpy
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import opdock
from opdock import CPU, Functional

pytestmark = pytest.mark.libraries


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    return torch


@pytest.fixture
def gate(registry):
    """It has a body and a kernel, and notes where the kernel's arrays are."""
    addresses = []

    @registry.op("acme.Gate", types=["float32", "float64", "bfloat16"])
    def body(x, w, bias=None, *, beta: float = 1.0, flip: bool = False):
        y = x * Functional.Sigmoid(x @ w * beta)
        y = y if bias is None else y + bias
        return y[..., ::-1] if flip else y

    @registry.kernel("acme.Gate", CPU, engine="ACME", dtypes=["float32"])
    def kernel(x, w, bias, *, beta):
        y = x / (1 + np.exp(-beta * (x @ w))) + (0 if bias is None else bias)
        addresses.append((x.ctypes.data, y.ctypes.data))
        return y

    function = opdock.torch.op("acme.Gate")
    function.addresses = addresses
    return function


def test_tensors_go_in_and_out_without_a_copy(torch, gate):
    x, w = torch.randn(3, 4), torch.randn(4, 4)
    y = gate(x, w, beta=2.0)
    torch.testing.assert_close(y, x * torch.sigmoid(2 * x @ w))
    assert gate.addresses == [(x.data_ptr(), y.data_ptr())]


def test_bfloat16_comes_back_as_bfloat16(torch, gate):
    x, w = torch.ones(1, 2, dtype=torch.bfloat16), torch.zeros(2, 2, dtype=torch.bfloat16)
    torch.testing.assert_close(gate(x, w), x / 2)


def test_torch_s_own_checks_pass(torch, gate):
    x, w, b = (torch.randn(shape, requires_grad=True) for shape in [(2, 3, 4), (4, 4), (4,)])
    torch.library.opcheck(gate.operator, (x, w, b, 0.5, True))
    doubles = [t.detach().double().requires_grad_() for t in (x, w, b)]
    assert torch.autograd.gradcheck(lambda *xs: gate(*xs, beta=0.5, flip=True), doubles)


def test_a_registered_gradient_takes_the_body_s_place(torch, registry):
    registry.op("acme.Round")(lambda x, *, leak=1.0: Functional.Round(x))
    x = torch.tensor([0.2, 1.7], requires_grad=True)
    rounded = opdock.torch.op("acme.Round")
    assert torch.autograd.grad(rounded(x).sum(), x)[0].tolist() == [0, 0]
    registry.gradient("acme.Round")(lambda x, y, dy, *, leak: dy * leak)
    assert torch.autograd.grad(rounded(x, leak=0.5).sum(), x)[0].tolist() == [0.5, 0.5]


def test_an_operator_without_a_gradient_says_how_to_give_one(torch, registry):
    registry.declare("acme.Opaque")(lambda x: ...)
    registry.kernel("acme.Opaque", CPU, engine="ACME")(lambda x: x * 2)
    y = opdock.torch.op("acme.Opaque")(torch.ones(2, requires_grad=True))
    with pytest.raises(opdock.ModelError, match=r"registry\.gradient"):
        y.sum().backward()


def test_several_outputs_and_any_number_of_inputs(torch, registry):
    @registry.op("acme.Parts", outputs=("Sum", "Best"))
    def parts(*xs, axis: int):
        joined = Functional.Concat(*xs, axis=axis)
        return Functional.ReduceSum(joined * joined), Functional.ArgMax(joined, axis=axis)

    a, b = torch.randn(2, requires_grad=True), torch.randn(3)
    total, best = opdock.torch.op("acme.Parts")(a, b, axis=0)
    total.backward()
    torch.testing.assert_close(a.grad, 2 * a.detach())
    assert best.item() == torch.cat([a, b]).argmax()


@pytest.mark.parametrize("by_rule", [False, True])
def test_one_compiled_graph_serves_all_sizes(torch, registry, by_rule):
    rule = (lambda x: (x.dtype, (2 * x.shape[0], x.shape[1]))) if by_rule else None
    registry.op("acme.Twice", infer=rule)(lambda x: Functional.Concat(x, x * x, axis=0))
    twice = opdock.torch.op("acme.Twice")
    compiled = torch.compile(
        lambda x: twice(x + 1), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for count, stance in ((3, "default"), (7, "fail_on_recompile")):
        x = torch.randn(count, 5, requires_grad=True)
        with torch.compiler.set_stance(stance):
            compiled(x).sum().backward()
        torch.testing.assert_close(x.grad, 1 + 2 * (x.detach() + 1))


def test_the_gradient_of_the_example_s_scan_goes_through_its_loop(torch, registry, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/ssm")
    import acme_ssm

    del sys.modules["acme_ssm"]
    acme_ssm.opdock_register_ops(registry)
    shapes = [(2, 4, 3), (2, 4, 3), (3, 2), (2, 4, 2), (2, 4, 2)]
    inputs = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(opdock.torch.op("ssm.SelectiveScan"), inputs, fast_mode=True)


@pytest.mark.parametrize("dynamo", [True, False])
def test_a_model_trains_is_exported_and_gives_the_same_answers(torch, gate, tmp_path, dynamo):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = torch.nn.Linear(3, 8), torch.nn.Linear(8, 1)
            self.w = torch.nn.Parameter(torch.randn(8, 8) / 4)

        def forward(self, x):
            return self.last(gate(self.first(x), self.w, beta=1.5))

    model, x = Model(), torch.randn(64, 3)
    wanted, start = x[:, :1] * x[:, 1:2], model.w.detach().clone()
    step = torch.compile(model, fullgraph=True) if dynamo else model
    optimiser, losses = torch.optim.Adam(model.parameters(), 0.05), []
    for _ in range(30):
        optimiser.zero_grad()
        losses.append(torch.nn.functional.mse_loss(step(x), wanted))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 4 and not torch.equal(model.w, start)

    sizes = {"dynamic_shapes": [{0: "n"}]} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    path = tmp_path / "model.onnx"
    torch.onnx.export(model.eval(), (x,), path, input_names=["x"], dynamo=dynamo, **sizes)
    session, other = opdock.Session(path), torch.randn(5, 3)
    assert [s.engine for s in session.placement() if s.ops == ("acme.Gate",)] == ["ACME"]
    (found,) = session.run(None, {"x": other.numpy()})
    np.testing.assert_allclose(found, model(other).detach().numpy(), rtol=1e-5, atol=1e-6)


def test_functional_warns_once_that_it_detaches(torch):
    from opdock_core._calls import foreign_arrays

    foreign_arrays._warn_once.cache_clear()
    x = torch.ones(2, requires_grad=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with torch.no_grad():
            Functional.Neg(x)
        assert not caught
        Functional.Neg(x), Functional.Neg(x)
    assert ["opdock.torch.op" in str(each.message) for each in caught] == [True]


def test_the_page_s_example_runs_in_onnx_runtime(torch, registry, tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(Path(__file__).with_name("example.py")))
    (found,) = onnxruntime.InferenceSession("anywhere.onnx").run(None, {"x": names["x"].numpy()})
    np.testing.assert_allclose(found, names["model"](names["x"]).detach(), rtol=1e-5, atol=1e-6)


def asking(function):
    return lambda *inputs, **attributes: function(*inputs, **attributes)


@pytest.mark.parametrize("dynamo", [True, False])
def test_torch_s_spellings_of_standard_operators_are_known(torch, registry, tmp_path, dynamo):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.RMSNorm(8, eps=1e-5)
            torch.nn.init.normal_(self.norm.weight)

        def forward(self, x):
            nn, x = torch.nn.functional, self.norm(x)
            x = nn.scaled_dot_product_attention(x, nn.silu(x), nn.gelu(x, approximate="tanh"))
            return nn.gelu(x)

    x, path = torch.randn(2, 3, 5, 8), tmp_path / "block.onnx"
    model, ops = Block().eval(), ["RMSNormalization", "Swish", "Gelu", "Attention", "Gelu"]
    if not dynamo:  # That exporter has no RMSNorm.
        model.norm, ops = torch.nn.LayerNorm(8), ["LayerNormalization", *ops[1:]]
    torch.onnx.export(
        model, (x,), path, input_names=["x"], dynamo=dynamo, opset_version=18 if dynamo else 14
    )
    plain = opdock.Registry(plugins=True).functional
    for op in set(ops):
        registry.kernel(op, CPU, engine="ACME")(asking(plain[op]))
    session = opdock.Session(path)
    assert sorted(s.ops[0] for s in session.placement() if s.engine == "ACME") == sorted(ops)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], model(x).detach(), 1e-4, 1e-5)
