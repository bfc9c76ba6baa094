"""The real models of the CPU benchmark: fetched or exported once, with inputs of any length."""

import os
from pathlib import Path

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
FIXED = {"resnet50": "224x224", "dinov2-small": "224x224", "whisper-tiny": "30 s, encoder"}


def inputs(name: str, length: int, batch: int = 1) -> Feeds:
    rng = np.random.default_rng(length)
    if name == "whisper-tiny":
        return {"input_features": rng.standard_normal((batch, 80, 3000), np.float32)}
    if name in FIXED:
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
        _export(name, target.with_suffix(".partial.onnx")).replace(target)
    return str(target)


def _export(name: str, target: Path) -> Path:
    import torch
    import transformers

    repository, kind, axes = _CHECKPOINTS[name]
    network = getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32)
    network.config.use_cache = False
    network = network.encoder if name == "whisper-tiny" else network
    example = {key: torch.from_numpy(value) for key, value in inputs(name, 20, batch=2).items()}
    shapes = {key: dict(enumerate(axes)) for key in example}
    exported = torch.onnx.export(
        network.eval(), kwargs=example, dynamic_shapes=shapes, opset_version=18, verbose=False
    )
    exported.save(target, external_data=False)
    return target
