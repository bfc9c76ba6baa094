"""`opdock run`."""

import errno
import os
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx.parser
import pytest

A, B = np.float32([1, 2, 3]), np.float32([10, 20, 40])
BOTH = ["run", "model.onnx", "-i", "a=a.npy", "-i", "b=b.npy"]


def write_model(graph):
    head = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>'
    onnx.save(onnx.parser.parse_model(f"{head} main {graph}"), "model.onnx")


def echo(command, element, array):
    """Pass an array through a model, and return its summary and what was saved."""
    write_model(f"({element}[n] x) => ({element}[n] y) {{ y = Identity(x) }}")
    np.save("x.npy", array)
    arguments = "run", "model.onnx", "-i", "x.npy", "-o", "y.npy"
    command.text(*arguments)
    return command.json(*arguments)["outputs"][0], np.load("y.npy")


@pytest.fixture(autouse=True)
def two_inputs_and_two_outputs(command):
    write_model(
        "(float[n] a, float[n] b) => (float[n] sum, float[n] file) "
        "{ sum = Add(a, b) file = Sub(b, a) }"
    )
    np.save("a.npy", A)
    np.save("b.npy", B)


@pytest.mark.parametrize(
    "inputs",
    [
        ["a=a.npy", "b=b.npy"],
        ["both.npz"],
        ["a=both.npz", "b=unnamed.npz"],
        ["a=lr=0.1.npy", "b=big-endian.npy"],
    ],
)
def test_outputs_are_saved_by_name(command, inputs):
    np.savez_compressed("both.npz", a=A, b=B)
    np.savez("unnamed.npz", B)
    np.save("lr=0.1.npy", A)
    np.save("big-endian.npy", B.astype(">f4"))
    command.text("run", *(f"-i{each}" for each in inputs), "model.onnx", "-o", "out.npz")
    with np.load("out.npz") as saved:
        found = {name: array.tolist() for name, array in saved.items()}
    assert found == {"sum": [11, 22, 43], "file": [9, 18, 37]}


def test_the_report_gives_values_and_what_ran_where(command):
    lines = command.text(*BOTH, "--engine=numpy", "--threads=1", "--fallback").splitlines()
    assert lines[0].split() == ["sum", "float32[3]", "11", "22", "43"]
    assert lines[-1] == "Ran 2 steps on cpu:0 NUMPY."


def test_values_that_are_not_finite_are_counted_apart(command):
    summary, _ = echo(command, "float", np.float32([np.nan, np.inf, -np.inf, 1, 2, 6, 3]))
    facts = [summary[key] for key in ("min", "mean", "max", "nan", "infinite")]
    assert facts == [1, 3, 6, 1, 2]


@pytest.mark.parametrize(
    ("element", "array"),
    [
        ("float", np.float32([])),
        ("float16", np.full(9, 60000, np.float16)),
        ("bool", np.arange(9) > 2),
        ("uint64", np.uint64([2**64 - 1])),
        ("string", np.array(["a", "naïve"] * 4)),
        ("complex64", np.complex64([1 + 2j])),
        ("bfloat16", np.float32([0.5, -3])),
        ("int4", np.int8([-8, 7])),
    ],
)
def test_each_kind_of_tensor_comes_back_as_it_went_in(command, element, array):
    np.testing.assert_array_equal(echo(command, element, array)[1], array, strict=True)


def test_bfloat16_is_read_as_numpy_saves_it(command):
    summary, saved = echo(command, "bfloat16", np.array([0.5, -3], ml_dtypes.bfloat16))
    assert (summary["dtype"], summary["first"], saved.tolist()) == ("bfloat16", *[[0.5, -3]] * 2)


def test_sequences_and_maps_are_saved_as_plain_arrays(command):
    write_model(
        "(float[n, 2] x) => (seq(float[n, 2]) s, seq(map(string, float)) m) { "
        "s = SequenceConstruct(x, x) "
        'm = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(x) }'
    )
    np.save("x.npy", np.float32([[1, 2], [3, 4]]))
    command.text("run", "model.onnx", "-i", "x.npy", "-o", "out.npz")
    with np.load("out.npz") as saved:
        assert list(saved) == ["s.0", "s.1", "m.keys", "m.values"]
        assert saved["m.keys"].tolist() == ["no", "yes"]
        assert saved["m.values"].tolist() == saved["s.1"].tolist() == [[1, 2], [3, 4]]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("name", ["objects.npy", "objects.npz", "plain.pickle"])
