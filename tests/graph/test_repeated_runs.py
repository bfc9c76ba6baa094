"""A run that repeats an earlier one takes short cuts, and must keep every check."""

import pickle

import numpy as np
import pytest
import threadpoolctl

import opdock
from onnx_suite import parse
from opdock_graph._planning import shape_steps

X = np.float32([[-1, 2], [3, -4]])


def warmed(text, feeds, **options):
    session = opdock.Session(parse(text), **options)
    for _ in range(3):
        session.run(None, feeds)
    return session


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": np.float64(X)}, "astype"),
        ({"x": X[0]}, "2 axes"),
        ({"x": X[:, :1]}, "Axis 1"),
        ({"z": X}, "no input 'z'"),
        ({"x": X, "z": X}, "no input 'z'"),
        ({}, "Missing input"),
    ],
)
def test_feeds_are_still_checked(feeds, message):
    session = warmed("m (float[n,2] x) => (y) { y = Relu(x) }", {"x": X})
    with pytest.raises(opdock.ArgumentError, match=message):
        session.run(None, feeds)
    with pytest.raises(opdock.ArgumentError, match="no output"):
        session.run([["y"]], {"x": X})


@pytest.mark.parametrize("engine", ["JIT", "NUMPY"])
def test_any_layout_is_read_and_results_have_memory_of_their_own(engine):
    text = "m (float[n,2] x) => (a, b, c) { a = Relu(x) b = Identity(a) c = Identity(x) }"
    session = warmed(text, {"x": X}, engine=engine)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 2)
    for x in (X, X.T, X[::-1], unaligned, X.astype(">f4"), X.tolist()):
        results = [*session.run(None, {"x": x}), *session.run(["c", "a", "a"], {"x": x})]
        kept = np.maximum(x, 0)
        np.testing.assert_array_equal(results, [kept, kept, x, x, kept, kept])
        for index, y in enumerate(results):
            assert y.flags.carray
            assert not any(np.shares_memory(y, z) for z in (X, *results[:index]))


def test_a_kernel_that_goes_wrong_later_is_still_caught(registry):
    answers = [X, X, X, np.int32(X), "text"]
    registry.kernel("Neg", opdock.CPU, engine="LATE", contiguous=False)(lambda x: answers.pop(0))
    session = warmed("m (float[2,2] x) => (y) { y = Neg(x) }", {"x": X})
    for message in ("returned int32", "returned a str", "pop from empty"):
        with pytest.raises(opdock.KernelError, match=message):
            session.run(None, {"x": X})


def test_a_wrapped_allocator_sees_even_small_results(registry):
    sizes = []

    class Watching(opdock.Allocator):
        def __init__(self, inner):
            self.inner = inner

        def allocate(self, nbytes, index):
            sizes.append(nbytes)
            return self.inner.allocate(nbytes, index)

        def free(self, handle, index):
            self.inner.free(handle, index)

    registry.wrap_allocator(opdock.CPU, Watching)
    warmed("m (float[n,2] x) => (y) { y = Relu(x) }", {"x": X})
    assert sizes == [16] * 3


def test_arithmetic_on_shapes_is_one_step_that_runs_once_for_each_shape(monkeypatch):
    runs = []

    class Counting(shape_steps.Plan):
        def __call__(self, inputs):
            runs.append(inputs[0].shape)
            return super().__call__(inputs)

    monkeypatch.setattr(shape_steps, "Plan", Counting)
    session = opdock.Session(
        parse("""m (float[n] x) => (y, root) {
            s = Shape(x) f = Cast<to=1>(s) r = Sqrt(f) c = Ceil(r) root = Cast<to=7>(c)
            y = ConstantOfShape(root) }""")
    )
    for size, root in [(5, 3), (16, 4), (5, 3), (16, 4), (5, 3)]:
        y, found = session.run(None, {"x": np.zeros(size, np.float32)})
        assert (y.shape, found.tolist()) == ((root,), [root])
        found[0] = -1
    assert runs == [(5,), (16,)]


def test_threads_governs_blas_only_while_a_kernel_runs(registry, monkeypatch):
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    if not (ours := [x for x in blas.lib_controllers if "numpy" in x.filepath]):
        pytest.skip("NumPy brings no BLAS whose threads can be set")
    seen, det = [], np.linalg.det

    def watching(x):
        seen.append(ours[0].get_num_threads())
        return det(x)

    registry.kernel("Neg", opdock.CPU, engine="MINE")(lambda x: watching(x.reshape(1, 1)))
    monkeypatch.setattr(np.linalg, "det", watching)
    text = "m (float[n,n] x) => (y) { a = Det(x) y = Neg(a) }"
    with blas.limit(limits=3):
        for threads, size, wanted in [(2, 64, [2, 2]), (1, 2, [3, 1]), (None, 64, [3, 3])]:
            seen.clear()
            feeds = {"x": np.eye(size, dtype=np.float32)}
            warmed(text, feeds, engine="MINE,NUMPY", threads=threads)
            assert seen == wanted * 3
            assert ours[0].get_num_threads() == 3


def test_a_long_plan_and_a_short_one_repeat_alike():
    for count in (1, 40):
        nodes = "\n".join(f"x{i + 1} = Neg(x{i})" for i in range(count))
        text = f"m (float[n,2] x0) => (x{count}, x0) {{ {nodes} }}"
        last, first = warmed(text, {"x0": X}, engine="NUMPY").run(None, {"x0": X})
        np.testing.assert_array_equal(last, X * (-1) ** count)
        assert np.array_equal(first, X) and not np.shares_memory(first, X)


def test_a_body_s_error_about_shapes_keeps_its_classes_in_a_pickle():
    with pytest.raises(opdock.ArgumentError) as caught:
        opdock.Functional.Gemm(X, np.ones((3, 3), np.float32), engine="NONE")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, opdock.KernelError) and isinstance(copy, ValueError)
