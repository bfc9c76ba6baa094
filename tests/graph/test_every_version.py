"""Every version of every standard operator, by every path that reads a node."""

import numpy as np
import pytest

import opdock
from every_version import Case, all_versions, cases_of, model_of
from one_node import assert_agrees, codes, normal
from opdock_graph._runtime import size_check
from opdock_graph.inspecting import survey

RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")
#: It names values of the graph around it, so it cannot be a graph's only node.
GRADIENT = "ai.onnx.preview.training.Gradient"
FORMS = {
    "constants": {"weights": slice(None)},
    "weights": {"weights": slice(1, None)},
    "unranked": {"ranked": False},
}


def assert_close(found, expected, *, values):
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, values=values)
    elif not isinstance(expected, np.ndarray):
        assert found == expected
    else:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if values and "float" in expected.dtype.name:
            tolerance = 1e-3 if expected.itemsize > 2 else 2e-2
            np.testing.assert_allclose(found.astype(float), expected.astype(float), tolerance, 1e-4)
        elif values:
            np.testing.assert_array_equal(found, expected)


def check(case, forms, path, engine="NUMPY,DEFAULT"):
    def run(model, feeds):
        return opdock.Session(model, engine=engine, threads=1).run(None, feeds)

    values = not case.schema.name.startswith(RANDOM)
    fed = run(*model_of(case))
    assert_close(fed, case.expected or fed, values=values)
    for form in forms:
        model, feeds = model_of(case, **FORMS[form])
        graph = opdock.load(model)
        assert_close(run(graph, feeds), fed, values=values)
        assert not any(step.missing for step in survey(graph, opdock.registry.target("cpu")).steps)
        graph.save(path)
        assert_close(run(path, feeds), fed, values=values)


@pytest.fixture
def all_is_large(monkeypatch):
    """Have the checks that wait for large values look at every value."""
    monkeypatch.setattr(size_check, "_MIN_LIMIT", 8)
    monkeypatch.setattr(size_check, "_LARGE_BYTES", 0)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "forms"), [("small", ["constants"]), ("large", FORMS)])
def test_every_version_folds_plans_and_saves_alike(size, forms, request, tmp_path):
    if size == "large":
        request.getfixturevalue("all_is_large")
    failures = []
    for schema in all_versions():
        if schema.name != GRADIENT:
            cases = cases_of(schema)
            assert cases, f"add a case of {schema.name} {schema.version} to MORE_CASES"
            # One leaves most to the defaults, and the other states most.
            case = (min if size == "small" else max)(cases, key=lambda case: len(case.attributes))
            try:
                check(case, forms, tmp_path / "model.onnx")
            except Exception as error:
                failures.append(f"{case}: {error!r}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(
    "op", ["Cast", "Concat", "GlobalLpPool", "LpPool", "Tile", "ai.onnx.ml.LabelEncoder"]
)
def test_a_first_version_with_a_kernel_of_its_own_runs_in_a_model(op, all_is_large, tmp_path):
    for case in cases_of(opdock.registry.schema(op, 1))[:2]:
        check(case, FORMS, tmp_path / "model.onnx", engine=None)


@pytest.mark.parametrize("weights", [slice(0), slice(None)], ids=["fed", "constant"])
@pytest.mark.parametrize(
    ("opset", "op", "inputs", "attributes"),
    [
        *(
            (
                n,
                "DequantizeLinear",
                [codes("i1", 64, 576), normal(64), codes("i1", 64)],
                {"axis": 0},
            )
            for n in (13, 19, 21)
        ),
        (13, "QuantizeLinear", [normal(576, 64), normal(64), codes("u1", 64)], {}),
        (11, "Gemm", [normal(200, 200), normal(200, 200), normal(200)], {}),
        (11, "ReduceSum", [normal(2100, 2000)], {"axes": [1]}),
        (11, "Unsqueeze", [normal(2100, 2000)], {"axes": [1]}),
        (9, "Slice", [normal(2100, 2000)], {"starts": [1], "ends": [3]}),
    ],
)
def test_an_old_form_takes_large_values(opset, op, inputs, attributes, weights):
    def run(op, *inputs, **attributes):
        case = Case(op, opdock.registry.schema(op, opset), inputs, attributes)
        model, feeds = model_of(case, weights=weights)
        return opdock.Session(model).run(None, feeds)[0]

    assert_agrees(op, *inputs, runner=run, opsets={"": opset}, tolerance=1e-3, **attributes)


def test_the_first_gru_runs_forward_by_default():
    inputs = normal(3, 1, 2), normal(1, 6, 2), normal(1, 6, 2, seed=1)
    found, _ = opdock.Functional.opset(1).GRU(*inputs, hidden_size=2)
    np.testing.assert_array_equal(found, opdock.Functional.GRU(*inputs, hidden_size=2))


def test_a_kernel_for_an_old_form_that_has_no_adapter_is_not_held_to_the_newest_rule(registry):
    registry.kernel("Tile", "cpu", engine="ACME", opsets=[1])(lambda x, tiles, axis: x + tiles)
    case = Case("Tile", registry.schema("Tile", 1), [normal(3), normal(1), normal(1)], {})
    model, feeds = model_of(case)
    np.testing.assert_array_equal(opdock.Session(model).run(None, feeds)[0], normal(3) + normal(1))
