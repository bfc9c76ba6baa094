"""Sequences, optionals and text. Where the output is a sequence, a rule describes its items."""

from typing import Any

from opdock_graph._errors import UnknownError
from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import require_rank
from opdock_graph._shapes.rules._table import Several, Shape, dtype_rule, shape_rule
from opdock_graph._sizes.reasoner import Reasoner, axis_of


def common_shape(r: Reasoner, *facts: Fact) -> Shape:
    """Return what is true of the shape of each of these values."""
    if len({len(fact.dims) for fact in facts}) > 1:
        raise UnknownError("These values differ in rank.")
    columns = zip(*(fact.dims for fact in facts), strict=True)
    return [sizes[0] if len(set(sizes)) == 1 else r.unknown() for sizes in columns]


def _item(sequence: Fact) -> Fact:
    return sequence.item or Fact()


@shape_rule("SequenceConstruct")
def _construct(r: Reasoner, *tensors: Fact, **_: Any) -> Shape:
    return common_shape(r, *tensors)


@shape_rule("SequenceInsert")
def _insert(r: Reasoner, sequence: Fact, tensor: Fact, position: Any, **_: Any) -> Shape:
    return common_shape(r, _item(sequence), tensor)


@dtype_rule("SequenceInsert")
def _inserted(r: Reasoner, sequence: Fact, tensor: Fact, position: Any, **_: Any) -> Any:
    return tensor.dtype


@shape_rule("SequenceAt SequenceErase")
def _at(r: Reasoner, sequence: Fact, position: Any, **_: Any) -> Shape:
    return _item(sequence).dims


@dtype_rule("ConcatFromSequence SequenceAt SequenceErase")
def _of_items(r: Reasoner, sequence: Fact, *others: Any, **_: Any) -> Any:
    return _item(sequence).dtype


@dtype_rule("OptionalGetElement SequenceConstruct SplitToSequence")
def _of_first(r: Reasoner, x: Fact | None, *others: Any, **_: Any) -> Any:
    return x and x.dtype


@shape_rule("OptionalGetElement")
def _get_element(r: Reasoner, x: Fact | None, **_: Any) -> Any:
    return x and x.dims


@shape_rule("SplitToSequence")
def _split(r: Reasoner, x: Fact, split: Fact | None, *, axis: int, keepdims: int, **_: Any) -> Any:
    shape = list(x.dims)
    axis = axis_of(axis, len(shape))
    shape[axis : axis + 1] = [r.unknown()] if split else [1] if keepdims else []
    return shape


@shape_rule("ConcatFromSequence")
def _concat(r: Reasoner, sequence: Fact, *, axis: int, new_axis: int, **_: Any) -> Shape:
    shape = list(_item(sequence).dims)
    axis = axis_of(axis, len(shape) + bool(new_axis))
    shape[axis : axis + (not new_axis)] = [r.unknown()]
    return shape


@shape_rule("OptionalHasElement SequenceLength")
def _scalar(r: Reasoner, x: Fact | None, **_: Any) -> Shape:
    return []


@shape_rule("StringSplit")
def _string_split(r: Reasoner, x: Fact, **_: Any) -> Several:
    return Several([[*x.dims, r.unknown()], x.dims])


@shape_rule("StringNormalizer")
def _string_normalizer(r: Reasoner, x: Fact, **_: Any) -> Shape:
    return [*require_rank(x, 1, "X")[:-1], r.unknown()]


@shape_rule("TfIdfVectorizer")
def _tf_idf(r: Reasoner, x: Fact, *, ngram_indexes: list[int], **_: Any) -> Shape:
    return [*require_rank(x, 1, "X")[:-1], max(ngram_indexes, default=-1) + 1]
