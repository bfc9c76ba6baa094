"""What lies between convolutions, on memory that ends at guard pages."""

import numpy as np
import pytest

import opdock
from jit.comparing import LANES, assert_close
from jit.guarded_memory import GuardedAllocator
from opdock import Functional as F
from opdock_graph.fuser import FusedRegion

each_width = pytest.mark.parametrize("lanes", LANES)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def check(model, shapes, lanes=8, declared=None):
    """Run one session at several shapes, on one thread and two, and hold it to NUMPY."""
    graph = opdock.trace(model, x=("float32", declared or [None] * len(shapes[0])))
    options = {"JIT": {"lanes": lanes}}
    one, two = (opdock.Session(graph, threads=n, engine_options=options) for n in (1, 2))
    reference = opdock.Session(graph, engine="NUMPY")
    for shape in shapes:
        feeds = {"x": GuardedAllocator().copy_of(noise(*shape))}
        found = one.run(None, feeds)
        assert_close(found, reference.run(None, feeds), 4)
        np.testing.assert_array_equal(two.run(None, feeds)[0], found[0])
    return [step.engine for step in one.placement()]


@pytest.fixture
def builds(monkeypatch):
    """The number of nodes in each region that a program is made for."""
    counts, build = [], FusedRegion._program_for

    def counted(region, *given):
        counts.append(len(region._region.nodes))
        return build(region, *given)

    monkeypatch.setattr(FusedRegion, "_program_for", counted)
    return counts


@each_width
@pytest.mark.parametrize("perm", [[0, 2, 3, 1], [0, 3, 1, 2], [3, 2, 1, 0]])
def test_transposes_reach_each_edge_of_their_blocks(lanes, perm):
    shapes = [(2, 3, 17, 33), (2, 50, 5, 3), (3, 16, 2, 64), (2, 37, 90, 70), (2, 0, 4, 4)]
    check(lambda x: F.Relu(F.Transpose(x, perm=perm)), shapes, lanes)


@each_width
@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"])
def test_columns_are_reduced_where_they_lie(lanes, op):
    check(lambda x: F[op](x, [1]), [(2, 7, 19), (2, 301, 600), (3, 4, 8), (2, 2, 257)], lanes)


def test_a_long_column_loses_no_digits_and_keeps_nan():
    x = np.ones((1 << 21, 8), np.float32) + np.float32(0.1)
    x[5, 3] = np.nan
    expected = np.where(np.arange(8) == 3, np.nan, x[0])
    for op in (F.ReduceMean, F.ReduceMax, F.ReduceMin):
        np.testing.assert_array_equal(op(x, [0], keepdims=0, engine="JIT"), expected)


@each_width
@pytest.mark.parametrize("outputs", [1, 2, 3, 4])
def test_a_last_layer_of_few_outputs_is_right(lanes, outputs):
    def model(x):
        return F.Tanh(F.Conv(F.Transpose(x, perm=[0, 3, 1, 2]), noise(outputs, 29, 3, 3) / 16))

    check(model, [(2, 9, 11, 29), (2, 40, 37, 29)], lanes, [None, None, None, 29])


@each_width
@pytest.mark.parametrize(("channels", "size"), [(24, 9), (19, 31)])
def test_a_depthwise_window_may_be_large(lanes, channels, size):
    def model(x):
        w = noise(channels, 1, size, size) / size
        return F.Conv(F.Transpose(x, perm=[0, 3, 1, 2]), w, group=channels)

    check(model, [(2, 33, 38, channels)], lanes, [None, None, None, channels])


@each_width
@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(19, 1, 2), (8, 4, 4), (35, 3, 1)])
def test_small_groups_are_convolved_side_by_side(lanes, groups, inputs, outputs):
    def model(x):
        w = noise(groups * outputs, inputs, 3, 2) / 3
        return F.Conv(x, w, noise(len(w)), group=groups, pads=[1, 0, 2, 1], strides=[1, 2])

    channels = groups * inputs
    check(model, [(2, channels, 9, 30), (1, channels, 2, 3)], lanes, [None, channels, None, None])


