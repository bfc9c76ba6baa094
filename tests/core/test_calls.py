import inspect
import pickle
import pydoc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opdock
from opdock import CPU, ArgumentError, DeviceOption, Functional
from small_models import assert_close, ramp

X = ramp(2, 3)


@pytest.mark.parametrize("option", [None, "cpu", "CPU:0", DeviceOption(CPU, 0), DeviceOption()])
def test_a_device_can_be_named_in_several_ways(option):
    for _ in range(2):
        assert_close(Functional.Add(X, X, device_option=option), 2 * X)


@pytest.mark.parametrize("option", ["cpu:x", "cpu:-1", "", 0, "a b"])
def test_a_malformed_device_is_refused(option):
    with pytest.raises(ArgumentError, match="is not a device"):
        Functional.Relu(X, device_option=option)


@pytest.mark.parametrize(
    ("option", "remedy"), [("cpu:1", "from 0 to 0"), ("cpuu", "Did you mean 'cpu'")]
)
def test_an_absent_device_is_an_error_with_a_remedy(option, remedy):
    with pytest.raises(opdock.DeviceUnavailableError, match=remedy):
        Functional.Relu(X, device_option=option)


def test_without_a_back_end_a_call_says_what_to_install():
    bare = opdock.Registry()
    assert "Conv" in bare.list_ops()
    assert bare.list_devices() == bare.list_plugins() == []
    with pytest.raises(opdock.DeviceUnavailableError, match="opdock-cpu"):
        bare.functional.Relu(X)
    with pytest.raises(opdock.DeviceUnavailableError, match=r"pip install \./plugins/rocm"):
        bare.functional.Relu(X, device_option=DeviceOption(opdock.HIP, 0))


def test_several_outputs_are_a_named_tuple():
    result = Functional.TopK(np.float32([1, 9, 4, 7]), np.array([2]))
    values, indices = result
    assert (values.tolist(), indices.tolist()) == ([9, 7], [1, 3])
    assert result.Values is values
    assert pickle.loads(pickle.dumps(result)).Indices.tolist() == [1, 3]


def test_optional_outputs_come_only_when_asked_for():
    image = np.float32([[[1, 5, 2, 3]]])
    assert Functional.MaxPool(image, kernel_shape=[2], strides=[2]).tolist() == [[[5, 3]]]
    both = Functional.MaxPool(image, kernel_shape=[2], strides=[2], num_outputs=2)
    assert both.Indices.tolist() == [[[1, 3]]]


@pytest.mark.parametrize("opset", [11, 13, 29])
@pytest.mark.parametrize(
    ("keywords", "sizes"),
    [({"num_outputs": 3}, [2, 2, 2]), ({"split": [1, 5]}, [1, 5]), ({"num_outputs": 1}, [6])],
)
def test_split_gives_a_tuple_by_count_or_by_sizes(opset, keywords, sizes):
    parts = Functional.opset(opset).Split(ramp(6), **keywords)
    assert type(parts) is tuple
    assert [len(part) for part in parts] == sizes


def test_another_opset_has_its_own_meaning():
    x = ramp(2, 3, 4)
    assert_close(Functional.Softmax(x), np.exp(x) / np.exp(x).sum(-1, keepdims=True))
    old = Functional.opset(11).Softmax(x)
    assert_close(old, np.exp(x) / np.exp(x).sum((1, 2), keepdims=True))
    with pytest.raises(opdock.UnknownOperatorError, match="opset 20 or later"):
        Functional.opset(11).Gelu(x)


@pytest.mark.parametrize(
    ("op", "inputs", "dtype"),
    [
        ("Mul", (np.float16([1]), 2), "float16"),
        ("Mul", (2.5, np.float64([1])), "float64"),
        ("Add", (np.uint8([1]), [3]), "uint8"),
        ("Add", (1, 2), "int64"),
        ("Add", (1, 2.5), "float32"),
        ("Add", (np.float64(1), 2), "float64"),
        ("Sqrt", ([1, 4],), "float32"),
        ("Where", ([True], np.int8([1]), 0), "int8"),
    ],
)
def test_python_data_takes_the_dtype_that_the_schema_ties_it_to(op, inputs, dtype):
    result = Functional[op](*inputs)
    assert (type(result), result.dtype) == (np.ndarray, dtype)


