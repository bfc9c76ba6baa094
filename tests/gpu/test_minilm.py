"""The real MiniLM on a card, against the CPU."""

import numpy as np
import onnx
import pytest

import opdock
from models.test_minilm import tokens

pytestmark = pytest.mark.downloads


@pytest.mark.parametrize("gpu", [pytest.param("cuda-card", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 2e-2)])
def test_it_matches_the_cpu_when_run_recorded_and_replayed(gpu, dtype, tolerance):
    from huggingface_hub import hf_hub_download
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    if dtype == "float16":
        model = convert_float_to_float16(model, keep_io_types=True)
    on_card, on_cpu = gpu.session(model), opdock.Session(model)
    for shift in range(3):
        feeds = tokens(2, 9)
        feeds["input_ids"] = np.roll(feeds["input_ids"], shift)
        (found,), (expected,) = on_card.run(None, feeds), on_cpu.run(None, feeds)
        print(f"{dtype}: the largest difference is {np.abs(found - expected).max():.1e}")
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, strict=True)
    assert {(step.device, step.engine) for step in on_card.placement()} == {(gpu.option, "JIT")}
