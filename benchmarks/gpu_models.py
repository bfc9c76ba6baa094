"""Models with the shapes of MiniLM and ResNet-50 and random weights, for opdock and for torch."""

import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from opdock import Functional as F

HEADS = 6
WIDTH = 384


@attrs.frozen
class Model:
    name: str
    #: Nested lists of arrays.
    weights: list[Any]
    #: Both take the weights and the input. The second takes the module `torch` before them.
    in_opdock: Callable[..., Any]
    in_torch: Callable[..., Any]


def normal(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _as(dtype: str, weights: Any) -> Any:
    if isinstance(weights, np.ndarray):
        return weights.astype(dtype)
    return [_as(dtype, each) for each in weights]


def minilm(dtype: str, is_tiny: bool) -> Model:
    layers = [_encoder_layer(seed) for seed in range(1 if is_tiny else 6)]
    return Model("MiniLM", _as(dtype, layers), _our_encoder, _torch_encoder)


def _encoder_layer(seed: int) -> list[Any]:
    """Weights and biases of six matmuls, and then of two norms."""
    shapes = [*[(WIDTH, WIDTH)] * 4, (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    matmuls = [
        (normal(rows, columns, seed=8 * seed + i) / math.sqrt(rows), normal(columns, seed=i) / 9)
        for i, (rows, columns) in enumerate(shapes)
    ]
    return [*matmuls, *[(1 + normal(WIDTH, seed=i) / 9, normal(WIDTH) / 9) for i in (1, 2)]]


def _our_encoder(layers: list[Any], x: Any) -> Any:
    def dense(x: Any, weights: Any) -> Any:
        return F.Add(F.MatMul(x, weights[0]), weights[1])

    def heads(x: Any, perm: list[int]) -> Any:
        return F.Transpose(F.Reshape(x, [0, 0, HEADS, WIDTH // HEADS]), perm=perm)

    for query, key, value, out, up, down, first, second in layers:
        scores = F.MatMul(heads(dense(x, query), [0, 2, 1, 3]), heads(dense(x, key), [0, 2, 3, 1]))
        weights = F.Softmax(F.Mul(scores, math.sqrt(HEADS / WIDTH)))
        mixed = F.MatMul(weights, heads(dense(x, value), [0, 2, 1, 3]))
        mixed = F.Reshape(F.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
        x = F.LayerNormalization(F.Add(x, dense(mixed, out)), *first)
        x = F.LayerNormalization(F.Add(x, dense(F.Gelu(dense(x, up)), down)), *second)
    return x


def _torch_encoder(torch: Any, layers: list[Any], x: Any) -> Any:
    nn = torch.nn.functional

    def dense(x: Any, weights: Any) -> Any:
        return nn.linear(x, weights[0].T, weights[1])

    with torch.inference_mode():
        for *projections, out, up, down, first, second in layers:
            heads = [dense(x, w).unflatten(-1, (HEADS, -1)).transpose(1, 2) for w in projections]
            mixed = nn.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
            x = nn.layer_norm(x + dense(mixed, out), [WIDTH], *first)
            x = nn.layer_norm(x + dense(nn.gelu(dense(x, up)), down), [WIDTH], *second)
    return x


def resnet50(dtype: str, is_tiny: bool) -> Model:
    """Each batch norm is folded into its convolution, as an exporter would leave it."""
    stem, depths = (4, (1, 2)) if is_tiny else (64, (3, 4, 6, 3))
    channels, stages = stem, []
    for stage, depth in enumerate(depths):
        width, blocks = stem << stage, []
        for block in range(depth):
            shapes = [(width, channels, 1), (width, width, 3), (4 * width, width, 1)]
            shortcut = [] if block else [(4 * width, channels, 1)]
            blocks.append([_filters(*shape, seed=block) for shape in (*shapes, *shortcut)])
            channels = 4 * width
        stages.append(blocks)
    head = normal(1000, channels) / math.sqrt(channels), normal(1000) / 9
    weights = _as(dtype, [_filters(stem, 3, 7, seed=0), stages, head])
    return Model("ResNet-50", weights, _our_resnet, _torch_resnet)


def _filters(maps: int, channels: int, size: int, seed: int) -> list[Any]:
    w = normal(maps, channels, size, size, seed=seed) / math.sqrt(channels * size * size)
    return [w, normal(maps, seed=seed) / 9]


def _bottlenecks(stages: list[Any], x: Any, conv: Any, relu: Any) -> Any:
    for stage, blocks in enumerate(stages):
        for narrow, middle, widen, *shortcut in blocks:
            stride = 2 if stage and shortcut else 1
            y = conv(relu(conv(relu(conv(x, narrow, 1)), middle, stride)), widen, 1)
            x = relu(y + (conv(x, shortcut[0], stride) if shortcut else x))
    return x


def _our_resnet(weights: list[Any], x: Any) -> Any:
    def conv(x: Any, filters: Any, stride: int) -> Any:
        return F.Conv(x, *filters, strides=[stride] * 2, pads=[filters[0].shape[2] // 2] * 4)

    stem, stages, head = weights
    x = F.MaxPool(F.Relu(conv(x, stem, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = F.GlobalAveragePool(_bottlenecks(stages, x, conv, F.Relu))
    return F.Gemm(F.Flatten(x), *head, transB=1)


def _torch_resnet(torch: Any, weights: list[Any], x: Any) -> Any:
    nn = torch.nn.functional

    def conv(x: Any, filters: Any, stride: int) -> Any:
        return nn.conv2d(x, *filters, stride, filters[0].shape[2] // 2)

    stem, stages, head = weights
    with torch.inference_mode():
        x = nn.max_pool2d(nn.relu_(conv(x, stem, 2)), 3, 2, 1)
        return nn.linear(_bottlenecks(stages, x, conv, nn.relu_).mean((2, 3)), *head)