def test_an_infinity_stays_in_its_own_group():
    x = np.ones((1, 32, 3, 3), np.float32)
    x[0, 5] = np.inf
    y = F.Conv(x, np.ones((32, 2, 3, 3), np.float32), group=16, engine="JIT")
    assert y.ravel().tolist() == [18] * 4 + [np.inf] * 2 + [18] * 26


@pytest.mark.parametrize("engine", ["JIT", "NUMPY"])
def test_interpolated_bytes_round_their_ties_to_even(engine):
    """The weights are tenths, which no float holds."""
    given = {"mode": "linear", "coordinate_transformation_mode": "align_corners", "engine": engine}
    y = F.Resize(np.uint8([200, 205]), None, None, [11], **given)
    assert y.tolist() == [200, 200, 201, 202, 202, 202, 203, 204, 204, 204, 205]


@pytest.mark.parametrize(("dtype", "mode"), [(np.uint8, "linear"), (np.int8, "cubic")])
def test_interpolated_bytes_are_the_references_exactly(dtype, mode):
    x = np.random.default_rng(0).integers(0, 256, (1, 19, 9, 14)).astype(dtype)
    found, wanted = (
        F.Resize(x, None, None, [1, 19, 15, 35], mode=mode, engine=each)
        for each in ("JIT", "NUMPY")
    )
    np.testing.assert_array_equal(found, wanted, strict=True)


def decoder(x):
    """Most of what image models put between their convolutions."""
    fine = F.Conv(F.Pad(x, [0, 0, 1, 1] * 2, mode="reflect"), noise(24, 3, 3, 3) / 5)
    fine = F.Relu(F.InstanceNormalization(fine, noise(24), noise(24)))
    coarse = F.MaxPool(fine, kernel_shape=[9, 9], pads=[4] * 4, strides=[2, 2])
    coarse = F.Mul(coarse, F.Sigmoid(F.GlobalAveragePool(coarse)))
    coarse = F.Resize(coarse, None, None, F.Shape(fine), mode="linear")
    joined = F.Conv(F.Concat(coarse, fine, axis=1), noise(16, 48, 3, 3) / 20, pads=[1] * 4)
    doubled = F.Resize(joined, None, np.float32([1, 1, 2, 2]))
    return F.ConvTranspose(doubled, noise(16, 2, 2, 2) / 4, noise(2), strides=[2, 2])


def test_an_image_model_is_one_region_with_one_program_for_all_sizes(builds):
    shapes = [(1, 3, 20, 30), (1, 3, 21, 27), (1, 3, 33, 18)]
    assert check(decoder, shapes, declared=[1, 3, "height", "width"]) == ["JIT"]
    # One for each of the two sessions.
    assert len(builds) == 2


@pytest.mark.parametrize("scales", [np.float32([1, 0.7]), None])
def test_scales_that_give_no_formula_do_not_rebuild_their_neighbours(builds, scales):
    def model(x, given):
        return F.Exp(F.Neg(F.Resize(F.Abs(F.Tanh(x)), None, given if scales is None else scales)))

    graph = opdock.trace(model, x=("float32", [3, "n"]), given=("float32", [2]))
    session, reference = opdock.Session(graph), opdock.Session(graph, engine="NUMPY")
    for length in range(10, 16):
        feeds = {"x": noise(3, length), "given": np.float32([1, length / 7])}
        assert_close(session.run(None, feeds), reference.run(None, feeds))
    assert [count for count in builds if count > 1] == [2, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.Resize(x, None, None, [2, 3], engine="JIT"), "empty axis"),
        (lambda x: F.Pad(x, [0, 1, 0, 1], mode="edge", engine="JIT"), "nothing left to copy"),
    ],
)
def test_an_empty_axis_has_nothing_to_copy(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((2, 0), np.float32))
