"""Have onnx-asr's voice detector find the speech in a recording, which is the second argument."""

import importlib.metadata
import sys

import numpy as np
import onnx_asr
from results import save

RATE = 16000

# The model's makers ship it in their own package, so no hub is needed.
folder = importlib.metadata.distribution("silero-vad").locate_file("silero_vad/data")
detector = onnx_asr.load_vad("silero", folder, providers=["CPUExecutionProvider"])
audio = np.load(sys.argv[2])
batch = np.stack([audio, np.roll(audio, RATE)])
spans = detector.segment_batch(batch, np.array([len(audio)] * 2), RATE)
save(
    speech=np.array([list(each) for each in spans]) / RATE,
    probabilities=list(detector._encode(batch, RATE, 512, 64)),
)
