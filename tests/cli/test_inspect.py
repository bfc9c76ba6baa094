import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import opdock
from opdock import Functional
from small_models import model, node

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.onnx"
SVG = "{http://www.w3.org/2000/svg}"
needs_graphviz = pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz")


def saved(*arguments):
    onnx.save(model(*arguments), "model.onnx")
    return "model.onnx"


def mixed():
    """Zeta compiles Neg and Tanh, has a kernel for Relu, and lacks Cos. Nothing has acme.Odd."""
    nodes = [node("Neg", "x", "a"), node("Tanh", "a", "b"), node("Relu", "b", "c")]
    nodes += [node("Cos", "c", "d"), node("Cos", "d", "y"), node("acme.Odd", "c", "z")]
    return saved([*nodes, node("Shape", "x", "s")], {"x": ["n", 2]}, "y z s")


def fates(report):
    return {
        row["op"]: (
            [(r["engine"], r["nodes"]) for r in row["runs_on"]],
            row["missing"],
            row["no_step"],
        )
        for row in report["operators"]
    }


def drawn(kind):
    """Return the lines of text and the fill of each node or cluster in the picture."""
    groups = ElementTree.parse("model.svg").iterfind(f".//{SVG}g[@class='{kind}']")
    return [([text.text for text in g.iter(f"{SVG}text")], g[1].get("fill")) for g in groups]


