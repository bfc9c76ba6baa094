"""Work out what is known of a node's outputs from what is known of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opdock_core import Schema, Spec, as_dtype
from opdock_core.planning import kernel_error, standard_versions
from opdock_graph._errors import UnknownError
from opdock_graph._shapes.facts import MAX_ELEMENTS, Fact
from opdock_graph._shapes.rules import CONTENTS, DTYPES, SHAPES, Several
from opdock_graph._shapes.rules._checks import check_rank
from opdock_graph._sizes import Size, stays_within
from opdock_graph._sizes.opaque import GuardedSize
from opdock_graph._sizes.reasoner import Reasoner


def has_rule(schema: Schema) -> bool:
    return schema.infer is not None or schema.name in SHAPES


def infer(
    r: Reasoner,
    schema: Schema,
    inputs: Sequence[Fact | None],
    attributes: Mapping[str, Any],
    count: int,
) -> list[Fact]:
    """Infer `count` outputs of an operator. ValueError means it cannot run.

    The rules are for the newest form, so an old one gets only what its types say. `Builder.infer`
    rewrites it first.
    """
    facts = typed_outputs(schema, inputs, count)
    if schema.infer is not None:
        return _by_author(r, schema, inputs, attributes, facts)
    kinds = {fact.kind for fact in facts}
    if kinds not in ({"tensor"}, {"sequence"}) or _is_old_form(schema):
        return facts

    def ask(table: Mapping[str, Callable[..., Any]], **more: Any) -> list[Any]:
        try:
            rule = table.get(schema.name)
            answer: Any = rule and rule(r, *inputs, **{**attributes, "outputs": count, **more})
        except UnknownError:
            answer = None
        several = isinstance(answer, Several) or (table is DTYPES and isinstance(answer, list))
        return [*answer, *[None] * count][:count] if several else [answer] * count

    dtypes = [
        fact.dtype if fact.dtype is not None else stated
        for fact, stated in zip(facts, ask(DTYPES), strict=True)
    ]
    shapes = [None if shape is None else tuple(shape) for shape in ask(SHAPES)]
    check_rank(max(len(shape or ()) for shape in shapes))
    facts = [Fact(dtype, shape) for dtype, shape in zip(dtypes, shapes, strict=True)]
    if kinds == {"sequence"}:
        return [Fact(kind="sequence", item=fact) for fact in facts]
    if schema.name not in CONTENTS or not all(map(_is_followed, facts)):
        return facts
    if all(x is None or x.constant is not None for x in inputs) and schema.name != "Shape":
        return facts
    return list(map(_with_content, facts, ask(CONTENTS, shape=shapes[0])))


def _is_old_form(schema: Schema) -> bool:
    return schema.plugin == "opdock-core" and schema is not standard_versions(schema.name)[-1]


def typed_outputs(schema: Schema, inputs: Sequence[Fact | None], count: int) -> list[Fact]:
    """Return what the schema's types alone say of the outputs."""
    tied = {
        schema.input(position).type: fact
        for position, fact in enumerate(inputs)
        if fact is not None and (fact.dtype is not None or fact.kind != "tensor")
    }
    facts = []
    for formal in map(schema.output, range(count)):
        allowed = schema.types.get(formal.type, frozenset())
        if formal.type in tied and not formal.mixed:
            facts.append(Fact(tied[formal.type].dtype, kind=tied[formal.type].kind))
        elif len(allowed) != 1 or formal.nullable:
            facts.append(Fact())
        else:
            (only,) = allowed
            facts.append(Fact(kind=only) if only in ("sequence", "map") else Fact(as_dtype(only)))
    return facts


def _is_followed(fact: Fact) -> bool:
    if fact.count is None or fact.count > MAX_ELEMENTS or None in (fact.spec.shape or ()):
        return False
    return fact.dtype is not None and fact.dtype.name in ("int64", "int32", "bool")


def _with_content(fact: Fact, content: Any) -> Fact:
    if content is None:
        return fact
    elements = np.array(content, object).reshape(fact.spec.shape or ())
    if any(isinstance(item, Size) for item in elements.flat):
        # Polynomials do not wrap around, so what may overflow is left to the kernels.
        limit = 1 << (31 if fact.dtype == np.int32 else 63)
        if fact.dtype == bool or not all(stays_within(item, limit) for item in elements.flat):
            return fact
        return Fact(fact.dtype, fact.shape, symbolic=elements)
    try:
        constant = elements.astype(fact.dtype)
    except OverflowError:
        return fact
    constant.flags.writeable = False
    return Fact.of(constant)


def _by_author(
    r: Reasoner,
    schema: Schema,
    inputs: Sequence[Fact | None],
    attributes: Mapping[str, Any],
    typed: list[Fact],
) -> list[Fact]:
    """Run a third party's rule. One that trips on a size that is not fixed says nothing."""
    if any(x and x.shape is None for x in inputs):
        return typed
    specs: Any = [x and Spec(x.dtype, (*map(GuardedSize.around, x.dims),), x.kind) for x in inputs]
    try:
        facts = [
            Fact(
                x.dtype,
                None if x.shape is None else tuple(GuardedSize.inside(n, r) for n in x.shape),
            )
            for x in schema.inferred(specs, attributes)
        ]
    except UnknownError:
        return typed
    except Exception as error:
        raise kernel_error(f"infer= of {schema.name} from {schema.plugin}", error) from error
    return [*facts, *typed[len(facts) :]][: len(typed)]
