"""Attention in its usual spellings: right at any length, and storing no more than it must."""

import numpy as np
import pytest

import opdock
from jit.comparing import assert_close, seeds, session_of
from jit.repeated_matmuls import check_repeated_matmul
from one_node import normal
from opdock import Functional as F


def _attention(q, k, v, mask, kind):
    scores = F.MatMul(q, F.Mul(F.Transpose(k, perm=[0, 1, 3, 2]), 0.75))
    if kind == "folded":
        flat = F.Softmax(F.Reshape(F.Add(scores, mask), [-1, q.shape[2], k.shape[2]]))
        return F.MatMul(flat, F.Reshape(v, [-1, v.shape[2], 20]))
    shares = F.Softmax(F.Add(F.Div(scores, 3.0), mask), axis=-2 if kind == "across" else -1)
    result = F.Transpose(F.MatMul(shares, v), perm=[0, 2, 1, 3])
    return (result, shares) if kind == "shown" else result


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["plain", "folded", "across", "shown", "one head of keys"])
def test_attention_is_right_for_any_lengths(kind, seed):
    heads = 1 if kind == "one head of keys" else 3
    shapes = {"q": ["n", 3, "a", 8], "k": ["n", heads, "b", 8], "v": ["n", heads, "b", 20]}
    shapes["mask"] = ["n", 1, 1, "b"]
    graph = opdock.trace(
        lambda q, k, v, mask: _attention(q, k, v, mask, kind),
        **{name: ("float32", shape) for name, shape in shapes.items()},
    )
    session, plain = session_of(graph, seed), opdock.Session(graph, engine="NUMPY")
    empty = [] if kind == "folded" else [(2, 0, 5), (2, 5, 0), (0, 4, 5)]
    for n, a, b in [
        (2, 7, 9),
        (3, 8, 8),
        (2, 203, 1100),
        (2, 1, 33),
        (1, 97, 2),
        (2, 5, 1),
        *empty,
    ]:
        sizes = {"n": n, "a": a, "b": b}
        feeds = {name: normal(*(sizes.get(x, x) for x in shapes[name])) for name in shapes}
        assert_close(session.run(None, feeds), plain.run(None, feeds))


def _grouped(q, k, v):
    """Each head of keys and values serves four of queries, as exporters spell that."""

    def repeated(x):
        n, heads, length, size = x.shape
        wide = F.Expand(F.Unsqueeze(x, [2]), [n, heads, 4, length, size])
        return F.Reshape(wide, [n, 4 * heads, length, size])

    return _attention(q, repeated(k), repeated(v), np.float32(0), "plain")


def _grouped_graph(size):
    cache = ("float32", ["n", 2, "b", size])
    return opdock.trace(_grouped, q=("float32", ["n", 8, "a", size]), k=cache, v=cache)


def _grouped_feeds(n, a, b, size):
    k = normal(n, 2, b, size)
    return {"q": normal(n, 8, a, size), "k": k, "v": k[..., ::-1].copy()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("size", [20, 64])
def test_grouped_attention_follows_its_definition_for_a_prompt_and_for_each_next_token(size, seed):
    session = session_of(_grouped_graph(size), seed)
    for lengths in [(2, 9, 9), (2, 1, 10), (1, 1, 1500), (3, 1, 1), (2, 5, 17)]:
        feeds = _grouped_feeds(*lengths, size)
        k, v = (np.repeat(feeds[name].astype(float), 4, axis=1) for name in "kv")
        powers = np.exp(feeds["q"] @ k.swapaxes(2, 3) * 0.75 / 3)
        expected = (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(1, 2)
        assert_close(session.run(None, feeds), [expected.astype(np.float32)])


@pytest.mark.parametrize(
    "outputs", [["y", "", "", ""], ["y", "keys"], ["y", "", "values"], ["y", "keys", "values", ""]]
)
def test_the_operator_gives_any_choice_of_its_outputs(outputs):
    feeds = {"x": normal(1, 2, 3, 4), "past": normal(1, 2, 5, 4)}
    node = opdock.Node("Attention", [*"xxx", "", "past", "past"], outputs, {"is_causal": 1})
    given = [opdock.Value(name, x.dtype, x.shape) for name, x in feeds.items()]
    graph = opdock.Graph([node], given, [opdock.Value(name) for name in outputs if name])
    fused, plain = (opdock.Session(graph, engine=engine) for engine in ("JIT", "NUMPY"))
    assert_close(fused.run(None, feeds), plain.run(None, feeds))


@pytest.mark.parametrize("seed", seeds(24))
def test_a_matmul_with_repeated_matrices_agrees_with_numpy(seed):
    check_repeated_matmul(seed)


def _largest_block(graph, feeds):
    registry, asked = opdock.Registry(plugins=True), []

    class Watching(opdock.Allocator):
        def __init__(self, inner):
            self.inner = inner

        def allocate(self, nbytes, index):
            asked.append(nbytes)
            return self.inner.allocate(nbytes, index)

        def free(self, handle, index):
            self.inner.free(handle, index)

    registry.wrap_allocator("cpu", Watching)
    opdock.Session(graph, threads=1, registry=registry).run(None, feeds)
    return max(asked)


def test_attention_never_holds_all_its_scores():
    x, mask = normal(1, 1, 2000, 20), normal(2000)
    graph = opdock.trace(lambda x: _attention(x, x, x, mask, "plain"), x=x)
    assert 0 < _largest_block(graph, {"x": x}) < 2000 * 2000 * 4 / 10


@pytest.mark.parametrize("is_causal", [0, 1])
def test_the_operator_never_holds_all_its_scores(is_causal):
    x = normal(1, 2, 2000, 20)
    graph = opdock.trace(lambda x: F.Attention(x, x, x, is_causal=is_causal), x=x)
    assert 0 < _largest_block(graph, {"x": x}) < 2000 * 2000 * 4 / 10


def test_grouped_attention_holds_neither_its_scores_nor_the_repeats_of_its_keys():
    feeds = _grouped_feeds(1, 100, 4000, 64)
    # The keys and the values are each packed once.
    assert _largest_block(_grouped_graph(64), feeds) < 3 * feeds["k"].nbytes


def test_one_more_token_reads_the_cache_where_it_lies():
    feeds = _grouped_feeds(1, 1, 4000, 64)
    assert _largest_block(_grouped_graph(64), feeds) < feeds["k"].nbytes / 4
