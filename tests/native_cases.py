"""Calls of the operators that are written in the kernel language, and how to hold them to NUMPY."""

import itertools

import numpy as np

from kernel_checks import assert_same, i64
from opdock import Functional

ML = "ai.onnx.ml."
MODES = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
#: Features and thresholds are drawn from few values, so that they are often equal.
EDGES = [-np.inf, -1.5, -1e-45, -0.0, 0.0, 1e-45, 0.1, 2.0, 3e38, np.inf, np.nan]


def _rng():
    return np.random.default_rng(0)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def forest(prefix, trees, targets_of, *, dtype=np.float32):
    """Random trees with every kind of test. `targets_of(tree)` lists what a leaf votes for."""
    rng, nodes, votes = _rng(), [], []

    def grow(tree, number, depth):
        if depth == 0 or (number and rng.random() < 0.2):
            nodes.append((tree, number, 0, "LEAF", 0, 0, 0, 0.0))
            votes.extend((tree, number, t, rng.integers(-8, 9) / 8) for t in targets_of(tree))
            return
        test = rng.integers(3), rng.choice(MODES), rng.integers(2)
        nodes.append((tree, number, *test, 2 * number + 1, 2 * number + 2, rng.choice(EDGES)))
        grow(tree, 2 * number + 1, depth - 1)
        grow(tree, 2 * number + 2, depth - 1)

    for tree in range(trees):
        grow(tree, 0, (tree + 4) % 6)
    names = "treeids nodeids featureids modes missing_value_tracks_true truenodeids falsenodeids"
    *columns, thresholds = zip(*nodes, strict=True)
    given = {f"nodes_{name}": list(x) for name, x in zip(names.split(), columns, strict=True)}
    for name, x in zip(
        ("treeids", "nodeids", "ids", "weights"), zip(*votes, strict=True), strict=True
    ):
        given[f"{prefix}_{name}"] = list(x)
    return given | {"nodes_values_as_tensor": np.array(thresholds, dtype)}


def samples(count, dtype=np.float32):
    return _rng().choice(EDGES, (count, 3)).astype(dtype)


def _trees():
    boosted = forest("class", 11, lambda tree: [tree % 3], dtype=np.float64)
    softmax = {"classlabels_int64s": [5, 6, 7], "post_transform": "SOFTMAX"}
    yield f"{ML}TreeEnsembleClassifier", [samples(137)], boosted | softmax | {"base_values": [0.5]}
    yield f"{ML}TreeEnsembleClassifier", [samples(0)], boosted | softmax
    yield f"{ML}TreeEnsembleClassifier", [samples(7)], boosted | softmax
    binary = forest("class", 9, lambda tree: [0]) | {"classlabels_int64s": [0, 1]}
    for name in ("NONE", "LOGISTIC", "SOFTMAX_ZERO"):
        given = binary | {"post_transform": name, "base_values": [0.25]}
        yield f"{ML}TreeEnsembleClassifier", [samples(20)], given
    ragged = forest("target", 10, lambda tree: [2, 0, 2][: tree % 4]) | {"n_targets": 3}
    for name, rows in (("SUM", 300), ("AVERAGE", 5), ("MIN", 9), ("MAX", 1)):
        yield f"{ML}TreeEnsembleRegressor", [samples(rows)], ragged | {"aggregate_function": name}
    yield f"{ML}TreeEnsembleRegressor", [samples(50, np.float64)], ragged
    yield f"{ML}TreeEnsembleRegressor", [i64([2, 0, -1])], ragged
    # Both branches of the root lead to the same node.
    shared = {
        "tree_roots": [0, 1],
        "nodes_featureids": [0, 1],
        "nodes_modes": np.uint8([0, 4]),
        "nodes_splits": np.float16([0.1, 2]),
        "nodes_truenodeids": [1, 0],
        "nodes_trueleafs": [0, 1],
        "nodes_falsenodeids": [1, 1],
        "nodes_falseleafs": [0, 1],
        "leaf_targetids": [0, 1],
        "leaf_weights": np.float16([1, 2]),
        "n_targets": 2,
    }
    yield f"{ML}TreeEnsemble", [np.float16([[0, 2], [1, np.nan], [np.nan, 2]])], shared


def _machines():
    x = np.concatenate([noise(8, 5), np.full((1, 5), np.nan, np.float32)])
    vectors = {"support_vectors": noise(21 * 5).tolist(), "kernel_params": [0.25, 0.5, 3.0]}
    three = vectors | {
        "classlabels_ints": [3, 1, 2],
        "vectors_per_class": [10, 2, 9],
        "coefficients": noise(42).tolist(),
        "rho": [0.1, -0.2, 0.3],
    }
    odds = {"prob_a": [-1.0, -2.0, -0.5], "prob_b": [0.1, 0.0, -0.3]}
    yield f"{ML}SVMClassifier", [x], three | odds | {"kernel_type": "RBF"}
    yield f"{ML}SVMClassifier", [x[:0]], three | odds | {"kernel_type": "RBF"}
    yield f"{ML}SVMClassifier", [x], three | {"kernel_type": "POLY"}
    one = vectors | {"coefficients": noise(21).tolist(), "rho": [0.1]}
    two = one | {"classlabels_ints": [0, 1], "vectors_per_class": [4, 17]}
    yield f"{ML}SVMClassifier", [x], two | {"kernel_type": "SIGMOID", "post_transform": "LOGISTIC"}
    yield f"{ML}SVMRegressor", [x], one | {"n_supports": 21, "kernel_type": "RBF"}
    yield f"{ML}SVMRegressor", [x[0]], one | {"n_supports": 21, "one_class": 1}


