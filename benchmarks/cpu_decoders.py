"""Language models that give one token at a time, and take their cache as inputs."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

#: For each: its cache's layers, heads and head size, and the precision if ONNX Runtime's model
#: builder makes it. The others are exported with torch.
DECODERS = {
    "distilgpt2-step": (6, 12, 64, None),
    "smollm2-135m-step": (30, 3, 64, None),
    "smollm2-135m-step-genai": (30, 3, 64, "fp32"),
    "smollm2-135m-step-genai-int4": (30, 3, 64, "int4"),
}


class Generation:
    """Reads a prompt. Each call then adds a token to the cache, so no two have the same shapes."""

    def __init__(self, session: Any, name: str, length: int) -> None:
        layers, heads, size, _ = DECODERS[name]
        self._session, self._names = session, [value.name for value in session.get_inputs()]
        self._cache = [np.zeros((1, heads, 0, size), np.float32)] * (2 * layers)
        self._tokens = np.random.default_rng(0)
        self._read(length)

    def _read(self, count: int) -> np.ndarray:
        ids = self._tokens.integers(1000, 20000, (1, count))
        mask = np.ones((1, self._cache[0].shape[2] + count), np.int64)
        feeds = dict(zip(self._names, (ids, mask, *self._cache), strict=True))
        logits, *self._cache = self._session.run(None, feeds)
        return logits

    def __call__(self, _: Any = None) -> np.ndarray:
        return self._read(1)


def build(repository: str, precision: str, target: Path) -> None:
    """Its attention is GroupQueryAttention, and with int4 its matmuls are MatMulNBits."""
    import onnx
    from huggingface_hub.constants import HF_HUB_CACHE

    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", repository]
        command += ["-p", precision, "-e", "cpu", "-o", folder, "-c", HF_HUB_CACHE]
        subprocess.run(
            [*command, "--extra_options", "hf_token=false"], check=True, stdout=sys.stderr
        )
        onnx.save(onnx.load(Path(folder, "model.onnx")), target)


def export(network: Any, name: str, opset: int) -> Any:
    """The cache goes in and comes out as plain tensors: each layer's keys, and then its values."""
    import torch
    import transformers

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, input_ids: Any, attention_mask: Any, past: list[Any]) -> Any:
            cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
            answer = self.network(input_ids, attention_mask=attention_mask, past_key_values=cache)
            return answer.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    layers, heads, size, _ = DECODERS[name]
    # The exporter would fix any size that is 1 here.
    ids, mask = (torch.ones(2, length, dtype=torch.int64) for length in (3, 23))
    past = [torch.zeros(2, heads, 20, size) for _ in range(2 * layers)]
    shapes = (
        {0: "batch", 1: "length"},
        {0: "batch", 1: "total"},
        [{0: "batch", 2: "past"}] * len(past),
    )
    return torch.onnx.export(
        Step().eval(), (ids, mask, past), dynamic_shapes=shapes, opset_version=opset, verbose=False
    )
