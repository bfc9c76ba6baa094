import numpy as np
import pytest

from opdock_array import _windows
from peers.layers import (
    assert_close,
    assert_keeps_precision,
    assert_matches_peer,
    normal,
    pick,
    run,
)


def packed(x):
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


def visible(queries, keys, *rest, **attributes):
    """Which keys each query attends, as rows of 0 and 1."""
    q, k = np.ones((1, 1, queries, 1), np.float32), np.ones((1, 1, keys, 1), np.float32)
    v = np.eye(keys, dtype=np.float32)[None, None]
    return np.sign(run("Attention", q, k, v, *rest, **attributes)[0, 0]).tolist()


@pytest.mark.parametrize("budget", [1 << 22, 10])
@pytest.mark.parametrize("seed", range(24))
def test_attention_matches_the_peer(seed, budget, monkeypatch):
    monkeypatch.setattr(_windows, "BLOCK_ELEMENTS", budget)
    rng = np.random.default_rng(seed)
    groups = pick(rng, 1, 2, 4)
    q, k, v = normal(rng, 2, 4, 3, 8), normal(rng, 2, groups, 3, 8), normal(rng, 2, groups, 3, 5)
    past = [normal(rng, 2, groups, 2, 8), normal(rng, 2, groups, 2, 5)]
    mask = normal(rng, *pick(rng, (), (4,), (2, 1), (2, 4)), 3, 5)
    attributes = {
        "is_causal": pick(rng, 0, 1),
        "softcap": pick(rng, 0.0, 1.5),
        "scale": pick(rng, 0.2, 1.0),
        "qk_matmul_output_mode": pick(rng, 0, 3),
    }
    if seed % 2:
        q, k, v = map(packed, (q, k, v))
        attributes |= {"q_num_heads": 4, "kv_num_heads": groups}
    mask = pick(rng, None, mask, mask > -1)
    assert_matches_peer("Attention", q, k, v, mask, *past, opset=24, num_outputs=4, **attributes)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_scores_beyond_float16_do_not_overflow(dtype):
    q, k, v = normal(np.random.default_rng(0), 3, 1, 2, 4, 16)
    assert_keeps_precision("Attention", q * 300, k * 300, v, dtype=dtype, opset=23)


def test_windows_follow_the_position_in_an_outside_cache():
    lengths = np.int64([4])
    rows = visible(2, 5, None, None, None, lengths, left_window_size=1, right_window_size=1)
    assert rows == [[0, 1, 1, 1, 0], [0, 0, 1, 1, 0]]


def test_the_largest_window_bounds_nothing():
    widest = np.iinfo(np.int64).max
    assert visible(2, 2, left_window_size=widest, right_window_size=widest) == [[1, 1], [1, 1]]


def test_a_query_with_no_key_gives_zeros():
    assert visible(2, 3, np.array([[False, False], [False, True]])) == [[0, 0, 0], [0, 1, 0]]
    assert visible(2, 2, None, None, None, np.int64([1]), is_causal=1) == [[0, 0], [1, 0]]
    q, k = np.ones((1, 1, 2, 4), np.float32), np.ones((1, 1, 0, 4), np.float32)
    assert_close(run("Attention", q, k, k), 0 * q)


def test_the_unused_part_of_a_cache_may_hold_nan():
    q, k, v = normal(np.random.default_rng(0), 3, 1, 2, 3, 4)
    k[:, :, 1:] = v[:, :, 1:] = np.nan
    y = run("Attention", q, k, v, None, None, None, np.int64([1]))
    assert_close(y, np.broadcast_to(v[:, :, :1], q.shape))


def test_attention_refuses_heads_that_do_not_group():
    q, k = np.ones((1, 3, 2, 4), np.float32), np.ones((1, 2, 2, 4), np.float32)
    with pytest.raises(ValueError, match="Q, K and V have shapes"):
        run("Attention", q, k, k)
    with pytest.raises(ValueError, match="q_num_heads"):
        run("Attention", q[0], q[0], q[0])


@pytest.mark.parametrize("seed", range(12))
def test_rotary_embedding_matches_the_peer(seed):
    rng = np.random.default_rng(seed)
    x, turned = normal(rng, 2, 3, 5, 8), pick(rng, 4, 8)
    attributes = {"interleaved": pick(rng, 0, 1), "rotary_embedding_dim": turned, "num_heads": 3}
    tables = [*normal(rng, 2, 9, turned // 2), rng.integers(9, size=(2, 5))]
    if seed % 2:
        tables = normal(rng, 2, 2, 5, turned // 2)
    assert_matches_peer("RotaryEmbedding", pick(rng, x, packed(x)), *tables, opset=23, **attributes)


@pytest.mark.parametrize("position", [-1, 4])
def test_a_position_outside_the_tables_is_an_error(position):
    x, table = np.ones((1, 1, 1, 2), np.float32), np.ones((4, 1), np.float32)
    with pytest.raises(IndexError, match="out of range"):
        run("RotaryEmbedding", x, table, table, np.int64([[position]]))


def test_linear_attention_is_causal_attention_without_softmax():
    rng = np.random.default_rng(0)
    q, k, v = normal(rng, 2, 4, 5, 3), normal(rng, 2, 2, 5, 3), normal(rng, 2, 2, 5, 6)
    attributes = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": "linear", "scale": 0.5}
    y, state = run("LinearAttention", *map(packed, (q, k, v)), **attributes)
    assert_close(y, packed(np.tril(0.5 * q @ k.repeat(2, 1).mT) @ v.repeat(2, 1)))
    assert_close(state, k.mT @ v)


def test_linear_attention_in_chunks_equals_one_pass():
    rng = np.random.default_rng(0)
    q, k, v, decay, beta = (normal(rng, 2, 6, n).astype("float16") / 2 for n in (6, 6, 8, 12, 1))
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "v_num_heads": 4}
    state = normal(rng, 2, 4, 3, 2)
    y, _, states = run("LinearAttention", q, k, v, state, decay, beta, num_outputs=3, **heads)
    for start, stop in ((0, 2), (2, 2), (2, 6)):
        tokens = [x[:, start:stop] for x in (q, k, v, decay, beta)]
        part, state = run("LinearAttention", *tokens[:3], state, *tokens[3:], **heads)
        assert (part.dtype, state.dtype) == (np.float16, np.float32)
        assert_close(part, y[:, start:stop], 1e-3)
        assert_close(state, states[:, stop - 1])


def test_an_update_rule_names_the_gate_that_it_lacks():
    x = np.ones((1, 1, 2), np.float32)
    with pytest.raises(ValueError, match="needs decay"):
        run("LinearAttention", x, x, x, q_num_heads=1, kv_num_heads=1)
