"""The real models of the CPU benchmark: fetched or exported once, with inputs of any length."""

import os
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]

FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "opdock-benchmarks")
#: ONNX files on the Hugging Face hub.
_PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
#: Checkpoints there, with their class in transformers and the axes that may change.
_CHECKPOINTS = {
    "resnet50": ("microsoft/resnet-50", "ResNetForImageClassification", ["batch"]),
    "distilgpt2": ("distilbert/distilgpt2", "GPT2LMHeadModel", ["batch", "length"]),
    "smollm2-135m": ("HuggingFaceTB/SmolLM2-135M", "LlamaForCausalLM", ["batch", "length"]),
    "dinov2-small": ("facebook/dinov2-small", "Dinov2Model", ["batch"]),
    "whisper-tiny": ("openai/whisper-tiny", "WhisperModel", ["batch"]),
}
#: Each of these gives one more token. Its checkpoint, and its cache's layers, heads and head size.
_DECODERS = {
    "distilgpt2-step": ("distilgpt2", 6, 12, 64),
    "smollm2-135m-step": ("smollm2-135m", 30, 3, 64),
}
#: The input of each model that takes only one size.
_FIXED = {"resnet50": "224x224", "dinov2-small": "224x224", "whisper-tiny": "30 s, encoder"}
#: A name that ends so is exported with Attention and RotaryEmbedding as operators.
_NEWER = "-opset23"


def describe_input(name: str, length: int | None) -> str:
    name = name.removesuffix(_NEWER)
    if name in _DECODERS:
        return f"1 token after {length}"
    return _FIXED.get(name, f"{length or 'changing'} tokens")


def inputs(name: str, length: int, batch: int = 1) -> Feeds:
    rng, name = np.random.default_rng(length), name.removesuffix(_NEWER)
    if name == "whisper-tiny":
        return {"input_features": rng.standard_normal((batch, 80, 3000), np.float32)}
    if name in _FIXED:
        return {"pixel_values": rng.standard_normal((batch, 3, 224, 224), np.float32)}
    if name == "piper":
        # With both noise scales at 0, the two runtimes make audio of one length.
        phonemes, scales = rng.integers(14, 60, (batch, length)), np.float32([0, 1, 0])
        return {"input": phonemes, "input_lengths": np.full(batch, length), "scales": scales}
    if name in _DECODERS:
        _, layers, heads, size = _DECODERS[name]
        past = rng.standard_normal((2 * layers, batch, heads, length, size), np.float32)
        ids, mask = rng.integers(1000, 20000, (batch, 1)), np.ones((batch, length + 1), np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask}
        return feeds | {f"past_{index}": part for index, part in enumerate(past)}
    ids = rng.integers(1000, 20000, (batch, length))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return {**feeds, "token_type_ids": np.zeros_like(ids)} if "minilm" in name else feeds


def path(name: str) -> str:
    if name in _PUBLISHED:
        from huggingface_hub import hf_hub_download

        return hf_hub_download(*_PUBLISHED[name])
    target = FOLDER / f"{name}.onnx"
    if not target.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        draft = target.with_suffix(".partial.onnx")
        name, opset = name.removesuffix(_NEWER), 23 if name.endswith(_NEWER) else 18
        export = _export_step if name in _DECODERS else _export
        export(name, opset).save(draft, external_data=False)
        draft.replace(target)
    return str(target)


def _network(name: str) -> Any:
    import torch
    import transformers

    repository, kind, _ = _CHECKPOINTS[name]
    return getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32).eval()


def _export(name: str, opset: int) -> Any:
    import torch

    network = _network(name)
    network.config.use_cache = False
    network = network.encoder if name == "whisper-tiny" else network
    example = {key: torch.from_numpy(value) for key, value in inputs(name, 20, batch=2).items()}
    shapes = {key: dict(enumerate(_CHECKPOINTS[name][2])) for key in example}
    return torch.onnx.export(
        network, kwargs=example, dynamic_shapes=shapes, opset_version=opset, verbose=False
    )


def _export_step(name: str, opset: int) -> Any:
    """The cache goes in and comes out as plain tensors: each layer's keys, and then its values."""
    import torch
    import transformers

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = _network(_DECODERS[name][0])

        def forward(self, input_ids: Any, attention_mask: Any, past: list[Any]) -> Any:
            cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
            answer = self.network(input_ids, attention_mask=attention_mask, past_key_values=cache)
            return answer.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    ids, mask, *past = map(torch.from_numpy, inputs(name, 20, batch=2).values())
    # The example has two new tokens, since the exporter would fix a size of 1.
    example = ids.repeat(1, 2), torch.cat([mask, mask[:, :1]], 1), past
    shapes = (
        {0: "batch", 1: "length"},
        {0: "batch", 1: "total"},
        [{0: "batch", 2: "past"}] * len(past),
    )
    return torch.onnx.export(
        Step().eval(), example, dynamic_shapes=shapes, opset_version=opset, verbose=False
    )
