"""The real models of the CPU benchmark: fetched or exported once, with inputs of any length."""

import os
from pathlib import Path
from typing import Any

import cpu_decoders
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
#: The input of each model that takes only one size.
_FIXED = {"resnet50": "224x224", "dinov2-small": "224x224", "whisper-tiny": "30 s, encoder"}
#: A name that ends so is exported with Attention and RotaryEmbedding as operators.
NEWER = "-opset23"


def describe_input(name: str, length: int | None) -> str:
    name = name.removesuffix(NEWER)
    if name in cpu_decoders.DECODERS:
        return f"tokens after {length}"
    return _FIXED.get(name, f"{length or 'changing'} tokens")


def inputs(name: str, length: int, batch: int = 1) -> Feeds:
    rng, name = np.random.default_rng(length), name.removesuffix(NEWER)
    if name == "whisper-tiny":
        return {"input_features": rng.standard_normal((batch, 80, 3000), np.float32)}
    if name in _FIXED:
        return {"pixel_values": rng.standard_normal((batch, 3, 224, 224), np.float32)}
    if name == "piper":
        # With both noise scales at 0, the two runtimes make audio of one length.
        phonemes, scales = rng.integers(14, 60, (batch, length)), np.float32([0, 1, 0])
        return {"input": phonemes, "input_lengths": np.full(batch, length), "scales": scales}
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
        name, opset = name.removesuffix(NEWER), 23 if name.endswith(NEWER) else 18
        checkpoint = name.partition("-step")[0]
        if name == checkpoint:
            _export(name, opset).save(draft, external_data=False)
        elif precision := cpu_decoders.DECODERS[name][-1]:
            cpu_decoders.build(_CHECKPOINTS[checkpoint][0], precision, draft)
        else:
            cpu_decoders.export(_network(checkpoint), name, opset).save(draft, external_data=False)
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
