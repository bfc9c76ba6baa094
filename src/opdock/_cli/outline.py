"""Gather a model's steps into few enough boxes to take in at a glance.

Exporters name nodes after their modules, as in "/encoder/layer.0/attention/MatMul". The nodes are
cut into sections along those names, as finely as leaves the picture small.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opdock import Node
from opdock_graph.inspecting import Part, Survey, SurveyedStep

_MAX_BOXES = 48
# This bounds the depth of the recursion, whatever the names are.
_LONGEST_SCOPE = 256


class Box(NamedTuple):
    """The parts of one section that run in one place."""

    section: int
    #: The device and the engine; None for what is missing.
    place: str | None
    #: The fused step that it is a piece of, if that is drawn as several boxes.
    inside: SurveyedStep | None


def outline(survey: Survey) -> dict[Box, dict[SurveyedStep, list[Part]]]:
    """Return the boxes, each with the parts of each step that it shows."""
    used = dict.fromkeys(part.node for step in survey.steps for part in step.parts)
    nodes = list(dict.fromkeys([*(node for node in survey.nodes if node in used), *used]))
    limit = 1
    while len(boxes := _boxes(survey, nodes, limit)) > _MAX_BOXES and limit < len(nodes):
        limit += 1 + limit // 3
    return boxes


def place_of(step: SurveyedStep) -> str | None:
    if step.step is None:
        return None
    return f"{step.step.device} {step.step.engine or '(engine chosen at run time)'}"


def _boxes(
    survey: Survey, nodes: Sequence[Node], limit: int
) -> dict[Box, dict[SurveyedStep, list[Part]]]:
    sections = {node: i for i, section in enumerate(_cut(nodes, 0, limit)) for node in section}
    boxes: dict[Box, dict[SurveyedStep, list[Part]]] = {}
    max_in_one = min(limit, max(1, len(nodes) // 8))
    for step in survey.steps:
        opened = len({part.node for part in step.parts}) > max_in_one
        for part in step.parts:
            section = sections[(part if opened else step.parts[-1]).node]
            box = Box(section, place_of(step), step if opened else None)
            boxes.setdefault(box, {}).setdefault(step, []).append(part)
    return boxes


def _scopes(node: Node) -> list[str]:
    return re.findall(r"/*[^/]+/", node.label[:_LONGEST_SCOPE])


def _cut(nodes: Sequence[Node], depth: int, limit: int) -> Iterator[Sequence[Node]]:
    """Cut nodes whose first `depth` scopes are alike into sections of at most `limit`."""
    if len(nodes) <= limit or all(len(_scopes(node)) <= depth for node in nodes):
        count = -(-len(nodes) // limit)
        for index in range(count):
            yield nodes[index * len(nodes) // count : (index + 1) * len(nodes) // count]
        return
    groups: dict[str | int, list[Node]] = {}
    seen: set[str] = set()
    for node in nodes:
        inner = _scopes(node)[depth : depth + 1]
        seen.update(inner)
        # Nodes that are in no inner scope are grouped by the two that they lie between.
        groups.setdefault(inner[0] if inner else len(seen), []).append(node)
    for group in groups.values():
        yield from _cut(group, depth + 1, limit)


def title_of(parts: Sequence[Part]) -> str:
    """Name them by the scope that they share, or else by the first and the last."""
    first, *others = nodes = list(dict.fromkeys(part.node for part in parts))
    levels = zip(*map(_scopes, nodes), strict=False)
    shared = itertools.takewhile(lambda level: len(set(level)) == 1, levels)
    scope = "".join(level[0] for level in shared).rstrip("/")
    return (scope or f"{first.label} to {others[-1].label}") if others else first.label
