"""Language models as ONNX Runtime's tools export them: narrow weights, and a cache that grows."""

import numpy as np
import onnxruntime
import pytest

import opdock
from jit.comparing import assert_close, session_of
from one_node import codes, normal
from opdock import Functional as F
from small_models import model, node

MATMUL = "com.microsoft.MatMulNBits"


def _layer():
    """Four heads of queries and two of keys, each of size 16."""
    nbits = {"K": 64, "bits": 4, "block_size": 32}
    heads = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    nodes = [
        node(MATMUL, "x b s z", "qkv", N=128, **nbits),
        node(
            "com.microsoft.GroupQueryAttention",
            "qkv - - k v last total cos sin",
            "a keys values",
            **heads,
        ),
        node(MATMUL, "a c t", "y", N=20, **nbits),
    ]
    inputs = {"x": ["n", "new", 64], "k": ["n", 2, "past", 16], "v": ["n", 2, "past", 16]}
    inputs |= {"last": ("int32", ["n"]), "total": ("int32", [])}
    weights = {"b": codes(np.uint8, 128, 2, 16), "z": codes(np.uint8, 128, 1)}
    weights |= {"c": codes(np.uint8, 20, 2, 16), "s": normal(128, 2) / 50, "t": normal(20, 2) / 50}
    weights |= {"cos": np.cos(normal(40, 8)), "sin": np.sin(normal(40, 8))}
    proto = model(nodes, inputs, "y keys values", weights)
    proto.opset_import.add(domain="com.microsoft", version=1)
    proto.ir_version = 10
    return proto.SerializeToString()


@pytest.mark.parametrize(
    ("batch", "capacity", "seed"), [(1, 0, 0), (2, 0, 1), (5, 0, 2), (1, 40, 4)]
)
def test_a_prompt_and_each_next_token_agree_with_onnx_runtime(batch, capacity, seed):
    ours, theirs = session_of(_layer(), seed), onnxruntime.InferenceSession(_layer())
    k = v = np.zeros((batch, 2, capacity, 16), np.float32)
    for new, total in [(9, 9), (1, 10), (1, 11), (1, 12)]:
        lengths = {"last": np.full(batch, total - 1, np.int32), "total": np.array(total, np.int32)}
        feeds = {"x": normal(batch, new, 64, seed=total), "k": k, "v": v, **lengths}
        _, k, v = expected = theirs.run(None, feeds)
        assert_close(ours.run(None, feeds), expected)
    fused = [step.ops for step in ours.placement() if step.engine == "JIT"]
    assert any({"TensorScatter", "Attention", MATMUL} <= set(ops) for ops in fused)


def test_4_bit_weights_stay_narrow():
    inner, columns = 2048, 640
    b, scales = np.full((columns, 64, 16), 0x99, np.uint8), np.full((columns, 64), 0.5, np.float32)
    graph = opdock.trace(
        lambda x: F[MATMUL](x, b, scales, K=inner, N=columns, block_size=32),
        x=("float32", ["n", inner]),
    )
    before, session = opdock.memory_stats("cpu").in_use, opdock.Session(graph)
    for rows in (1, 7):
        (y,) = session.run(None, {"x": np.ones((rows, inner), np.float32)})
        np.testing.assert_array_equal(y, np.full((rows, columns), inner * (9 - 8) * 0.5))
    assert opdock.memory_stats("cpu").in_use - before < inner * columns


