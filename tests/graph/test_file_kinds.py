"""ONNX's text forms load, and a file of another kind is called what it is."""

import bz2
import gzip
import lzma
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import opdock
from onnx_suite import floats, parse, run
from opdock import ModelError

FORMS = ["json", "textproto", "onnxtxt"]


def model():
    made = parse("g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }")
    made.doc_string = "Größe"
    return made


def assert_loads(source):
    assert opdock.load(source).header.doc_string == "Größe"
    assert run(source, x=floats(1, 1))[0].tolist() == [2, 3]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("form", FORMS)
def test_a_text_form_loads_as_editors_save_it(form, newline, encoding, tmp_path):
    onnx.save(model(), path := tmp_path / f"m.{form}")
    path.write_text(path.read_text("utf-8"), encoding, newline=newline)
    assert_loads(path)


@pytest.mark.parametrize("form", FORMS)
def test_a_text_form_loads_under_any_name_and_as_bytes(form, tmp_path):
    onnx.save(model(), path := tmp_path / "m.onnx", form)
    assert_loads(path)
    assert_loads(path.read_bytes())


@pytest.mark.parametrize("suffix", ["pbtxt", "ONNXTXT"])
def test_the_suffix_tells_a_text_that_starts_with_a_comment(suffix, tmp_path):
    onnx.save(
        model(), path := tmp_path / f"m.{suffix}", "textproto" if "pb" in suffix else "onnxtxt"
    )
    path.write_bytes(b"# A comment.\n" + path.read_bytes())
    assert_loads(path)


def test_a_text_form_may_have_a_weight_file(tmp_path):
    made = model()
    made.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(floats(1, 2), "w"))
    onnx.save(made, path := tmp_path / "m.json", save_as_external_data=True, size_threshold=0)
    assert_loads(path)


def test_a_binary_model_loads_whatever_its_name_and_producer(tmp_path):
    made = model()
    made.producer_name = "ORTModule"
    (path := tmp_path / "m.json").write_bytes(made.SerializeToString())
    assert path.read_bytes()[4:8] == b"ORTM"
    assert_loads(path)


@pytest.mark.parametrize("damage", [lambda text: text[:-20], lambda text: text + b"\xff"])
@pytest.mark.parametrize("form", FORMS)
def test_damaged_text_is_refused_with_the_readers_reason(form, damage, tmp_path):
    onnx.save(model(), path := tmp_path / f"m.{form}")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelError, match=f"not a model in ONNX's {form} form: [^b]"):
        opdock.load(path)


@pytest.mark.parametrize("name", ["m.onnx", "m.json"])
@pytest.mark.parametrize(
    ("pack", "message"),
    [
        (gzip.compress, "compressed with gzip.*gunzip"),
        (bz2.compress, "compressed with bzip2.*bunzip2"),
        (lzma.compress, "compressed with xz.*unxz"),
        (lambda data: lzma.compress(data, lzma.FORMAT_ALONE), "compressed with lzma"),
        (lambda data: b"\n<!DOCTYPE html><title>m.onnx</title>", "an HTML page"),
    ],
)
def test_a_packed_model_is_called_that(pack, message, name, tmp_path):
    (tmp_path / name).write_bytes(data := pack(model().SerializeToString()))
    for source in tmp_path / name, data:
        with pytest.raises(ModelError, match=message):
            opdock.load(source)


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_is_called_that(kind, tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(model(), folder / "m.onnx")
    with pytest.raises(ModelError, match=f"is a {kind} archive. Take the model out"):
        opdock.load(shutil.make_archive(tmp_path / "packed", kind, folder))


def test_an_ort_file_is_refused_by_name(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.ort"), 4
    onnxruntime.InferenceSession(model().SerializeToString(), options)
    with pytest.raises(ModelError, match=r"\.ort format.*one build of ONNX Runtime.*original"):
        opdock.Session(tmp_path / "m.ort")


def test_nchwc_operators_are_refused_by_name_unless_a_plugin_has_them(registry):
    op = "com.microsoft.nchwc.ReorderInput"
    made = parse(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}", **{"com.microsoft.nchwc": 1})
    with pytest.raises(opdock.NoKernelError, match=r"nchwc.*one build of ONNX Runtime.*original"):
        opdock.Session(made)
    registry.op(op)(lambda x: opdock.Functional.Neg(x))
    np.testing.assert_array_equal(run(made, x=floats(1, 2))[0], [-1, -2])
