"""The schemas that core ships: ONNX's and four gradients, from the generated table."""

import functools
import json
from pathlib import Path
from typing import Any

from opdock_core._schemas.attributes import Attribute
from opdock_core._schemas.schema import Parameter, Schema

#: What `Functional` means in each standard domain. These never change.
FUNCTIONAL_OPSETS = {"": 29, "ai.onnx.ml": 5, "ai.onnx.preview": 1, "ai.onnx.preview.training": 1}

_STANDARD_SINCE = {"LayerNormalization": 17, "MeanVarianceNormalization": 9, "ThresholdedRelu": 10}


@functools.cache
def _table() -> tuple[dict[str, int], dict[str, str]]:
    header, *lines = Path(__file__).with_name("standard.jsonl").read_text("utf-8").splitlines()
    return json.loads(header), {line.split('"', 2)[1]: line for line in lines}


def newest_opset(domain: str) -> int | None:
    """Return the newest opset that core knows of a standard domain, or None for any other."""
    return _table()[0].get(domain)


@functools.cache
def standard_names() -> frozenset[str]:
    return frozenset(_table()[1])


@functools.cache
def standard_versions(name: str) -> tuple[Schema, ...]:
    """Return every version of a standard operator, oldest first."""
    _, doc, forms = json.loads(_table()[1][name])
    return tuple(_parse(name, form, doc) for form in forms)


def is_experimental(schema: Schema) -> bool:
    """Whether this is a form that runtimes had before ONNX made the operator standard."""
    return schema.version < _STANDARD_SINCE.get(schema.name, 0)


_parameter = functools.cache(lambda a, b, *flags: Parameter(a, b, **dict.fromkeys(flags, True)))


def _parse(name: str, form: dict[str, Any], doc: str) -> Schema:
    return Schema(
        name,
        form["version"],
        tuple(_parameter(*row) for row in form["inputs"]),
        tuple(_parameter(*row) for row in form["outputs"]),
        {row[0]: Attribute(*row) for row in form["attributes"]},
        {variable: frozenset(names.split()) for variable, names in form["types"].items()},
        doc,
    )
