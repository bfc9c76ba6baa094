"""Small whole models of the kinds that runtimes get wrong. Expected values follow ONNX's texts.

Each runs with fixed sizes, with symbolic sizes and on constants, since those take different paths.
"""

import ast
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import opdock
from opdock import Functional as F

NAN, INF = np.nan, np.inf
YES, NO = np.array(True), np.array(False)


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def ones(*shape):
    return np.ones(shape, np.float32)


def build(opset, text, inputs, how):
    """In `text`, # starts an int64 constant, and the values y0, y1 and so on are the outputs."""
    weights = dict(inputs) if how == "constant" else {}

    def constant(match):
        weights[name := f"k{len(weights)}"] = i64(ast.literal_eval(match[1]))
        return name

    text = re.sub(r"#(\[.*?\]|-?\d+)", constant, text)
    graph = onnx.parser.parse_graph(f"g () => () {{{text}}}")
    outputs = sorted(name for node in graph.node for name in node.output if name.startswith("y"))
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    feeds = {name: x for name, x in inputs.items() if name not in weights}
    for name, x in feeds.items():
        code = helper.np_dtype_to_tensor_dtype(x.dtype)
        shape = x.shape if how == "fixed" else [None] * x.ndim
        graph.input.append(helper.make_tensor_value_info(name, code, shape))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), feeds


def branches(then, otherwise):
    return f"If<then_branch=t()=>(p){{{then}}}, else_branch=e()=>(q){{{otherwise}}}>(c)"


def loop(body, outputs):
    return f"Loop<body=b(int64 iteration, bool go, v)=>({outputs}){{{body}}}>"


ROWS = "s=Shape(x) n=Gather(s,#0) "
TO_FNUZ = "a=Cast<to=18>(x) y0=Cast<to=1>(a) b=CastLike(x,a) y1=Cast<to=1>(b)"
#: The opset, the nodes, the inputs and the outputs.
CASES = {
    "a size wraps when cast to int32": (
        18,
        ROWS + "a=Mul(n,#2147483648) b=Cast<to=6>(a) y0=Cast<to=7>(b)",
        {"x": ones(3)},
        [i64(-(2**31))],
    ),
    "a product of sizes wraps in int32": (
        18,
        ROWS + "a=Cast<to=6>(n) b=Mul(a,a) y0=Mul(b,b)",
        {"x": ones(257)},
        [np.int32(257**4 - 2**32)],
    ),
    "a size wraps in int64": (
        18,
        ROWS + f"y0=Add(n,#{2**63 - 1})",
        {"x": ones(3)},
        [i64(2 - 2**63)],
    ),
    "a multiple of a size can be huge": (
        18,
        ROWS + f"a=Mul(n,#{2**62}) y0=Less(a,#{2**62})",
        {"x": ones(1)},
        [NO],
    ),
    "negative sizes divide as other integers do": (
        18,
        ROWS + "a=Sub(#2,n) y0=Div(a,#2) y1=Mod(a,#2) y2=Mod<fmod=1>(a,#2)",
        {"x": ones(5)},
        [i64(-1), i64(1), i64(-1)],
    ),
    "a computed 0 copies a size": (
        18,
        "s=Shape(z) y0=Reshape(x,s) y1=Shape(y0)",
        {"x": ones(2, 3), "z": ones(0, 3)},
        [ones(2, 3), i64([2, 3])],
    ),
    "a 0 from another axis copies a size": (
        18,
        "n=Shape<start=1>(x) s=Concat<axis=0>(n,#[-1]) y0=Reshape(x,s) y1=Shape(y0)",
        {"x": np.ones((2, 0), np.int64)},
        [np.ones((2, 0), np.int64), i64([2, 0])],
    ),
    "a computed -1 takes the rest": (
        18,
        "s=Shape(z) t=Sub(s,#[2,0]) a=Reshape(x,t) y0=Shape(a) "
        "b=Reshape<allowzero=1>(x,t) y1=Shape(b)",
        {"x": ones(3, 2), "z": ones(1, 3)},
        [i64([2, 3]), i64([2, 3])],
    ),
    # https://github.com/microsoft/onnxruntime/issues/28449
    "allowzero holds after another Reshape": (
        18,
        "a=Reshape(x,#[4,2,-1]) y0=Reshape<allowzero=1>(a,#[0,0,4])",
        {"x": ones(0, 8, 2)},
        [ones(0, 0, 4)],
    ),
    # https://github.com/apache/tvm/issues/19532
    "a backward slice to a later end is empty": (
        13,
        "y0=Slice(x,#[0],#[5],#[0],#[-1]) y1=Shape(y0)",
        {"x": ones(10)},
        [ones(0), i64([0])],
    ),
    "Expand goes to 0, and keeps a higher rank": (
        13,
        "y0=Expand(x,#[0]) y1=Expand(x,#[])",
        {"x": ones(2, 1)},
        [ones(2, 0), ones(2, 1)],
    ),
    "Range spans more than its dtype holds": (
        11,
        "y0=Range(a,b,c)",
        {"a": np.int16(-30000), "b": np.int16(30000), "c": np.int16(20000)},
        [np.int16([-30000, -10000, 10000])],
    ),
    "a chain of casts loses what each does": (
        18,
        "a=Cast<to=6>(x) y0=Cast<to=1>(a) b=Cast<to=9>(x) y1=Cast<to=1>(b)",
        {"x": f32([-1.75, 0.5])},
        [f32([-1, 0]), f32([1, 1])],
    ),
    "algebra does not cancel an infinity": (
        13,
        "y0=Sub(x,x) y1=Div(x,x) y2=Mul(x,zero)",
        {"x": f32([INF, 2]), "zero": f32(0)},
        [f32([NAN, 0]), f32([NAN, 1]), f32([NAN, 0])],
    ),
    "infinity becomes NaN in FNUZ before opset 24": (
        23,
        TO_FNUZ,
        {"x": f32([INF, -INF, 1e9, 1])},
        [f32([NAN, NAN, 240, 1])] * 2,
    ),
    "infinity saturates in FNUZ from opset 24": (
        24,
        TO_FNUZ,
        {"x": f32([INF, -INF, 1e9, 1])},
        [f32([240, -240, 240, 1])] * 2,
    ),
    "equal random nodes draw apart": (
        18,
        "a=RandomUniformLike(x) b=RandomUniformLike(x) y0=Equal(a,b)",
        {"x": ones(1)},
        [np.array([False])],
    ),
    "a branch not taken may have an old form that cannot run": (
        13,
        "y0=" + branches("p=Neg(x)", "a,b=Split(x) g=Gemm(x,x) q=Add(a,g)"),
        {"x": ones(3), "c": YES},
        [-ones(3)],
    ),
    "a branch not taken may have constants that cannot be computed": (
        13,
        "y0=" + branches("p=Neg(x)", "a=Gather(#[1],#5) q=Cast<to=1>(a)"),
        {"x": ones(3), "c": YES},
        [-ones(3)],
    ),
    "a loop of no iterations keeps the sizes of its rows": (
        16,
        "y0,y1,y2=" + loop("u=Neg(v) w=Concat<axis=0>(z,v)", "go,u,u,w") + "(#0,c,x)",
        {"x": ones(2), "z": ones(3), "c": YES},
        [ones(2), ones(0, 2), ones(0, 5)],
    ),
    "a scan of no iterations keeps the sizes of its rows": (
        16,
        "y0=Scan<num_scan_inputs=1, body=b(row)=>(out){out=Neg(row)}>(x)",
        {"x": ones(0, 3)},
        [ones(0, 3)],
    ),
    "a loop's iteration is a new value each time": (
        16,
        "y0,y1=" + loop("u=Neg(v)", "go,u,iteration") + "(#3,c,x)",
        {"x": ones(2), "c": YES},
        [-ones(2), i64([0, 1, 2])],
    ),
}


