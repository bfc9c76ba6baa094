"""Attention as one kernel with an online softmax, which never stores the scores.

A block takes some queries of the heads that share a head of keys, and passes the keys and values
through shared memory a tile at a time. A team of threads holds one query, split by channels.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opdock_gpu._kernels.bound_call import BoundCall
from opdock_gpu._kernels.module_cache import ModuleCache

_THREADS = 128
#: The floats of shared memory that a tile may fill.
_TILE_FLOATS = 8192
_NAMES = "y", "q", "k", "v", "q_bias", "k_bias", "v_bias", "mask"
_TYPES = {"float32": "float", "float16": "Half", "bfloat16": "Bfloat16"}

_BODY = """
  constexpr int ROWS = THREADS / TEAM;
  constexpr int MY_KEY = (KEY + TEAM - 1) / TEAM, MY_VALUE = (VALUE + TEAM - 1) / TEAM;
  const float hidden = same_bits<float>(0xff800000u);
  __shared__ float tile_k[TILE][KEY], tile_v[TILE][VALUE];
  const long long rows = heads * tokens, parts = (rows + ROWS - 1) / ROWS;
  const long long batch = blockIdx.x / parts / groups, group = blockIdx.x / parts % groups;
  const long long first = blockIdx.x % parts * ROWS, mine = first + threadIdx.x / TEAM;
  // A team past the end repeats the last row, since the whole block must meet at each barrier.
  const long long row = minimum(mine, rows - 1), head = row / tokens, token = row % tokens;
  const long long latest = minimum(first % tokens + ROWS, tokens) - 1;
  const long long end = right < 0 ? keys : minimum(keys, past + latest + right + 1);
  const int lane = threadIdx.x % TEAM;

  float query[MY_KEY], sums[MY_VALUE] = {}, peak = hidden, total = 0.0f;
#pragma unroll
  for (int i = 0; i < MY_KEY; ++i) {
    const int c = i * TEAM + lane;
    query[i] = c < KEY ? read_q(head, token, c) + read_q_bias(head, token, c) : 0.0f;
  }
  for (long long start = 0; start < end; start += TILE) {
    const int count = int(minimum<long long>(TILE, end - start));
    for (int i = threadIdx.x; i < count * KEY; i += THREADS) {
      const int j = i / KEY, c = i % KEY;
      tile_k[j][c] = read_k(0, start + j, c) + read_k_bias(0, start + j, c);
    }
    for (int i = threadIdx.x; i < count * VALUE; i += THREADS) {
      const int j = i / VALUE, c = i % VALUE;
      tile_v[j][c] = read_v(0, start + j, c) + read_v_bias(0, start + j, c);
    }
    __syncthreads();
    for (int j = 0; j < count; ++j) {
      float score = 0.0f;
#pragma unroll
      for (int i = 0; i < MY_KEY; ++i)
        if (i * TEAM + lane < KEY) score += query[i] * tile_k[j][i * TEAM + lane];
      score = across<Sum, TEAM>(score) * scale;
      if (softcap > 0.0f) score = softcap * tanhf(score / softcap);
      const long long ahead = start + j - past - token;
      const float added = read_mask(head, token, start + j);
      score += added;
      const bool is_outside = (right >= 0 && ahead > right) || (left >= 0 && -ahead > left);
      if (is_outside || score == hidden || (mask_hides && added == hidden)) continue;
      const float higher = maximum(peak, score);
      const float fade = expf(peak - higher), share = expf(score - higher);
      peak = higher;
      total = total * fade + share;
#pragma unroll
      for (int i = 0; i < MY_VALUE; ++i)
        if (i * TEAM + lane < VALUE) sums[i] = sums[i] * fade + share * tile_v[j][i * TEAM + lane];
    }
    __syncthreads();
  }
  Result* out = y + batch * y0 + group * y1 + head * y2 + token * y3;
#pragma unroll
  for (int i = 0; i < MY_VALUE; ++i) {
    const int c = i * TEAM + lane;
    if (mine < rows && c < VALUE)
      out[c * y4] = narrow<Result>(total == 0.0f ? 0.0f : sums[i] / total);
  }
"""


def attention(gpu: ModuleCache, call: BoundCall) -> Callable[..., Callable[[], None]]:
    """Return a function from the addresses of the present operands to the call that queues it."""
    present = {name: x for name, x in zip(_NAMES, call.operands, strict=True) if x}
    (batch, groups, heads, tokens, value), given = present["y"].shape, call.attributes
    keys, key = present["k"].shape[3:]
    team = 8 if max(key, value) <= 128 else 32
    integers = {"groups": groups, "heads": heads, "tokens": tokens, "keys": keys}
    integers |= {name: given[name] for name in ("past", "left", "right", "mask_hides")}
    integers |= {f"{name}{i}": n for name, x in present.items() for i, n in enumerate(x.strides)}
    scalars = (
        *map(np.int64, integers.values()),
        *(np.float32(given[x]) for x in ("scale", "softcap")),
    )
    types = tuple((name, _TYPES[x.dtype]) for name, x in present.items())
    kernel = gpu.kernel(_source(types, tuple(integers), key, value, team), "attention")
    grid = (batch * groups * -(-heads * tokens // (_THREADS // team)),)

    def bind(*addresses: int) -> Any:
        return kernel.call(grid, (_THREADS,), (*addresses, *scalars))

    return bind


@functools.lru_cache(64)
def _source(
    types: tuple[tuple[str, str], ...], integers: tuple[str, ...], key: int, value: int, team: int
) -> str:
    parameters = [f"{'const ' * (name != 'y')}{kind}* {name}" for name, kind in types]
    parameters += [*(f"long long {name}" for name in integers), "float scale", "float softcap"]
    readers = [
        f"#define read_{x}(h, t, c) "
        f"widen({x}[batch * {x}0 + group * {x}1 + (h) * {x}2 + (t) * {x}3 + (c) * {x}4])"
        if x in dict(types)
        else f"#define read_{x}(h, t, c) 0.0f"
        for x in _NAMES[1:]
    ]
    tile = min(32, _TILE_FLOATS // (key + value))
    return "\n".join(
        [
            *readers,
            "namespace opdock::generated::for_attention {",
            f"using Result = {types[0][1]};",
            f"constexpr int THREADS = {_THREADS}, TEAM = {team}, TILE = {tile};",
            f"constexpr int KEY = {key}, VALUE = {value};",
            f'extern "C" __global__ void __launch_bounds__({_THREADS})',
            f"attention({', '.join(parameters)}) {{{_BODY}}}",
            "}\n",
        ]
    )
