import random

import numpy as np
import pytest

import opdock
from jit.cases import CASES, LEAST, MOST, i64, samples
from jit.comparing import assert_close, call, feeds_of, one_node, seeds, session_of
from one_node import normal
from opdock import Functional as F
from opdock import OpdockError


def spoiled(inputs, chance):
    """Change one size of one input, or one number in it if it holds integers."""
    position = chance.choice([i for i, x in enumerate(inputs) if x is not None])
    x = inputs[position].copy()
    if x.dtype.kind == "i" and x.size and chance.random() < 0.7:
        at, change = chance.randrange(x.size), chance.choice([-70, -3, -1, 1, 2, 70])
        x.reshape(-1)[at : at + 1] += change
    elif x.ndim:
        shape, axis = list(x.shape), chance.randrange(x.ndim)
        shape[axis] = chance.choice([0, 1, shape[axis] + 1, max(shape[axis] - 1, 0)])
        x = np.resize(x, shape)
    return [*inputs[:position], x, *inputs[position + 1 :]]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except OpdockError as error:
        return error


@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize("op", sorted(CASES))
def test_what_numpy_refuses_is_refused_and_the_session_goes_on(op, seed):
    calls, attributes = samples(op, 3 * seed, 4)
    chance, graph = random.Random(f"{op} {seed}"), one_node(op, calls, attributes, fixes=False)
    if len(graph.inputs) == 1 and "kernel_shape" not in attributes:
        return
    session = opdock.Session(graph, engine="JIT")
    for valid in calls:
        wanted = call(op, valid, attributes, "NUMPY")
        if any(y.size > 20_000 for y in wanted):
            continue  # One changed size could make it broadcast to gigabytes.
        inputs = spoiled(valid, chance)
        expected = outcome(call, op, inputs, attributes, "NUMPY")
        actual = outcome(session.run, None, feeds_of(graph, inputs))
        shown = f"{attributes} {[x if x is None or x.size < 7 else x.shape for x in inputs]}"
        if isinstance(actual, list) and isinstance(expected, list):
            assert_close(actual, expected, 50)
        elif isinstance(actual, list):
            assert not any(y.size for y in actual), f"{expected}: {shown}"
        else:
            assert isinstance(actual, ValueError | IndexError), f"{actual}: {shown}"
        assert_close(session.run(None, feeds_of(graph, valid)), wanted, 50)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Add", [normal(2, 3), normal(2, 4)], {}),
        ("Attention", [normal(1, 2, 3, 4)] * 3 + [normal(2, 3)], {}),
        ("Attention", [normal(1, 2, 3, 4)] * 3 + [normal(3, 5)], {}),
        ("Attention", [normal(1, 3, 3, 4), normal(1, 2, 3, 4), normal(1, 2, 3, 4)], {}),
        ("Attention", [normal(1, 2, 3, 4), normal(1, 0, 3, 4), normal(1, 0, 3, 4)], {}),
        ("Attention", [normal(1, 3, 9)] * 3, {"q_num_heads": 2, "kv_num_heads": 2}),
        ("Attention", [normal(1, 3, 8)] * 3, {"q_num_heads": 0, "kv_num_heads": 0}),
        ("Concat", [normal(2, 3), normal(2, 4)], {"axis": 0}),
        ("Conv", [normal(1, 3, 8), normal(2, 4, 3)], {}),
        ("Conv", [normal(1, 3, 2), normal(2, 3, 5)], {}),
        ("Conv", [normal(1, 3, 8), normal(2, 3, 3), normal(3)], {}),
        ("Conv", [normal(1, 3, 8), normal(2, 3, 3)], {"strides": [0]}),
        ("Conv", [normal(1, 3, 8), normal(2, 3, 3)], {"pads": [-1, 0]}),
        ("Conv", [normal(1, 4, 8), normal(3, 2, 3)], {"group": 2}),
        ("ConvTranspose", [normal(1, 3, 2), normal(3, 2, 2)], {"pads": [4, 4]}),
        ("Expand", [normal(3), i64([-1])], {}),
        ("Expand", [normal(1), i64([2**62, 4])], {}),
        ("Gather", [normal(3), i64([0])], {"axis": 1}),
        ("Gemm", [normal(2, 3), normal(3, 4), normal(3, 4)], {}),
        ("LayerNormalization", [normal(2, 3), normal(4)], {}),
        ("MatMul", [normal(2, 3), normal(4, 2)], {}),
        ("MatMul", [normal(), normal(1, 2)], {}),
        ("MaxPool", [normal(1, 1, 4)], {"kernel_shape": [2, 2]}),
        ("Pad", [normal(3), i64([-2, -2])], {}),
        ("Pad", [normal(3), i64([1])], {}),
        ("ReduceSum", [normal(3), i64([1])], {}),
        ("Reshape", [normal(2, 3), i64([7])], {}),
        ("Reshape", [normal(2, 3), i64([4, -1])], {}),
        ("Reshape", [normal(2, 3), i64([-2, -3])], {}),
        ("RotaryEmbedding", [normal(1, 2, 3, 4), normal(1, 2, 2), normal(1, 2, 2)], {}),
        ("RotaryEmbedding", [normal(1, 2, 3, 5), normal(1, 3, 2), normal(1, 3, 2)], {}),
        ("RotaryEmbedding", [normal(1, 3, 8), normal(1, 3, 2), normal(1, 3, 2)], {"num_heads": 0}),
        ("Slice", [normal(3), i64([0]), i64([3]), i64([0]), i64([0])], {}),
        ("Softmax", [normal(3)], {"axis": 1}),
        ("Split", [normal(3), i64([4, -1])], {"num_outputs": 2}),
        ("Squeeze", [normal(3), i64([0])], {}),
        ("Transpose", [normal(2, 3)], {"perm": [0, 0]}),
    ],
)
def test_an_invalid_call_is_an_error_that_names_the_operator(op, inputs, attributes):
    with pytest.raises(OpdockError, match=op):
        call(op, inputs, attributes, "JIT")


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("width", "dtype"), [(1, np.int64), (40, np.int64), (1, np.int32)])
def test_an_index_out_of_range_is_an_index_error_that_names_the_node(width, dtype, threads):
    table, indices = normal(5, width), np.arange(100_003, dtype=dtype) % 10 - 5
    graph = one_node("Gather", [[table, indices]], {}, keeps=[1])
    session = opdock.Session(graph, threads=threads, engine="JIT")
    wrong = [5, -6, np.iinfo(dtype).max, np.iinfo(dtype).min, 2**32 if dtype == np.int64 else 6]
    for position, index in zip([0, -1, 50_000, -2, 7], wrong, strict=True):
        spoilt = indices.copy()
        spoilt[position] = index
        with pytest.raises(IndexError, match=r"'tested'.* -5 to 4") as caught:
            session.run(None, {"x1": spoilt})
        assert isinstance(caught.value, OpdockError)
        np.testing.assert_array_equal(session.run(None, {"x1": indices})[0], table[indices])


