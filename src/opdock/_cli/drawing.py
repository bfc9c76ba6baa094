"""Draw a model's placed steps with Graphviz."""

import html
import itertools
import shutil
import subprocess
import textwrap
from collections.abc import Iterator, Mapping

from opdock import Graph, OpdockError, Value
from opdock._cli.outline import Box, outline, place_of, title_of
from opdock._cli.printing import tally
from opdock._terminal import counted, printable
from opdock_graph.files import whole_file
from opdock_graph.inspecting import Part, Survey, SurveyedStep, describe

#: Fill and border, for each place in turn. Red is kept for what is missing.
_COLOURS = [
    *(("#cfe3f7", "#2f6aa3"), ("#ffe2b3", "#b3730a"), ("#cdebd3", "#34804a")),
    *(("#e4d7f5", "#6f4aa8"), ("#c8eeee", "#237f7f"), ("#f4f0b8", "#857d14")),
]
_MISSING = "#f8b9b9", "#b71c1c"
_LONGEST_NAME = 56
_LINE = 46
_MAX_KINDS = 12
_STYLE = """
graph [fontname="Helvetica,Arial,sans-serif" fontsize=12 ranksep=0.28 nodesep=0.3 labelloc=t]
node [fontname="Helvetica,Arial,sans-serif" fontsize=11 shape=box style="filled,rounded"]
edge [color="#66707a" arrowsize=0.6]
"""


class GraphvizError(OpdockError, RuntimeError):
    """Graphviz is not installed, or failed."""


def save_svg(path: str, graph: Graph, survey: Survey) -> None:
    program = shutil.which("dot")
    if program is None:
        raise GraphvizError(
            "--svg needs Graphviz, whose program dot is not on the PATH. "
            "Install it, as with: apt install graphviz"
        )
    source = "\n".join(["digraph steps {", _STYLE, *_statements(graph, survey), "}"])
    done = subprocess.run([program, "-Tsvg"], input=source.encode(), capture_output=True)
    if done.returncode:
        raise GraphvizError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
    with whole_file(path) as file:
        file.write(done.stdout)


def _statements(graph: Graph, survey: Survey) -> Iterator[str]:
    """Nothing from the model is an identifier or a quoted string, only text in a label."""
    boxes = outline(survey)
    places = sorted({box.place for box in boxes if box.place})
    colours = dict(
        zip([None, *places], itertools.chain([_MISSING], itertools.cycle(_COLOURS)), strict=False)
    )
    numbers = {step: n for n, step in enumerate((s for s in survey.steps if s.step), 1)}
    yield _legend(survey, colours)
    ids: dict[Part | str, str] = {}
    for index, value in enumerate(graph.inputs):
        ids[value.name] = f"input{index}"
        yield _boundary(f"input{index}", value)
    for index, (box, steps) in enumerate(boxes.items()):
        ids.update((part, f"box{index}") for parts in steps.values() for part in parts)
        fill, border = colours[box.place]
        label = _label(box, steps, numbers)
        statement = f'box{index} [label=<{label}> fillcolor="{fill}" color="{border}"]'
        if box.inside is not None:
            number, size = numbers[box.inside], len(box.inside.parts)
            title = _text(f"step {number}: {size} operators fused, {box.place}")
            statement = (
                f"subgraph cluster_{number} {{ label=<<b>{title}</b>> labeljust=l style=rounded "
                f'color="{border}" penwidth=2 bgcolor="{fill}40" {statement} }}'
            )
        yield statement
    parts = (part for step in survey.steps for part in step.parts)
    edges = dict.fromkeys((ids[source], ids[part]) for part in parts for source in part.sources)
    for index, value in enumerate(graph.outputs):
        yield _boundary(f"output{index}", value)
        if value.name in survey.outputs:
            edges[ids[survey.outputs[value.name]], f"output{index}"] = None
    drawn = set()
    for tail, head in edges:
        if tail != head and (head, tail) not in drawn:
            drawn.add((tail, head))
            yield f"{tail} -> {head}" + " [dir=both]" * ((head, tail) in edges)


def _legend(survey: Survey, colours: Mapping[str | None, tuple[str, str]]) -> str:
    rows = []
    for place, (fill, _) in colours.items():
        if steps := [step for step in survey.steps if place_of(step) == place]:
            size = counted(sum(len(step.parts) for step in steps), "operator")
            text = (
                f"{place}: {size} in {counted(len(steps), 'step')}" if place else f"{size} missing"
            )
            rows.append(f'<tr><td bgcolor="{fill}" align="left">{_text(text)}</td></tr>')
    return f'label=<<table border="0" cellpadding="4">{"".join(rows)}</table>>' if rows else ""


def _boundary(name: str, value: Value) -> str:
    label = f"<b>{_name(value.name)}</b><br/>{_name(describe(value))}"
    return f'{name} [label=<{label}> style=filled fillcolor="#f1f1f1" color="#66707a"]'


def _label(
    box: Box, steps: Mapping[SurveyedStep, list[Part]], numbers: Mapping[SurveyedStep, int]
) -> str:
    parts = [part for of_step in steps.values() for part in of_step]
    kinds = tally(part.op for part in parts)
    shown = [_shortened(kind).replace(" ", "\0") for kind in kinds[:_MAX_KINDS]]
    ops = ", ".join(shown) + ",\0..." * (len(kinds) > _MAX_KINDS)
    lines = [f"<b>{_name(title_of(parts))}</b>"]
    lines += [_text(line.replace("\0", " ")) for line in textwrap.wrap(ops, _LINE)]
    (first, *others) = steps
    if box.place is None:
        lines.append("<i>missing</i>")
    elif box.inside is None:
        which = f"{len(steps)} steps" if others else f"step {numbers[first]}"
        lines.append(f"<i>{_text(f'{which}, {box.place}')}</i>")
    return "<br/>".join(lines)


def _shortened(name: str) -> str:
    name, half = printable(name), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 3]}...{name[-half:]}"


def _name(name: str) -> str:
    # Graphviz refuses an empty element.
    return _text(_shortened(name)) or " "


def _text(text: str) -> str:
    # Graphviz expands \N and \G even in an HTML label.
    return html.escape(text).replace("\\", "\\\\")
