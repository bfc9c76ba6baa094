"""The example in docs/gpu.md."""

import numpy as np

import opdock
from opdock import Functional


def example(device):  # "cuda:0", "hip:1", DeviceOption(HIP, 0), ...
    x = opdock.to_device(np.float32([-1, 2]), device)  # a cupy.ndarray
    y = Functional.Relu(Functional.Mul(x, 3))  # runs where its inputs are
    print(opdock.to_numpy(y))  # waits for the card

    session = opdock.Session("examples/digits/digits.onnx", device)
    (scores,) = session.run(None, {"image": np.load("examples/digits/held_out.npy")})
    print(scores.argmax(axis=1))