@pytest.mark.parametrize("how", ["fixed", "symbolic", "constant"])
@pytest.mark.parametrize("name", CASES)
def test_a_model_means_what_the_texts_say(name, how):
    opset, text, inputs, expected = CASES[name]
    model, feeds = build(opset, text, {key: np.asarray(x) for key, x in inputs.items()}, how)
    for actual, wanted in zip(opdock.Session(model).run(None, feeds), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_a_fault_of_an_old_form_is_raised_when_its_branch_is_taken():
    text = "y0=" + branches("p=Neg(x)", "q=Gemm(x,x)")
    model, feeds = build(13, text, {"x": ones(3), "c": NO}, "fixed")
    session = opdock.Session(model)
    with pytest.raises(opdock.OpdockError, match="Gemm takes a matrix"):
        session.run(None, feeds)


@pytest.mark.parametrize(("rows", "expected"), [(0, 3), (1, 2), (2, 3)])
def test_a_trace_reads_the_size_that_reshape_gave(rows, expected):
    def function(x, z):
        y = F.Reshape(x, [z.shape[0] - 1, z.shape[1]])
        return F.ConstantOfShape([y.shape[0]])

    graph = opdock.trace(function, x=("float32", [2, 3]), z=("float32", [None, None]))
    feeds = {"x": ones(2, 3), "z": ones(rows * rows, 6 // expected)}
    assert opdock.Session(graph).run(None, feeds)[0].shape == (expected,)


@pytest.mark.parametrize(("to", "opset"), [(7, 13), (17, 19), (18, 24)])
def test_only_a_cast_to_fnuz_is_saved_at_opset_24(to, opset, tmp_path):
    opdock.trace(lambda x: F.Cast(x, to=to), x=ones(2)).save(tmp_path / "cast.onnx")
    assert onnx.load(tmp_path / "cast.onnx").opset_import[0].version == opset
