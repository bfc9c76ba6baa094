"""Models and folders for the tests of `run --each`."""

from pathlib import Path

import numpy as np
import onnx

from small_models import model, node

EACH = "run", "model.onnx", "--each", "in", "-o", "out", "--engine=NUMPY,DEFAULT"
#: A plugin that kills its process when the third result is written, but not yet in place.
KILLED_WHILE_SAVING = """
import os, signal
saved = []
def fsync(handle):
    saved.append(handle)
    if len(saved) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
os.fsync = fsync
"""


def save_model(factor=2, first="Identity", **options):
    """y = factor * first(x)."""
    nodes = [node(first, "x", "a"), node("Mul", "a w", "y")]
    proto = model(nodes, {"x": [1]}, "y", {"w": np.float32([factor])})
    onnx.save(proto, "model.onnx", **options)


def save_input(name, number):
    path = Path("in", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if path.suffix == ".npz":
            np.savez(file, x=np.float32([number]))
        elif path.suffix == ".pb":
            onnx.save_tensor(onnx.numpy_helper.from_array(np.float32([number])), file, "protobuf")
        else:
            np.save(file, np.float32([number]))


def save_inputs(count):
    """Return the results that doubling them gives."""
    for number in range(count):
        save_input(f"{number:02}.npy", number)
    return {f"{number:02}.npz": 2 * number for number in range(count)}


def results(out="out"):
    """Return the number in every file of the folder, which must hold nothing but results."""
    found = {}
    for path in filter(Path.is_file, Path(out).rglob("*")):
        with np.load(path) as saved:
            found[path.relative_to(out).as_posix()] = saved["y"].item()
    return found