def test_nothing_is_unpickled(command, name):
    objects = np.array([MakesAFolder()])
    np.save("objects.npy", objects)
    np.savez("objects.npz", a=objects)
    Path("plain.pickle").write_bytes(pickle.dumps(objects))
    assert "pickle" in command.error("run", "model.onnx", "-i", f"a={name}")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["a=a.npy"], "'b'"),
        (["a.npy"], "-i NAME=a.npy"),
        (["a=a.npy", "a=b.npy"], "given twice"),
        (["a=a.npy", "b=b.npy", "c=b.npy"], "no input 'c'"),
        (["a=absent.npy"], "Cannot read 'absent.npy'"),
        (["a=."], "Cannot read"),
        (["a=model.onnx"], "not a .npy, .npz or .pb"),
        (["a=short.npy"], "cut short"),
        (["short.npz"], "cut short"),
        (["other.zip"], "not of arrays"),
        (["a=double.npy", "b=b.npy"], "float64"),
    ],
)
def test_a_wrong_input_is_named(command, inputs, message):
    np.savez("short.npz", a=A)
    Path("short.npz").write_bytes(Path("short.npz").read_bytes()[:-30])
    Path("short.npy").write_bytes(Path("a.npy").read_bytes()[:-1])
    np.save("double.npy", A.astype(np.float64))
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.writestr("notes.txt", "hello")
    assert message in command.error("run", "model.onnx", *(f"-i{each}" for each in inputs))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--device=zeta", "zeta"),
        ("--engine=NONE", "NONE"),
        ("--threads=-1", "threads"),
        ("--output=absent/out.npz", "no folder"),
        ("--output=.", "plain file"),
        ("--output=out.npy", "Use .npz"),
        ("--output=out.pb", "as .npz or .npy"),
        ("--output=" + "long" * 100, "name too long"),
        ("--output=./model.onnx", "would replace"),
        ("--output=a.npy", "would replace"),
    ],
)
def test_a_wrong_option_is_named_and_changes_no_file(command, option, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in command.error(*BOTH, option)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("model", ["absent.onnx", "a.npy"])
def test_a_wrong_model_is_named(command, model):
    assert model in command.error("run", model)


def test_a_failed_save_leaves_the_old_file(command, monkeypatch):
    def fill_the_disk(file, *arguments, **keywords):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("out.npz").write_text("old")
    before = set(Path().iterdir())
    monkeypatch.setattr(np, "save", fill_the_disk)
    assert "No space left" in command.error(*BOTH, "-o", "out.npz")
    assert (Path("out.npz").read_text(), set(Path().iterdir())) == ("old", before)


@pytest.mark.slow
def test_a_run_that_is_killed_while_it_saves_leaves_the_old_file(process):
    killer = "import numpy, os\nnumpy.save = lambda file, *_, **__: os.kill(os.getpid(), 9)"
    Path("out.npz").write_text("old")
    assert process(*BOTH, "--engine=NUMPY", "-oout.npz", plugin=killer).returncode == -9
    assert Path("out.npz").read_text() == "old"


def test_a_weight_file_is_not_saved_over(command):
    proto = onnx.load("model.onnx")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(B, "b"))
    onnx.save(proto, "model.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert "would replace" in command.error("run", "model.onnx", "-ia.npy", "-ow")


def test_a_replaced_file_stays_private(command):
    Path("out.npz").touch(0o600)
    command.text(*BOTH, "-oout.npz")
    assert Path("out.npz").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("option", "remedy"),
    [("--device=zeta", "pass --fallback,"), ("--engine=GRAPH", 'pass --engine "GRAPH,DEFAULT"')],
)
def test_a_remedy_is_spelled_as_an_option(command, zeta, option, remedy):
    write_model("(float[2,2] x) => (float y) { y = Det(x) }")
    np.save("x.npy", np.eye(2, dtype=np.float32))
    assert remedy in command.error("run", "model.onnx", "-i", "x.npy", option)
