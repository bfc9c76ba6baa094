"""ONNX Runtime's attention operators store nothing of tokens by tokens under engine JIT."""

import tracemalloc

import numpy as np
import pytest

import opdock
from contrib import MS
from one_node import assert_same, model_of, normal, session_of

TOKENS = 1500
GROUPED = {"num_heads": 2, "kv_num_heads": 2, "num_outputs": 3}
CAUSAL = {"num_heads": 2, "unidirectional": 1}
X, SHORT = normal(2, TOKENS, 16), np.int32([TOKENS, TOKENS - 5])
PROMPT = X, X, X, None, None, np.int32([TOKENS - 1] * 2), np.int32(TOKENS)
SINK = *[None] * 4, normal(2)
CASES = {
    "grouped": ("GroupQueryAttention", PROMPT, GROUPED),
    "smooth": ("GroupQueryAttention", PROMPT, GROUPED | {"smooth_softmax": 1}),
    "window and sink": ("GroupQueryAttention", PROMPT + SINK, GROUPED | {"local_window_size": 9}),
    "causal": ("MultiHeadAttention", (X, X, X), CAUSAL),
    "causal and padded": ("MultiHeadAttention", (X, X, X, None, SHORT), CAUSAL),
    "projected": ("Attention", (X, normal(16, 48) / 4, normal(48), SHORT), CAUSAL),
}


class Recording(opdock.Allocator):
    def __init__(self, inner, sizes):
        self.inner, self.sizes = inner, sizes

    def allocate(self, nbytes, index):
        self.sizes.append(nbytes)
        return self.inner.allocate(nbytes, index)

    def free(self, handle, index):
        self.inner.free(handle, index)


@pytest.mark.parametrize("name", CASES)
def test_memory_grows_no_faster_than_the_tokens(name):
    op, inputs, attributes = CASES[name]
    model, feeds = model_of(MS + op, *inputs, **attributes)
    for declared in model.graph.input:
        for size in declared.type.tensor_type.shape.dim:
            if size.dim_value == TOKENS:
                size.dim_param = "tokens"
    registry, sizes = opdock.Registry(plugins=True), []
    registry.wrap_allocator("cpu", lambda inner: Recording(inner, sizes))
    session = opdock.Session(model, threads=1, registry=registry)
    assert_same(session.run(None, feeds)[0], session_of(model).run(None, feeds)[0], 2e-5)
    tracemalloc.start()
    try:
        session.run(None, feeds)
        _, outside_the_allocator = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert max(*sizes, outside_the_allocator) < TOKENS**2