@pytest.mark.parametrize("index", [0, -1, LEAST, MOST])
def test_an_empty_axis_has_no_valid_index(index):
    with pytest.raises(IndexError):
        F.Gather(normal(0, 3), i64([index]), engine="JIT")


@pytest.mark.parametrize("position", [-1, 5, LEAST, MOST])
def test_a_position_outside_the_rotary_cache_is_an_index_error(position):
    x, table = normal(1, 2, 2, 4), normal(5, 2)
    with pytest.raises(IndexError, match=r"RotaryEmbedding.* 0 to 4"):
        F.RotaryEmbedding(x, table, table, i64([[0, position]]), engine="JIT")


def test_of_two_gathers_in_one_kernel_the_guilty_one_is_named():
    def add(i, j):
        return {"y": F.Add(F.Gather(normal(5, 8), i), F.Gather(normal(3, 8), j))}

    session = opdock.Session(opdock.trace(add, i=i64([0]), j=i64([0])), engine="JIT")
    with pytest.raises(IndexError, match="-3 to 2"):
        session.run(None, {"i": i64([4]), "j": i64([4])})
    with pytest.raises(IndexError, match="-5 to 4"):
        session.run(None, {"i": i64([5]), "j": i64([2])})


def test_sizes_that_stop_matching_are_an_error_and_not_a_stale_program():
    sizes = ("float32", ["n", "n"])
    graph = opdock.trace(lambda a, b: F.MatMul(F.Relu(a), b), a=sizes, b=sizes)
    session, square = session_of(graph, engine="JIT"), normal(4, 4)
    for _ in range(2):
        (y,) = session.run(None, {"a": square, "b": square})
        assert_close([y], [np.maximum(square, 0) @ square])
        with pytest.raises(ValueError, match=r"MatMul.* 4 and 3"):
            session.run(None, {"a": square, "b": square[:3]})


@pytest.mark.parametrize("options", [{"lanes": 5}, {"lanes": "8"}, {"width": 8}])
def test_an_unknown_option_is_refused(options):
    with pytest.raises(opdock.ArgumentError, match="4, 8 or 16"):
        opdock.Session(
            opdock.trace(lambda x: F.Relu(x), x=normal(3)), engine_options={"JIT": options}
        )