@pytest.mark.parametrize(("level", "rounding"), [(0, 0), (1, 0), (4, 2**-15)])
@pytest.mark.parametrize(("bits", "block"), [(4, 32), (8, 256)])
@pytest.mark.parametrize("size", [0, 1e-30, 1, 1e29, 1e36])
def test_the_error_is_a_small_part_of_the_largest_terms(level, rounding, bits, block, size):
    b, scales = codes(np.uint8, 20, 2, block * bits // 8), normal(20, 2) / 2**bits
    b[0] = 255
    whole = np.stack([b & 15, b >> 4], -1).reshape(20, 2, -1) if bits == 4 else b
    weights = ((whole - 2.0 ** (bits - 1)) * scales[..., None]).reshape(20, -1)
    given = {"K": 2 * block, "N": 20, "bits": bits, "block_size": block, "accuracy_level": level}
    # That of a float32 sum grows with the root of its length.
    error = rounding + (2 * block) ** 0.5 * 2**-23
    for rows in range(1, 8):
        a = normal(rows, 2 * block)
        a[0] = 0.25
        a *= size / 4
        y = F[MATMUL](a, b, scales, **given, engine="JIT")
        bound = error * abs(a).max(1, keepdims=True) * abs(weights).sum(1)
        assert (abs(y - a @ weights.T) <= bound).all()


def test_rows_too_long_to_be_held_as_integers_are_still_right():
    inner = 1 << 15
    a, b = np.ones((3, inner), np.float32), np.full((2, inner // 32, 16), 0x9A, np.uint8)
    y = F[MATMUL](a, b, a[:2, ::32], K=inner, N=2, block_size=32, engine="JIT")
    np.testing.assert_array_equal(y, np.full((3, 2), inner // 2 * (1 + 2)))


@pytest.mark.parametrize("start", [-1, 4, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("width", [0, 1, 5])
def test_tokens_that_would_leave_the_cache_are_an_index_error(start, width):
    cache, new = normal(2, 5, width), normal(2, 2, width)
    with pytest.raises(IndexError, match=r"TensorScatter.* 0 to 3"):
        F.TensorScatter(cache, new, np.int64([3, start]), axis=1, engine="JIT")


@pytest.mark.parametrize("shown", [(), ("grown",), ("once",), ("grown", "once")])
def test_writing_a_cache_in_place_changes_nothing_that_is_read_elsewhere(shown):
    def twice(past, new, at):
        grown = F.Pad(past, [0, 0, 0, 0, 2, 0])
        once = F.TensorScatter(grown, new, at, axis=1)
        values = {"grown": F.Neg(grown), "once": once}
        return F.TensorScatter(once, F.Neg(new), axis=1), *(values[name] for name in shown)

    feeds = {"past": normal(2, 3, 9), "new": normal(2, 2, 9), "at": np.int64([3, 1])}
    graph = opdock.trace(twice, **feeds)
    fused, plain = (opdock.Session(graph, engine=engine) for engine in ("JIT", "NUMPY"))
    assert_close(fused.run(None, feeds), plain.run(None, feeds))
    np.testing.assert_array_equal(feeds["past"], normal(2, 3, 9))


@pytest.mark.parametrize(
    ("position", "wrong", "name"),
    [
        (0, normal(2, 33), "A and K"),
        (1, codes(np.uint8, 5, 2, 7), "B"),
        (2, normal(5), "scales"),
        (3, codes(np.uint8, 5, 2), "zero_points"),
        (5, normal(4), "bias"),
    ],
)
def test_an_input_that_does_not_fit_the_attributes_is_named(position, wrong, name):
    inputs = [normal(2, 32), codes(np.uint8, 5, 2, 8), normal(5, 2), None, None, None]
    inputs[position] = wrong
    with pytest.raises(opdock.OpdockError, match=f"of {name} "):
        F[MATMUL](*inputs, K=32, N=5, block_size=16, engine="JIT")


def test_many_inputs_that_were_alike_may_stop_being_so():
    def extended(**caches):
        return [F.Concat(x, F.Neg(x), axis=0) for x in caches.values()]

    names = [f"x{index}" for index in range(9)]
    session = session_of(opdock.trace(extended, **{x: ("float32", [f"{x}_n", 3]) for x in names}))
    for lengths in [[4] * 9, [5] * 9, [5] * 8 + [2], [1, *[6] * 8], range(9), [7] * 9]:
        feeds = {name: normal(n, 3) for name, n in zip(names, lengths, strict=True)}
        assert_close(session.run(None, feeds), [np.vstack([x, -x]) for x in feeds.values()])
