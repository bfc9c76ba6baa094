"""float16 and bfloat16 name what is stored: values between a model's operators stay wider."""

import numpy as np
import onnx.parser
import pytest

import opdock
from one_node import normal
from opdock import CPU
from opdock import Functional as F

each_engine = pytest.mark.parametrize("engine", [None, "NUMPY"])
LARGE = np.float16([300, -400])


def run(function, engine=None, **feeds):
    return opdock.Session(opdock.trace(function, **feeds), engine=engine).run(None, feeds)


def parsed(text, opset):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]>{text}')


@each_engine
def test_a_norm_in_pieces_survives_a_square_that_exceeds_float16(engine):
    def norm(x):
        centred = F.Sub(x, F.ReduceMean(x, [-1]))
        return F.Div(centred, F.Sqrt(F.Add(F.ReduceMean(F.Pow(centred, 2.0), [-1]), 1e-5)))

    x = normal(2, 64).astype(np.float16)
    x[:, 5] = 600
    exact = np.float64(x) - np.float64(x).mean(-1, keepdims=True)
    (y,) = run(norm, engine, x=x)
    np.testing.assert_allclose(
        y, np.float16(exact / exact.std(-1, keepdims=True)), 1e-3, strict=True
    )


@each_engine
def test_attention_survives_scores_that_exceed_float16(engine):
    def attend(x):
        scores = F.Reshape(F.MatMul(x, F.Transpose(x)), [1, 2, 2])
        scores = F.Where(np.array([True, True]), F.Concat(scores, scores, axis=0), -65504.0)
        return F.MatMul(F.Softmax(F.Div(scores, 8.0)), x)

    x = np.float16([[300, 0], [0, 400]])
    assert run(attend, engine, x=x)[0].tolist() == [x.tolist()] * 2


@each_engine
def test_a_value_stays_wide_through_an_operator_that_no_compiler_takes(engine):
    (y,) = run(lambda x: F.Sqrt(F.CumSum(F.Mul(x, x), 0)), engine, x=LARGE)
    assert y.tolist() == [300, 500]


@each_engine
def test_bfloat16_is_rounded_only_at_the_end(engine):
    x = np.ones(3, opdock.as_dtype("bfloat16"))
    (y,) = run(lambda x: F.Sub(F.Add(x, 1024.0), 1024.0), engine, x=x)
    assert (y.dtype, y.tolist()) == (x.dtype, [1, 1, 1])


@each_engine
@pytest.mark.parametrize("cast", [lambda y, x: F.Cast(y, to=10), F.CastLike])
def test_a_cast_in_the_model_rounds(engine, cast):
    (y,) = run(lambda x: F.Sqrt(cast(F.Mul(x, x), x)), engine, x=LARGE)
    assert y.tolist() == [np.inf, np.inf]


@each_engine
def test_outputs_and_inner_values_have_their_declared_types(engine):
    text = "g (float16[2] x) => (float16[2] y) { p = Mul(x, x)  y = Sqrt(p) }"
    session = opdock.Session(parsed(text, 6), engine=engine)
    (y,), (p,) = (session.run([name], {"x": LARGE}) for name in "yp")
    assert (y.dtype, p.dtype, y.tolist(), p.tolist()) == ("f2", "f2", [300, 400], [np.inf] * 2)
    assert [op for step in session.placement() for op in step.ops] == ["Mul", "Sqrt"]
    assert [s.step for s in session.profile({"x": LARGE}).steps] == session.placement()


def test_it_holds_inside_a_subgraph():
    text = """g (float16[2] x, bool c) => (float16[2] y) { y = If(c) <
        then_branch = a () => (float16[2] r) { p = Mul(x, x)  r = Sqrt(p) },
        else_branch = b () => (float16[2] s) { s = Neg(x) }> }"""
    feeds = {"x": LARGE, "c": np.array(True)}
    assert opdock.Session(parsed(text, 21)).run(None, feeds)[0].tolist() == [300, 400]


def test_it_holds_inside_a_body_that_is_called_eagerly():
    x = np.float16([[256, 256]])
    y = F["com.microsoft.FusedMatMul"](x, x, transB=1, alpha=0.125)
    assert (y.dtype, y.tolist()) == (x.dtype, [[16384]])


def test_a_third_partys_kernel_gets_the_dtype_that_the_model_states(registry):
    seen = []
    registry.kernel("Neg", CPU, engine="ACME")(lambda x: seen.append(x.dtype) or -x)
    assert run(lambda x: F.Neg(F.Abs(x)), x=LARGE)[0].tolist() == [-300, -400]
    assert seen == [np.float16]


def test_a_table_that_is_only_gathered_from_stays_narrow():
    table, before = np.ones((4096, 256), np.float16), opdock.memory_stats().in_use
    graph = opdock.trace(lambda ids: F.Exp(F.Gather(table, ids)), ids=("int64", ["n"]))
    session = opdock.Session(graph)
    assert session.run(None, {"ids": np.arange(2)})[0][0, 0] == np.float16(np.e)
    assert opdock.memory_stats().in_use - before < 1.5 * table.nbytes
