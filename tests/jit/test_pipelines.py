"""Classic pipelines are one region, and agree with engine NUMPY."""

import numpy as np
import onnx.parser
import pytest

import opdock
from kernel_checks import assert_same
from opdock import Functional

NAN = float("nan")
X = np.float32([[1, -2, NAN], [0, 0, 0], [3, 3, 0.5], [np.inf, 1, 2]])
KEYS = np.int64([[3, -1, 7], [2**63 - 1, -(2**63), 4]])
LINEAR = {"coefficients": [1.0, -2.0, 0.5, 0.0, 3.0, -1.0], "intercepts": [0.5, -1.0]}
SHARED = {"coefficients": [1.0, -2.0, 0.5], "intercepts": [0.5], "classlabels_ints": [4, 9]}
CASES = [
    ("Binarizer", X, {"threshold": 0.5}),
    ("Imputer", X, {"imputed_value_floats": [7.0, 8.0, 9.0], "replaced_value_float": NAN}),
    ("Imputer", X, {"imputed_value_floats": [7.0], "replaced_value_float": 0.0}),
    *(("Normalizer", X, {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Scaler", X.astype(np.float64), {"offset": [0.1, 2.0, 3.0], "scale": [0.3]}),
    ("OneHotEncoder", KEYS, {"cats_int64s": [7, 3, 5]}),
    ("LabelEncoder", KEYS, {"keys_int64s": [7, -1, 7], "values_floats": [1.0, 2.0, 3.0]}),
    ("LabelEncoder", KEYS, {"keys_int64s": [3, 4], "values_int64s": [2**40, 1]}),
    ("LinearRegressor", X, {**LINEAR, "targets": 2}),
    ("LinearClassifier", X, {**LINEAR, "classlabels_ints": [4, 9], "post_transform": "SOFTMAX"}),
    ("LinearClassifier", X, {**SHARED, "post_transform": "LOGISTIC"}),
]


def engines(session):
    return [step.engine for step in session.placement()]


def assert_agrees(model, *feeds):
    session, reference = opdock.Session(model), opdock.Session(model, engine="NUMPY,GRAPH")
    for feed in feeds:
        for y, expected in zip(session.run(None, feed), reference.run(None, feed), strict=True):
            assert_same(y, expected, rtol=1e-6, atol=1e-7)
    return session


@pytest.mark.parametrize(("op", "x", "attributes"), CASES)
def test_each_step_of_a_pipeline_is_fused(op, x, attributes):
    def step(x):
        return Functional[f"ai.onnx.ml.{op}"](x, **attributes)

    graph = opdock.trace(step, x=(x.dtype.name, ["rows", 3]))
    assert engines(assert_agrees(graph, {"x": x}, {"x": x[:0]})) == ["JIT"]


def test_labels_and_scores_come_from_one_region_although_the_scores_go_on():
    def pipeline(x):
        scaled = Functional["ai.onnx.ml.Scaler"](x, offset=[1.0], scale=[2.0])
        labels, scores = Functional["ai.onnx.ml.LinearClassifier"](scaled, **SHARED)
        return labels, Functional["ai.onnx.ml.ZipMap"](scores, classlabels_int64s=[4, 9])

    session = opdock.Session(opdock.trace(pipeline, x=("float32", ["rows", 3])))
    assert engines(session) == ["JIT", "NUMPY"]
    labels, maps = session.run(None, {"x": np.tile(np.float32([2, 2, 2]), (40, 1))})
    assert labels.tolist() == [4] * 40
    assert maps == [{4: 0.5, 9: -0.5}] * 40
    assert len(set(map(id, maps))) == 40


def test_values_that_do_not_fit_the_features_are_refused_and_not_broadcast():
    def scale(x):
        return Functional["ai.onnx.ml.Scaler"](x, scale=[1.0, 2.0])

    session = opdock.Session(opdock.trace(scale, x=("float32", ["rows", 1])))
    with pytest.raises(ValueError, match="scale has 2 values"):
        session.run(None, {"x": X[:, :1]})


def scan_model(body, state="Identity(s)"):
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[n,3] x, float[m,3] known) => (float[n,3] z, float[m,n] y) {{
          z, y = Scan(x, known) <num_scan_inputs = 1, body = b (float[n,3] s, float[3] row)
            => (float[n,3] next, float[n] out) {{ next = {state} {body} }}> }}""")


SQUARES = "d = Sub(s, row) e = ReduceSumSquare<axes = [1], keepdims = 0>(d) out = Identity(e)"
SUMS = """axes = Constant<value_ints = [-1]>() d = Sub(row, s) e = Abs(d)
    out = ReduceSum<keepdims = 0>(e, axes)"""


@pytest.mark.parametrize(
    ("model", "is_loop"),
    [
        (scan_model(SQUARES), False),
        (scan_model(SUMS), False),
        (scan_model(SQUARES, state="Neg(s)"), True),
        (
            scan_model("d = Sub(s, row) e = Mul(d, row) out = ReduceL1<axes=[1], keepdims=0>(e)"),
            True,
        ),
    ],
)
def test_a_scan_of_independent_distances_is_no_loop(model, is_loop):
    feeds = ({"x": X[:n], "known": X[1 : 1 + m]} for n, m in ((4, 2), (1, 3)))
    steps = assert_agrees(model, *feeds).placement()
    assert any("Scan" in step.ops for step in steps) == is_loop


@pytest.mark.parametrize("rows", [2, 2000])
@pytest.mark.parametrize("factor", [1.0, 2.0])
def test_a_region_that_changes_nothing_still_returns_new_memory(rows, factor):
    def same(x):
        return Functional.Mul(Functional.Cast(Functional.Identity(x), to=1), factor)

    x = np.arange(rows, dtype=np.float32)
    (y,) = opdock.Session(opdock.trace(same, x=("float32", ["n"]))).run(None, {"x": x})
    assert_same(y, x * np.float32(factor))
    assert not np.shares_memory(x, y)


def test_maps_are_new_in_each_run_and_for_each_time_that_they_are_named():
    session = opdock.Session(
        onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
        m (float[n, 2] x) => (y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7]>(x) }""")
    )
    runs = [session.run(["y", "y"], {"x": np.float32([[1, 2]])}) for _ in range(3)]
    assert runs == [[[{4: 1, 7: 2}]] * 2] * 3
    assert len({id(rows[0]) for run in runs for rows in run}) == 6