def _grids():
    x, grid = noise(2, 3, 5, 4), noise(2, 9, 15, 2)
    x[0, 0, 0, 0], grid[0, 0, :5, 0] = np.inf, [np.nan, np.inf, -np.inf, 1e30, -1]
    ways = itertools.product(("linear", "nearest", "cubic"), ("zeros", "border", "reflection"))
    for number, (mode, padding) in enumerate(ways):
        given = {"mode": mode, "padding_mode": padding, "align_corners": number % 2}
        yield "GridSample", [x, grid], given
    yield "GridSample", [x[:0], grid[:0]], {}
    yield "GridSample", [x[:, :, :0], grid], {}
    yield "GridSample", [noise(1, 2, 3, 4, 2, dtype=np.float16), noise(1, 2, 3, 4, 3)], {}


def _regions():
    x = noise(2, 19, 6, 7)
    x[1, 0, 2, 2] = np.nan
    rois = np.float32([[0, 0, 6, 5], [-4, -3, 2, 9], [3, 3, 3, 3], [5, 4, 1, 1], [20, 20, 30, 30]])
    inputs, bins = [x, rois, i64([1, 0, 0, 1, 1])], {"output_height": 2, "output_width": 3}
    yield "RoiAlign", inputs, bins
    yield "RoiAlign", [x, rois[:0], i64([])], bins
    yield "RoiAlign", inputs, bins | {"sampling_ratio": 2, "spatial_scale": 0.5}
    given = {"mode": "max", "coordinate_transformation_mode": "output_half_pixel"}
    yield "RoiAlign", inputs, bins | given
    yield "RoiAlign", [x.astype(np.float16), rois.astype(np.float16), inputs[2]], bins


def _boxes():
    boxes, scores = noise(2, 90, 4), noise(2, 3, 90).round(1)
    boxes[0, 1, 0], boxes[0, 2], scores[0, 0, :4] = np.nan, 0, [np.nan, 9, 9, -np.inf]
    most, overlap, floor = i64([99]), np.float32([0.3]), np.float32([-0.5])
    yield "NonMaxSuppression", [boxes, scores, most, overlap, floor], {}
    yield "NonMaxSuppression", [boxes, scores, i64([3]), overlap, floor], {"center_point_box": 1}
    yield "NonMaxSuppression", [boxes, scores, most, overlap, np.float32([99])], {}
    yield "NonMaxSuppression", [boxes[:, :0], scores[..., :0], most], {}
    yield "NonMaxSuppression", [boxes, scores], {}
    yield "NonMaxSuppression", [boxes, scores, i64([2**62])], {}


def _tops():
    x = _rng().choice(EDGES, (2, 40, 3)).astype(np.float32)
    for k in (5, 0, 1, 40):
        yield "TopK", [x, i64([k])], {"axis": 1}
    yield "TopK", [x, i64([37])], {"axis": -2, "largest": 0}
    yield "TopK", [np.uint8([3, 200, 3, 0]), i64([3])], {}


def _scatters():
    rng, x = _rng(), noise(4, 5, 3)
    x[0, 0, 0] = np.nan
    tuples, places = rng.integers(-4, 4, (2, 350, 2)), rng.integers(-5, 5, (3, 9, 2))
    for reduction in ("add", "mul", "max", "min"):
        given = {"reduction": reduction}
        yield "ScatterND", [x, tuples, 1 + noise(2, 350, 3) / 8], given
        yield "ScatterElements", [x, places, noise(3, 9, 2)], given | {"axis": 1}
    add = {"reduction": "add"}
    yield "ScatterND", [x, tuples[:, :0], noise(2, 0, 3)], add
    yield "ScatterND", [x, tuples[0, :2, :0], noise(2, 4, 5, 3)], add
    yield "ScatterND", [noise(2, 300), i64([[1], [0], [1]]), noise(3, 300)], add
    ones = np.ones(2100, np.float16)
    yield "ScatterElements", [ones[:2], np.zeros(2100, np.int32), ones], add
    yield "ScatterElements", [np.int8([100, 1]), i64([0, 0]), np.int8([100, 7])], add
    yield "ScatterND", [x, i64([[1, 2], [1, 2], [0, -1]]), noise(3, 3)], {}
    yield "ScatterElements", [x, places, noise(3, 9, 2)], {"axis": 1}
    yield "Scatter", [x, places, noise(3, 9, 2)], {"axis": 1}


_FAMILIES = _trees, _machines, _grids, _regions, _boxes, _tops, _scatters
CASES = [case for family in _FAMILIES for case in family()]
#: One index beyond each end.
BAD_INDICES = [
    ("ScatterND", [noise(3, 4), i64([[0, 4]]), noise(1)], {"reduction": "add"}),
    ("ScatterElements", [noise(3, 4), i64([[-4, 0]]), noise(1, 2)], {"reduction": "add"}),
]


def is_first(position):
    """Whether it is the first case of its operator."""
    return position == [op for op, *_ in CASES].index(CASES[position][0])


def assert_agrees(op, inputs, attributes, functional=Functional, fetch=np.asarray, **where):
    expected = Functional[op](*inputs, engine="NUMPY", **attributes)
    found = functional[op](*inputs, engine="JIT", **where, **attributes)
    pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
    for y, wanted in pairs:
        # Sums may take another order, and so differ in their last bits.
        bound = 2e-3 if wanted.dtype == np.float16 else 1e-5
        assert_same(fetch(y), wanted, rtol=bound, atol=bound)
