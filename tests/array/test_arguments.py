"""An argument that cannot be used is named, and is never read as something else."""

import numpy as np
import pytest

from kernel_checks import f32, i64
from one_node import run
from opdock import OpdockError

PAIR, SIGNAL = i64([1, 1]), np.ones((1, 4, 1), np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "name"),
    [
        ("DFT", (SIGNAL, PAIR), "dft_length"),
        ("DFT", (SIGNAL, None, PAIR), "axis"),
        ("Dropout", (SIGNAL, f32([0.5, 0.5])), "ratio"),
        ("Dropout", (SIGNAL, None, PAIR > 0), "training_mode"),
        ("HannWindow", (PAIR,), "size"),
        ("MelWeightMatrix", (i64(2), i64(8), i64(8), f32([]), f32(4)), "lower_edge_hertz"),
        ("STFT", (SIGNAL, PAIR), "frame_step"),
        ("SequenceAt", ([SIGNAL], PAIR), "position"),
        ("Trilu", (SIGNAL, PAIR), "k"),
    ],
)
def test_an_input_that_must_be_a_scalar_is_named(op, inputs, name):
    with pytest.raises(OpdockError, match=f"{name} has shape .*: pass a scalar"):
        run(op, *inputs)


def test_a_depth_or_a_region_must_be_finite():
    with pytest.raises(OpdockError, match="depth is inf"):
        run("OneHot", PAIR, f32(np.inf), PAIR)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize"}
    with pytest.raises(OpdockError, match="must be finite"):
        run("Resize", f32([1, 2]), f32([0, np.nan]), f32([2]), **crop)
