"""A program catches an error by ONNX Runtime's class for it, or by opdock's."""

import builtins
import pickle

import numpy as np
import onnxruntime
import pytest

import opdock
from opdock import ArgumentError, KernelError, ModelError, NoKernelError
from ort.side_by_side import RUNTIMES, TWO_WAYS, X, errors_of, options_of, written


def load(model):
    return lambda runtime: runtime.InferenceSession(model, options_of(runtime))


def load_nodes(nodes, inputs="float[2] x"):
    return load(written(f"g ({inputs}) => (float[2] y) {{ {nodes} }}"))


def run(names, feeds, model=TWO_WAYS):
    return lambda runtime: load(model)(runtime).run(names, feeds)


def run_node(op, second):
    kind = {"float32": "float"}.get(second.dtype.name, second.dtype.name)
    model = written(f"g (float[n] x, {kind}[m] w) => (float[?] y) {{ y = {op}(x, w) }}")
    return run(None, {"x": X[0], "w": second}, model)


def run_bound(feed):
    def program(runtime):
        session = load(TWO_WAYS)(runtime)
        binding = session.io_binding()
        binding.bind_cpu_input("x", feed)
        binding.bind_output("y")
        session.run_with_iobinding(binding)

    return program


def cancelled(runtime):
    options = options_of(runtime)
    options.set_load_cancellation_flag(True)
    runtime.InferenceSession(TWO_WAYS, options)


CASES = {
    "no file": (load("absent.onnx"), ModelError),
    "a folder": (load("."), ModelError),
    "junk": (load(b"not a model at all"), ModelError),
    "cut short": (load(TWO_WAYS[:40]), ModelError),
    "empty": (load(b""), ModelError),
    "not a model": (load(3), ArgumentError),
    "unknown operator": (load_nodes("y = Nope(x)"), NoKernelError),
    "unknown domain": (load_nodes("y = acme.Nope(x)"), NoKernelError),
    "unknown value": (load_nodes("y = Relu(q)"), ModelError),
    "unknown attribute": (load_nodes("y = Relu<a = 1>(x)"), ModelError),
    "mixed dtypes": (load_nodes("y = Add(x, w)", "float[2] x, double[2] w"), ModelError),
    "clashing sizes": (load_nodes("y = Add(x, w)", "float[2] x, float[3] w"), ModelError),
    "cancelled": (cancelled, opdock.OpdockError),
    "missing input": (run(None, {}), ArgumentError),
    "unknown input": (run(None, {"x": X, "q": X}), ArgumentError),
    "unknown output": (run(["q"], {"x": X}), ArgumentError),
    "a name for a list": (run("y", {"x": X}), ArgumentError),
    "wrong dtype": (run(None, {"x": X.astype("float64")}), ArgumentError),
    "wrong rank": (run(None, {"x": X[0]}), ArgumentError),
    "wrong size": (run(None, {"x": X[:, :1]}), ArgumentError),
    "ragged list": (run(None, {"x": [[1, 2], [3]]}), ArgumentError),
    "no broadcast": (run_node("Add", np.zeros(3, np.float32)), ValueError),
    "bad reshape": (run_node("Reshape", np.int64([5])), ValueError),
    "bad index": (run_node("Gather", np.int64([5])), (KernelError, IndexError)),
    "bad bound input": (run_bound(X.astype("float64")), ArgumentError),
    "no such entry": (lambda rt: rt.RunOptions().get_run_config_entry("a"), ArgumentError),
}


@pytest.mark.parametrize("case", CASES)
def test_an_error_is_of_onnx_runtimes_class_and_of_opdocks(case):
    program, own = CASES[case]
    with pytest.raises(Exception) as theirs:
        program(onnxruntime)
    name = theirs.type.__name__
    home = builtins if theirs.type.__module__ == "builtins" else errors_of(opdock.ort)
    with pytest.raises(getattr(home, name)) as ours:
        program(opdock.ort)
    for error in (ours.value, pickle.loads(pickle.dumps(ours.value))):
        assert (type(error), str(error)) == (ours.type, str(ours.value))
        assert all(isinstance(error, each) for each in (own if type(own) is tuple else [own]))


@pytest.mark.parametrize(
    "case", ["no file", "junk", "unknown attribute", "wrong dtype", "bad index", "bad reshape"]
)
def test_a_traceback_names_the_same_class(case):
    def name_on(runtime):
        with pytest.raises(Exception) as caught:
            CASES[case][0](runtime)
        return caught.type.__name__

    assert len(set(map(name_on, RUNTIMES))) == 1


def test_a_missing_file_is_told_from_a_damaged_one():
    errors = errors_of(opdock.ort)
    for case, other in [("no file", errors.InvalidProtobuf), ("junk", errors.NoSuchFile)]:
        with pytest.raises(ModelError) as caught:
            CASES[case][0](opdock.ort)
        assert not isinstance(caught.value, other | errors.Fail | errors.InvalidArgument)


def test_every_class_of_error_can_be_imported():
    theirs = vars(errors_of(onnxruntime)).items()
    for name in (n for n, x in theirs if isinstance(x, type) and issubclass(x, Exception)):
        assert issubclass(getattr(errors_of(opdock.ort), name), opdock.OpdockError)
        assert hasattr(opdock.ort.capi._pybind_state, name)


@pytest.mark.parametrize("name", [name for name in opdock.__all__ if name.endswith("Error")])
def test_any_of_opdocks_errors_keeps_its_class_and_its_notes(monkeypatch, name):
    def fail(*arguments, **keywords):
        error = getattr(opdock, name)("What went wrong")
        error.add_note("A note")
        raise error

    monkeypatch.setattr(opdock.Session, "run", fail)
    with pytest.raises(getattr(opdock, name), match=r"^What went wrong\nA note$") as caught:
        CASES["bad bound input"][0](opdock.ort)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), RuntimeError)
