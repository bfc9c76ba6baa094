"""Names from a model stay text: on the terminal, in files, and in the names of files."""

import json
import shutil
import zipfile
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import helper

from opdock._cli import main
from small_models import model

NAMES = {
    "terminal": "\x1b]0;title\x07\x9b2J\r\x08\x00\x7f",
    "lines": "a\nFORGED\u2028FORGED\x85FORGED",
    "bidi": "\u202egpj\u2066\u200b\ufffe",
    "path": "../../up/..\\up",
    "markup": "</text><script>alert(1)</script>]]>&#27;&x;\"'\\N\\l{0}%s",
}


def save(name, known=True):
    """The name is part of that of each node, value, size, operator and piece of metadata."""
    x, inner, y = f"x{name}", f"inner{name}", f"y{name}"
    nodes = [
        helper.make_node(f"Op{name}", [x], [inner], name=f"first{name}", domain="acme"),
        helper.make_node("Neg", [inner], [y], name=f"second{name}"),
    ]
    proto = model(nodes, {x: [f"size{name}"]}, "y")
    proto.graph.output[0].name = y
    proto.metadata_props.add(key=name, value=name)
    if known:
        body, opsets = [helper.make_node("Cos", ["a"], ["b"], name=name)], proto.opset_import[:1]
        proto.functions.append(helper.make_function("acme", f"Op{name}", "a", "b", body, opsets))
    onnx.save(proto, "model.onnx")
    Path("in").mkdir()
    np.save("in/x.npy", np.float32([0, 0]))
    np.save("in/wrong.npy", np.int8([0]))


def shown(capsys, *arguments):
    """Run a command, check all that it prints, and return its status."""
    status = main(list(arguments))
    printed = capsys.readouterr()
    for line in (printed.out + printed.err).split("\n"):
        assert line.isprintable(), line
        assert not line.startswith("FORGED")
    assert not any(line.lstrip().startswith("FORGED") for line in printed.out.split("\n"))
    assert "--traceback" not in printed.err
    return status


@pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)
def test_reports_and_errors_are_plain_text(command, capsys, name):
    save(name)
    placed = "model.onnx", "--engine=NUMPY,DEFAULT"
    for status, *arguments in [
        (0, "run", *placed, "-iin/x.npy", "--profile"),
        (0, "run", *placed, "-iin/x.npy", "--profile", "--json"),
        (0, "inspect", *placed),
        (0, "prune", "model.onnx", "-o", "part\x1b[2J.onnx"),
        (0, "bench", *placed, "--runs=1", "--alone"),
        (1, "run", *placed),
        (1, "run", *placed, "-iin/wrong.npy"),
        (1, "run", *placed, "--each=in", "-o", "out\x1b[2J"),
        (1, "prune", "model.onnx", "--outputs=inner", "-opart.onnx"),
        (1, "bench", *placed, "--dim=other=1"),
    ]:
        assert shown(capsys, *arguments) == status, arguments


@pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)
def test_a_missing_operator_is_named_in_plain_text(command, capsys, name):
    save(name, known=False)
    assert shown(capsys, "run", "model.onnx", "-iin/x.npy") == 1
    assert shown(capsys, "inspect", "model.onnx") == 0


@pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)
def test_saved_files_hold_names_only_as_text(command, name):
    save(name)
    command.text("run", "model.onnx", "-iin/x.npy", "-oout.npz", "--trace=trace.json")
    with zipfile.ZipFile("out.npz") as archive:
        (member,) = archive.namelist()
    assert member.isprintable()
    assert ".." not in PureWindowsPath(member).parts
    with np.load("out.npz") as saved:
        assert [array.tolist() for array in saved.values()] == [[-1, -1]]
    events = json.loads(Path("trace.json").read_text("ascii"))["traceEvents"]
    assert any(name in event["args"].get("node", "") for event in events)
    assert {path.name for path in Path().iterdir()} == {"in", "model.onnx", "out.npz", "trace.json"}


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)
def test_a_picture_holds_only_shapes_and_text(command, name):
    save(name, known=False)
    command.text("inspect", "model.onnx", "--svg=model.svg")
    elements = list(ElementTree.parse("model.svg").iter())
    assert {element.tag.partition("}")[2] for element in elements} <= {
        *("svg", "g", "title", "text", "path", "polygon")
    }
    assert all((element.text or "").strip("\n").isprintable() for element in elements)


def test_outputs_whose_names_would_meet_in_a_zip_file_stay_apart(command):
    names = ["../y", "__/y", "y\0a", "y\0b", "y", "y.npy", "/layer/y", "é" * 40_000]
    nodes = [helper.make_node("Constant", [], [name], value_int=i) for i, name in enumerate(names)]
    onnx.save(model(nodes, {}, " ".join(names)), "model.onnx")
    command.text("run", "model.onnx", "-oout.npz")
    with np.load("out.npz") as saved:
        assert [saved[key] for key in saved.files] == list(range(8))
        assert (saved["__/y"], saved["y"], saved["/layer/y"]) == (1, 4, 6)


@pytest.mark.parametrize(
    "text", [b"x@@@", b"inner@@@", b"y@@@", b"size@@@", b"Op@@@", b"first@@@", b"\x03@@@"]
)
def test_a_name_that_is_not_utf_8_is_shown_or_refused(command, capsys, text):
    save("@@@")
    # Protocol buffers let no surrogate be assigned, so its bytes go into the file.
    content = Path("model.onnx").read_bytes()
    assert text in content
    Path("model.onnx").write_bytes(content.replace(text, text[:-3] + b"\xed\xa0\x80"))
    for arguments in (
        "run -iin/x.npy -oout.npz --trace=trace.json --engine=NUMPY,DEFAULT",
        "inspect",
        "inspect --json",
        "prune -opart.onnx",
        "bench --runs=1 --alone --engine=NUMPY,DEFAULT",
    ):
        assert shown(capsys, *arguments.split(), "model.onnx") in (0, 1)
