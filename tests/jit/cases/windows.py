"""Pools and convolutions."""

import functools
import math
import random

import numpy as np

from jit.cases.drawing import case, i64
from jit.cases.matmuls import codes, quantized_inputs


def _window(d, dilates=True):
    """Return the kernel's shape, the attributes, and spatial sizes that the kernel fits in."""
    rank = d.kind.choice([1, 1, 2, 2, 2, 3])
    each = functools.partial(d.kind.choices, k=rank)
    kernel = each([1, 2, 3, 3, 4, 5, 7][: 10 - 2 * rank])
    attributes = {"strides": each([1, 1, 1, 2, 3]), "dilations": each([1, 1, 1, 2, 3])}
    if not dilates:
        attributes["dilations"] = [1] * rank
    if d.flip(0.3):
        # The commonest window in real models, and one that may get a method of its own.
        kernel, attributes = [3] * rank, {"strides": [1] * rank, "dilations": [1] * rank}
    pads = [d.kind.randrange(size) for size in kernel * 2]
    mode = d.kind.choice(["NOTSET"] * 4 + ["VALID", "SAME_UPPER", "SAME_LOWER"])
    attributes |= {"pads": pads} if mode == "NOTSET" else {"auto_pad": mode}
    spans = [(k - 1) * step + 1 for k, step in zip(kernel, attributes["dilations"], strict=True)]
    slack = {"NOTSET": pads[:rank], "VALID": [0] * rank}.get(mode, spans)
    extras = [0, 0, 1, 2, 3, 6, 13, 30, 300][: 11 - 2 * rank + (rank == 2)]
    sizes = [max(1, a - b) + d.size(among=extras) for a, b in zip(spans, slack, strict=True)]
    return kernel, attributes, sizes


def _batch(d):
    return d.size(among=[0, 1, 1, 1, 1, 2, 2, 3])


@case("MaxPool AveragePool")
def _pool(d):
    kernel, attributes, sizes = _window(d)
    if len(kernel) == 2 and d.flip(0.2):
        kernel, sizes = [9, 13], [size + 40 for size in sizes]
    attributes |= {"kernel_shape": kernel, "ceil_mode": +d.flip()}
    if d.op == "AveragePool":
        attributes["count_include_pad"] = +d.flip()
    return [d.floats([_batch(d), d.size(), *sizes])], attributes


@case("Conv")
def _conv(d):
    kernel, attributes, sizes = _window(d)
    groups, steady = d.kind.choice([1, 1, 1, 2, 3, 17]), random.Random(d.kind.random())
    among = [1] if groups > 1 and d.flip() else [1, 2, 3, 8, 19, 64, 130][: 7 if groups < 2 else 4]
    inputs, outputs = map((steady if d.flip(0.7) else d.run).choice, [among] * 2)
    x = d.floats([_batch(d), inputs * groups, *sizes])
    w = d.weights([outputs * groups, inputs, *kernel], (inputs * math.prod(kernel)) ** -0.5)
    return [x, w, d.weights(w.shape[:1]) if d.flip() else None], {"group": groups, **attributes}


@case("ConvInteger QLinearConv")
def _integer_conv(d):
    (x, w, bias), attributes = _conv(d)
    left, right = d.kind.choices([np.int8, np.uint8], k=2)
    x, w, outputs = codes(d, x.shape, left), codes(d, w.shape, right), len(w)
    zeros = [
        codes(d, d.kind.choice([[], [1], [size]]), dtype) if d.flip(0.8) else None
        for size, dtype in ((1, left), (outputs, right))
    ]
    if d.flip():  # Weights of 7 bits are multiplied in another way.
        w, zeros[1] = (each if each is None else np.asarray(each // 4) for each in (w, zeros[1]))
    if d.op == "ConvInteger":
        return [x, w, *zeros], attributes
    most = d.kind.choice([1 << 14, 1 << 14, 1 << 30])
    bias = bias if bias is None else d.integers([outputs], -most, most, np.int32)
    return [*quantized_inputs(d, x, w, zeros, outputs, w[0].size), bias], attributes


@case("ConvTranspose")
def _conv_transpose(d):
    kernel, attributes, sizes = _window(d, dilates=False)
    strides, inputs, outputs = attributes["strides"], d.size(1), d.size(1)
    sizes = [max(size, k) for size, k in zip(sizes, kernel, strict=True)]
    if d.flip():
        attributes["output_padding"] = [d.kind.randrange(stride) for stride in strides]
    if d.flip(0.3):
        sizes = [d.kind.randint(2, 6) for _ in kernel]
        fulls = [(n - 1) * s + k for n, s, k in zip(sizes, strides, kernel, strict=True)]
        attributes["output_shape"] = [full + d.kind.randint(-1, 1) for full in fulls]
        attributes.pop("pads", None)
    groups = d.kind.choice([1, 1, 1, 2, 19])
    if groups > 2:
        inputs, outputs = (1, 1) if d.flip() else (2, 3)
    x = d.floats([_batch(d), groups * inputs, *sizes])
    w = d.weights([groups * inputs, outputs, *kernel], 0.2)
    bias = d.weights([groups * outputs]) if d.flip() else None
    return [x, w, bias], {"group": groups, **attributes}


@case("Resize")
def _resize(d):
    shape = [min(max(size, 1), 3000) for size in d.shape(1)]
    axes = d.axes(len(shape), 1)[:3]
    attributes = {
        "axes": axes,
        "mode": d.kind.choice(["nearest", "nearest", "linear", "linear", "cubic"]),
        "nearest_mode": d.kind.choice(["ceil", "floor", "round_prefer_ceil", "round_prefer_floor"]),
        "coordinate_transformation_mode": d.kind.choice(
            [
                "align_corners",
                "asymmetric",
                "half_pixel",
                "half_pixel_symmetric",
                "pytorch_half_pixel",
            ]
        ),
        "cubic_coeff_a": d.kind.choice([-0.75, -0.5]),
        "exclude_outside": +d.flip(0.3),
    }
    x = d.movable(shape) if attributes["mode"] == "nearest" else d.floats(shape)
    if d.flip():
        return [x, None, None, i64([d.size() for _ in axes])], attributes
    scales = [d.source().choice([0.3, 0.5, 0.7, 1, 1.5, 2, 2, 3, 4 / 3]) for _ in axes]
    return [x, None, np.float32(scales)], attributes