@pytest.mark.parametrize("options", [{}, {"engine": "NUMPY"}, {"device": "zeta:1"}])
def test_the_steps_are_those_of_a_session(command, zeta, options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    report = command.json("inspect", DIGITS, "--fallback", *flags)
    session = opdock.Session(
        DIGITS, options.get("device"), engine=options.get("engine"), fallback=True
    )
    assert [(tuple(s["ops"]), s["device"], s["engine"], s["plugin"]) for s in report["steps"]] == [
        (s.ops, str(s.device), s.engine, s.plugin) for s in session.placement()
    ]
    assert report["inputs"] == [
        {"name": "image", "type": "float32[batch,1,8,8]", "shape": ["batch", 1, 8, 8]}
    ]
    assert (report["nodes"], report["missing"]) == (8, [])


def test_what_is_fused_and_all_that_is_missing_are_shown(command, zeta):
    report = command.json("inspect", mixed(), "--device", "zeta")
    assert fates(report) == {
        **dict.fromkeys(["Neg", "Tanh"], ([("ZETAC", 1)], 0, 0)),
        "Relu": ([("ZETA", 1)], 0, 0),
        "Cos": ([], 2, 0),
        "acme.Odd": ([], 1, 0),
        "Shape": ([], 0, 1),
    }
    missing = [(m["op"], m["dtype"], m["nodes"], m["example"]) for m in report["missing"]]
    assert missing == [("Cos", "float32", 2, "d"), ("acme.Odd", "float32", 1, "z")]
    text = command.text("inspect", "model.onnx", "--device", "zeta")
    assert "step 1  zeta:0 ZETAC  2 operators: Neg, Tanh" in text
    assert "2 nodes, such as 'd'" in text
    assert "The model cannot run on zeta:0." in text


def test_the_device_is_not_probed_and_nothing_is_compiled_or_copied(command, zeta, registry):
    (entry,) = (entry for entry in registry.list_devices() if entry.name == "zeta")
    entry.device.probe = pytest.fail
    nodes = [node("Add", "x w", "a"), node("Tanh", "a", "y")]
    path = saved(nodes, {"x": [2]}, "y", {"w": np.float32([1, 2])})
    assert "Nothing is missing on zeta:7." in command.text("inspect", path, "--device", "zeta:7")
    assert (zeta.compiled, zeta.blocks) == ([], {})


def test_a_gpu_that_is_absent_can_be_inspected(run_python):
    program = f"""
        import sys
        from opdock._cli import main
        for device in ("hip", "cuda"):
            main(["inspect", {str(DIGITS)!r}, "--device", device])
        print("cupy" in sys.modules, "llvmlite" in sys.modules)
    """
    text = run_python(program)
    assert "hip:0 MIOPEN (opdock-rocm)" in text
    assert "cuda:0 CUDNN (opdock-cuda)" in text
    assert text.endswith("False False\n")


def test_a_node_is_credited_with_what_runs_its_body_even_if_it_shares_its_name(
    command, zeta, registry
):
    registry.op("acme.Bend")(lambda x: Functional.Tanh(Functional.Neg(x)))
    nodes = [node("acme.Bend", "x", "a", name="twin"), node("Relu", "a", "y", name="twin")]
    report = command.json("inspect", saved(nodes, {"x": [2]}, "y"), "--device", "zeta")
    assert fates(report) == {"acme.Bend": ([("ZETAC", 1)], 0, 0), "Relu": ([("ZETA", 1)], 0, 0)}
    assert [row["runs_on"][0]["body"] for row in report["operators"]] == [False, True]


def test_subgraphs_are_looked_into(command, zeta):
    one, other = (model([node(op, "x", "r")], {}, "r").graph for op in ("Relu", "Cos"))
    choice = node("If", "c", "y", then_branch=one, else_branch=other)
    path = saved([choice], {"c": ("bool", []), "x": [2]}, "y")
    assert fates(command.json("inspect", path, "--device", "zeta")) == {
        "If": ([("GRAPH", 1)], 0, 0),
        "Relu": ([("ZETA", 1)], 0, 0),
        "Cos": ([], 1, 0),
    }


@needs_graphviz
def test_the_picture_has_a_colour_for_each_place_and_frames_what_is_fused(command, zeta):
    command.text("inspect", mixed(), "--device", "zeta", "--fallback", "--svg", "model.svg")
    fills = {lines[0]: fill for lines, fill in drawn("node") if len(lines) > 1 and "?" not in lines}
    assert fills["a"] == fills["b"]
    assert len({fills[name] for name in "xacdz"}) == 5
    assert ["step 1: 2 operators fused, zeta:0 ZETAC"] in [lines for lines, _ in drawn("cluster")]


@needs_graphviz
@pytest.mark.parametrize("scope", ["/layer.{}/", ""])
def test_a_large_region_is_drawn_as_a_few_dozen_boxes_that_omit_nothing(command, zeta, scope):
    nodes = [
        node("Tanh", f"v{i}", f"v{i + 1}", name=f"{scope.format(i // 20)}Tanh_{i}")
        for i in range(200)
    ]
    path = saved(nodes, {"v0": [2]}, "v200")
    command.text("inspect", path, "--device", "zeta", "--svg", "model.svg")
    boxes = [lines for lines, _ in drawn("node") if lines[1].endswith("Tanh")]
    assert 10 <= len(boxes) <= 48
    assert sum(int(ops.split()[0]) for _, ops in boxes) == 200
    assert len(drawn("edge")) == len(boxes) + 1
    assert {title for title, _ in boxes} >= {f"/layer.{i}" for i in range(10) if scope}


@needs_graphviz
@pytest.mark.parametrize(
    ("name", "shown"),
    [
        *((name, name) for name in ['<b>&amp;"];a->b', "\\N\\G\\", "名前"]),
        ("a\x1b[31m\n\x00\u202e", "a\\x1b[31m\\n\\x00\\u202e"),
    ],
)
def test_names_stay_text(command, name, shown):
    odd = onnx.helper.make_node(name, [name], ["y"], name=name, domain="acme")
    proto = model([odd], {name: [name]}, "y")
    proto.metadata_props.add(key=name, value=name)
    onnx.save(proto, "model.onnx")
    text = command.text("inspect", "model.onnx", "--svg", "model.svg")
    assert f"{shown}  float32[{shown}]" in text
    assert text.replace("\n", "").isprintable()
    labels = [lines for lines, _ in drawn("node")]
    assert [shown, f"float32[{shown}]"] in labels
    assert [shown, f"acme.{shown}", "missing"] in labels


@needs_graphviz
def test_a_model_with_no_steps_is_drawn(command):
    assert "Steps: none." in command.text("inspect", saved([], {"x": []}, "x"), "--svg=model.svg")
    assert len(drawn("edge")) == 1


def test_mistakes_get_one_message(command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "needs Graphviz" in command.error("inspect", DIGITS, "--svg", "model.svg")
    assert not Path("model.svg").exists()
    assert "would replace the model" in command.error("inspect", mixed(), "--svg", "model.onnx")
    assert "Did you mean 'cuda'" in command.error("inspect", DIGITS, "--device", "cudaa")
    assert "Cannot read" in command.error("inspect", "absent.onnx")