def test_a_rank_0_result_is_an_array_every_time():
    x = np.array(2, np.float32)
    assert all(type(Functional.Add(x, x)) is np.ndarray for _ in range(3))


def test_a_dlpack_producer_is_accepted():
    class Foreign:
        __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__

    result = Functional.Identity(Foreign())
    assert_array_equal(result, X)
    assert not np.shares_memory(result, X)


def test_inputs_can_be_named_and_left_out():
    assert_close(Functional.Clip(X, max=0.5), np.minimum(X, 0.5))
    assert_close(Functional.Clip(X, None, 0.5), np.minimum(X, 0.5))


@pytest.mark.parametrize(
    ("op", "inputs", "keywords", "message"),
    [
        ("Add", (X,), {}, r"needs its input 'B'.*\n.*Add\(A, B\)"),
        ("Relu", (X, X), {}, "takes 1 input at most, but got 2"),
        ("Add", (X, X.astype(np.float64)), {}, "float32 and float64"),
        ("Add", (X, np.float64(1)), {}, "float32 and float64"),
        ("Sqrt", (np.int32([1]),), {}, "expects .*float32.* but got int32"),
        ("Add", (np.int32([1]), 0.5), {}, "0.5 does not fit int32"),
        ("Add", (np.uint8([1]), -1), {}, "-1 does not fit uint8"),
        ("Add", (np.uint64([1]), -1), {}, "-1 does not fit uint64"),
        ("Add", (np.int8([0]), [2**64 - 1]), {}, "does not fit int8"),
        ("Add", (np.int64([0]), 2**63), {}, "does not fit int64"),
        ("Relu", (object(),), {}, "not an array"),
        ("Relu", ([[1], [1, 2]],), {}, "not rectangular"),
        ("Concat", ([X, X],), {"axis": 0}, r"Concat\(\*arrays\)"),
        ("Concat", (X, X), {}, "needs its attribute 'axis'"),
        ("Elu", (X,), {"alhpa": 1.0}, "Did you mean 'alpha'"),
        ("Elu", (X,), {"alpha": "1"}, "expects float"),
        ("Softmax", (X,), {"axis": 1.0}, "expects int"),
        ("Transpose", (X,), {"perm": 1}, r"expects list\[int\]"),
        ("Relu", (X,), {"num_outputs": 2}, "has 1 output"),
        ("Split", (X,), {}, "num_outputs"),
        ("Relu", (X,), {"out": np.empty(6, np.float32)}, r"out= is float32\[6\]"),
        ("Relu", (X,), {"out": np.empty((2, 3))}, "out= is float64"),
        ("Relu", (X,), {"out": np.broadcast_to(X, (2, 3))}, "read-only"),
    ],
)
def test_a_wrong_call_says_what_was_expected(op, inputs, keywords, message):
    with pytest.raises(ArgumentError, match=message):
        Functional[op](*inputs, **keywords)


def test_a_call_that_worked_does_not_excuse_an_equal_attribute_of_the_wrong_type():
    Functional.Softmax(X, axis=1)
    with pytest.raises(ArgumentError):
        Functional.Softmax(X, axis=1.0)


def test_repeated_calls_follow_their_attributes():
    for alpha in (0.5, 0.25, 0.5, 0.25):
        assert_close(Functional.LeakyRelu(X, alpha=alpha), np.where(X > 0, X, alpha * X))


def test_repeated_calls_follow_their_numbers():
    for number in (2, 3, 0.5, 0.25, 1e10):
        expected = np.float16([number if number < 1e5 else np.inf])
        assert_close(Functional.Mul(np.float16([1]), number), expected)
    assert Functional.Add(np.uint8([1]), 2).tolist() == [3]
    with pytest.raises(ArgumentError, match="does not fit"):
        Functional.Add(np.uint8([1]), 256)


