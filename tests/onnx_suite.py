"""ONNX's own cases for single operators, and models written in ONNX's text form."""

import functools
import warnings

import numpy as np
import onnx
from onnx import numpy_helper, parser
from onnx.backend.test.loader import load_model_tests

import opdock
from one_node import assert_same, session_of


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        return tuple(load_model_tests(kind="node"))


def data_of(case):
    """Return the feeds and the expected outputs of a case's first data set."""

    def unpacked(x):
        if isinstance(x, onnx.TensorProto):
            return numpy_helper.to_array(x)
        return np.asarray(x) if isinstance(x, np.generic) else x

    inputs, outputs = (list(map(unpacked, side)) for side in case.data_sets[0])
    return dict(zip((v.name for v in case.model.graph.input), inputs, strict=False)), outputs


def parse(text, opset=21, **domains):
    """Functions may follow the graph. Each keyword is a further domain, with its opset."""
    imports = ", ".join(f'"{name}": {n}' for name, n in {"": opset, "local": 1, **domains}.items())
    return parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")


def run(model, **feeds):
    return opdock.Session(model).run(None, feeds)


def assert_all_same(actual, expected, tolerance=1e-5):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, list):
            assert isinstance(ours, list)
            assert_all_same(ours, theirs, tolerance)
        else:
            assert_same(ours, theirs, tolerance)


def assert_runs_like_onnx_runtime(model, *runs):
    """One session serves all the runs, as it would in a program."""
    ours, theirs = opdock.Session(model), session_of(model)
    for feeds in runs:
        feeds = {name: x if isinstance(x, list) else np.asarray(x) for name, x in feeds.items()}
        assert_all_same(ours.run(None, feeds), theirs.run(None, feeds))


def floats(*values):
    return np.array(values, np.float32)
