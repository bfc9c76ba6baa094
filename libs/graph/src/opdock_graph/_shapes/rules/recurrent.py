"""Layers that run along a sequence: recurrent cells and attention."""

from typing import Any

from opdock_graph._shapes.facts import Fact
from opdock_graph._shapes.rules._checks import quotient, ranked, require_shape
from opdock_graph._shapes.rules._table import Several, Shape, dtype_rule, shape_rule
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import Reasoner

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _add_cell(op: str, gates: int) -> None:
    @shape_rule(op)
    def rule(r: Reasoner, x: Fact, w: Fact, rec: Fact, *rest: Fact | None, **given: Any) -> Several:
        first, second, features = ranked(r, x, 3, "X")
        length, batch = (second, first) if given["layout"] else (first, second)
        ways = 2 if given["direction"] == "bidirectional" else 1
        hidden = given["hidden_size"] or ranked(r, rec, 3, "R")[2]
        state = [batch, ways, hidden] if given["layout"] else [ways, batch, hidden]
        require_shape(r, w, [ways, gates * hidden, features], "W")
        require_shape(r, rec, [ways, gates * hidden, hidden], "R")
        shapes = [[ways, 2 * gates * hidden], [batch], state, state, [ways, 3 * hidden]]
        names = ("B", "sequence_lens", "initial_h", "initial_c", "P")
        for fact, shape, name in zip(rest, shapes, names, strict=False):
            require_shape(r, fact, shape, name)
        y = [batch, length, ways, hidden] if given["layout"] else [length, *state]
        return Several([y, state, state])


for _op, _gates in _GATES.items():
    _add_cell(_op, _gates)


def _heads(r: Reasoner, x: Fact, count: int | None, name: str, attribute: str) -> list[Dim]:
    """Return the shape as (batch, heads, sequence, head size), though the heads may be packed."""
    if len(x.dims) != 3:
        return ranked(r, x, 4, name)
    batch, length, width = x.dims
    return [batch, count or 0, length, quotient(r, width, count, attribute)]


def _attended(r: Reasoner, q: Shape, k: Shape, v: Shape) -> Shape:
    r.same(r.same(q[0], k[0], "the batch sizes of Q and K"), v[0], "the batch sizes of Q and V")
    r.same(q[3], k[3], "the head sizes of Q and K")
    r.same(k[1], v[1], "the numbers of heads of K and V")
    r.same(k[2], v[2], "the lengths of K and V")
    r.require(k[1], 1, "K needs at least one head, for the heads of Q to share.")
    r.same(q[1] % k[1], 0, "the remainder of the heads of Q by those of K, and 0")
    return [*q[:3], v[3]]


@shape_rule("Attention")
def _attention(r: Reasoner, *inputs: Any, **given: Any) -> Several:
    query, key, value, _mask, past_key, past_value, lengths = inputs
    q = _heads(r, query, given["q_num_heads"], "Q", "q_num_heads")
    k = _heads(r, key, given["kv_num_heads"], "K", "kv_num_heads")
    v = _heads(r, value, given["kv_num_heads"], "V", "kv_num_heads")
    y = _attended(r, q, k, v)
    past = 0 if past_key is None else ranked(r, past_key, 4, "past_key")[2]
    require_shape(r, past_key, [*k[:2], past, k[3]], "past_key")
    require_shape(r, past_value, [*v[:2], past, v[3]], "past_value")
    require_shape(r, lengths, q[:1], "nonpad_kv_seqlen")
    total = past + k[2]
    y = [y[0], y[2], y[1] * y[3]] if len(query.dims) == 3 else y
    return Several([y, [*k[:2], total, k[3]], [*v[:2], total, v[3]], [*q[:3], total]])


@shape_rule("ai.onnx.preview.FlexAttention")
def _flex_attention(r: Reasoner, q: Fact, k: Fact, v: Fact, **_: Any) -> Shape:
    return _attended(r, ranked(r, q, 4, "Q"), ranked(r, k, 4, "K"), ranked(r, v, 4, "V"))


@shape_rule("LinearAttention")
def _linear_attention(r: Reasoner, q: Fact, k: Fact, v: Fact, *rest: Any, **given: Any) -> Several:
    batch, length, _width = ranked(r, q, 3, "query")
    heads = given["v_num_heads"] or given["kv_num_heads"]
    size = quotient(r, ranked(r, k, 3, "key")[2], given["kv_num_heads"], "kv_num_heads")
    width = quotient(r, ranked(r, v, 3, "value")[2], heads, "the number of value heads")
    y = [batch, length, max(given["q_num_heads"], heads) * width]
    return Several([y, [batch, heads, size, width], [batch, length, heads, size, width]])


@dtype_rule("LinearAttention")
def _state_dtype(r: Reasoner, q: Fact, k: Fact, v: Fact, past: Any, *rest: Any, **_: Any) -> Any:
    return (past or q).dtype


@shape_rule("CausalConvWithState")
def _causal_conv(r: Reasoner, x: Fact, weight: Fact, *rest: Any, dilation: int, **_: Any) -> Any:
    shape, taps = ranked(r, x, 3, "the input"), ranked(r, weight, 3, "the weight")[2]
    require_shape(r, weight, [shape[1], 1, taps], "the weight")
    return Several([shape, [*shape[:2], (taps - 1) * dilation]])
