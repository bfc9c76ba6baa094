"""Input files as people have them give the clean result, or a clear error."""

import io
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

from opdock import ArgumentError
from opdock._files.reading import parse_arrays
from small_models import model, node, ramp

X = ramp(2, 3)


@pytest.fixture(autouse=True)
def negation(command):
    onnx.save(model([node("Neg", "x", "y")], {"x": ["n", 3]}, "y"), "model.onnx")


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npz(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def claiming(*shape):
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + X.tobytes()


def pb(array=X, name="", **fields):
    tensor = from_array(array, name)
    if "dims" in fields:
        tensor.ClearField("dims")
    tensor.MergeFrom(onnx.TensorProto(**fields))
    return tensor.SerializeToString()


GOOD = {
    "fortran.npy": npy(np.asfortranarray(X)),
    "big-endian.npy": npy(np.asfortranarray(X.astype(">f4"))),
    "version 2.npy": npy(X, (2, 0)),
    "version 3.npy": npy(X, (3, 0)),
    "données d'été.npy": npy(X),
    "latin-1 \udce9.npy": npy(X),
    "no suffix": npy(X),
    "named.npz": npz(x=npy(X)),
    "unnamed.npz": npz(arr_0=npy(X)),
    "raw.pb": pb(),
    "TYPED.PB": onnx.helper.make_tensor("other", 1, X.shape, X.ravel()).SerializeToString(),
}
BAD = {
    "empty.npy": (b"", "is empty"),
    "header.npy": (npy(X)[:40], "cut short"),
    "terabytes.npy": (claiming(10**12, 3), "float32[1000000000000, 3], but has 24 bytes"),
    "terabytes.npz": (npz(x=claiming(10**12, 3)), "but has 24 bytes"),
    "terabytes.pb": (pb(dims=[10**12, 3]), "cut short"),
    "negative.npy": (claiming(-1, 3), "damaged"),
    "negative.pb": (pb(dims=[-1, 3]), "negative size"),
    "too few.npy": (claiming(1, 3), "12 bytes follow"),
    "appended.npy": (npy(X) * 2, "several arrays"),
    "short.pb": (pb()[:-1], "cut short"),
    "model.pb": (model([], {"x": [1]}, "x").SerializeToString(), "not one ONNX tensor"),
    "outside.pb": (pb(data_location=1, external_data=[{"key": "location"}]), "another file"),
    "table.csv": (b"1,2,3\n", "numpy.save"),
    "double.npy": (npy(X.astype(float)), "must be float32[n,3], but is float64[2,3]"),
    "records.npy": (npy(np.zeros((2, 3), [("a", "f4")])), "must be float32[n,3]"),
    "dates.npy": (npy(np.zeros((2, 3), "M8[s]")), "must be float32[n,3]"),
    "flat.npy": (npy(X.ravel()), "must be float32[n,3]"),
    "misnamed.npz": (npz(z=npy(X)), "takes x: float32[n,3]"),
    "nothing.npz": (npz(), "takes x: float32[n,3]"),
}


@pytest.mark.parametrize("name", GOOD, ids=ascii)
def test_a_good_file_gives_the_clean_result(command, name):
    Path(name).write_bytes(GOOD[name])
    command.text("run", "model.onnx", "--engine=NUMPY", "-i", name, "-o", f"à {name}.npy")
    np.testing.assert_array_equal(np.load(f"à {name}.npy"), -X, strict=True)


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_gets_one_clear_line(command, name):
    content, message = BAD[name]
    Path(name).write_bytes(content)
    (line,) = command.error("run", "model.onnx", "--engine=NUMPY", "-i", name).splitlines()
    assert message in line


def test_tensors_go_to_the_inputs_that_they_name(command):
    onnx.save(model([node("Sub", "a b", "y")], {"a": [], "b": []}, "y"), "model.onnx")
    Path("input_0.pb").write_bytes(pb(np.float32(1), "b"))
    Path("input_1.pb").write_bytes(pb(np.float32(5), "a"))
    report = command.json("run", "model.onnx", "--engine=NUMPY", "-iinput_0.pb", "-iinput_1.pb")
    assert report["outputs"][0]["first"] == [4]


def test_a_pipe_is_read_and_an_endless_file_is_not(command):
    reader, writer = os.pipe()
    os.write(writer, npy(X))
    os.close(writer)
    run = "run", "model.onnx", "--engine=NUMPY", "-i"
    assert command.json(*run, f"/dev/fd/{reader}")["outputs"][0]["max"] == 2
    os.close(reader)
    assert "not a .npy" in command.error(*run, "/dev/zero")


@pytest.mark.parametrize("values", [np.int64([8]), np.int64([257]), np.float32([0.5])])
def test_values_that_a_narrow_integer_cannot_hold_are_refused(command, values):
    onnx.save(model([node("Identity", "x", "y")], {"x": ("int4", [1])}, "y"), "model.onnx")
    np.save("x.npy", values)
    assert "do not fit" in command.error("run", "model.onnx", "-i", "x.npy")


@pytest.mark.parametrize("name", ["fortran.npy", "named.npz", "raw.pb", "TYPED.PB"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_a_changed_byte_is_read_or_refused_but_raises_nothing_else(name):
    draw, refused = random.Random(0), 0
    for _ in range(300):
        content = bytearray(GOOD[name])
        content[draw.randrange(len(content))] = draw.randrange(256)
        try:
            parse_arrays(bytes(content), name)
        except ArgumentError:
            refused += 1
    assert refused > 30