def test_a_mistyped_operator_fails_at_once_with_a_suggestion():
    with pytest.raises(AttributeError, match="Did you mean 'Relu'"):
        Functional.relu  # noqa: B018
    with pytest.raises(opdock.OpdockError, match="'Softmax'"):
        Functional["Sofmax"]


def test_help_shows_the_real_signature():
    parameters = inspect.signature(Functional.Conv).parameters
    assert list(parameters)[:3] == ["X", "W", "B"]
    assert parameters["group"].default == 1
    assert {"device_option", "engine", "num_outputs", "out"} <= set(parameters)
    # From Python 3.13, a long signature has a line for each parameter.
    shown = "".join(pydoc.plain(pydoc.render_doc(Functional.Conv)).split())
    assert "Conv(X,W,B=None,*,auto_pad:str='NOTSET'" in shown
    assert {"Conv", "ReluGradient"} <= set(dir(Functional))


def test_every_operator_has_a_signature():
    for name in opdock.registry.list_ops():
        assert inspect.signature(Functional[name])


@pytest.mark.parametrize(
    ("op", "more"),
    [
        ("Identity", ()),
        ("Transpose", ()),
        ("Flatten", ()),
        ("Sum", ()),
        ("Dropout", ()),
        ("Reshape", (np.array([6]),)),
        ("Expand", (np.array([2, 2, 3]),)),
        ("CastLike", (X,)),
    ],
)
def test_a_result_never_aliases_an_input(op, more):
    x = ramp(2, 3)
    for _ in range(2):
        y = Functional[op](x, *more)
        assert y.flags.writeable
        assert y.flags.c_contiguous
        assert not np.shares_memory(x, y)


def test_the_items_of_a_sequence_do_not_alias_inputs_or_each_other():
    a, b = Functional.SequenceConstruct(X, X)
    assert not any(np.shares_memory(*pair) for pair in ((a, b), (a, X), (b, X)))
    assert not np.shares_memory(Functional.SequenceAt([a, b], 1), b)


@pytest.mark.parametrize("second", [lambda y: y, lambda y: y[:]])
@pytest.mark.parametrize("from_context", [False, True])
def test_results_never_alias_each_other(registry, second, from_context):
    registry.declare("acme.Twice", outputs=("A", "B"))(lambda x: ...)

    @registry.kernel("acme.Twice", CPU, engine="ACME")
    def twice(x, *, ctx):
        y = ctx.output(0, x.shape, x.dtype) if from_context else np.empty_like(x)
        y[...] = x
        return y, second(y)

    a, b = Functional["acme.Twice"](X)
    assert_array_equal([a, b], [X, X])
    assert not np.shares_memory(a, b)


def test_out_is_written_and_returned_even_where_it_is_an_input():
    x = ramp(3, 3)
    assert Functional.Transpose(x, out=x) is x
    assert_array_equal(x, ramp(3, 3).T)
    strided = np.zeros((2, 6), np.float32)[:, ::2]
    assert_close(Functional.Neg(X, out=strided), -X)


def test_out_takes_an_array_for_each_output():
    values, indices = np.empty(1, np.float32), np.empty(1, np.int64)
    result = Functional.TopK(np.float32([1, 9, 4]), [1], out=(values, indices))
    assert result.Values is values
    assert (values.tolist(), indices.tolist()) == ([9], [1])


def test_a_kernel_gets_the_callers_out_only_where_that_is_safe(registry):
    given = []
    registry.declare("acme.Flip")(lambda x: ...)

    @registry.kernel("acme.Flip", CPU, engine="ACME")
    def flip(x, *, ctx):
        y = ctx.output(0, x.shape, x.dtype)
        given.append(y)
        for i in range(len(x)):
            y[i] = x[-1 - i]
        return y

    x, out = ramp(4), np.empty(4, np.float32)
    Functional["acme.Flip"](x, out=out)
    Functional["acme.Flip"](x, out=x)
    assert given[0] is out
    assert_array_equal([out, x], [ramp(4)[::-1]] * 2)


def test_overflow_and_division_by_zero_give_no_warning():
    assert Functional.Div(np.float32([1]), np.float32([0])).tolist() == [np.inf]
