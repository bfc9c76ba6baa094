"""Convolutions and pools on images whose channels come last."""

import functools

from opdock_core import Functional
from opdock_graph._bodies.microsoft._table import Family, Value, channels_first, in_layout
from opdock_graph._bodies.microsoft.fused import fused_conv

OPERATORS = Family()


@OPERATORS.add("com.microsoft.NhwcConv")
def nhwc_conv(
    X: Value,
    W: Value,
    B: Value = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """Conv, with the channels last in the filters too."""
    return nhwc_fused_conv(
        *(X, channels_first(W), B),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


@OPERATORS.add("com.microsoft.NhwcFusedConv")
def nhwc_fused_conv(
    X: Value,
    W: Value,
    B: Value = None,
    Z: Value = None,
    *,
    activation: str | None = None,
    activation_params: list[float] | None = None,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """FusedConv, with the channels last in all but the filters."""

    def convolve(x: Value) -> Value:
        return fused_conv(
            *(x, W, B, None if Z is None else channels_first(Z)),
            activation=activation,
            activation_params=activation_params,
            auto_pad=auto_pad,
            dilations=dilations,
            group=group,
            kernel_shape=kernel_shape,
            pads=pads,
            strides=strides,
        )

    return in_layout(convolve, X, channels_last=True)


@OPERATORS.add("com.microsoft.QLinearConv", "y")
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    B: Value = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """ONNX's QLinearConv, on images that may have their channels last."""

    def convolve(image: Value) -> Value:
        return Functional.QLinearConv(
            *(image, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, B),
            auto_pad=auto_pad,
            dilations=dilations,
            group=group,
            kernel_shape=kernel_shape,
            pads=pads,
            strides=strides,
        )

    return in_layout(convolve, x, channels_last)


@OPERATORS.add("com.microsoft.NhwcMaxPool", "y")
def nhwc_max_pool(
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """MaxPool, with the channels last."""
    pool = functools.partial(
        Functional.MaxPool,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return in_layout(pool, x, channels_last=True)
