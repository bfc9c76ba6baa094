"""Reductions, softmax and norms."""

from jit.cases.drawing import case, i64


@case("ReduceLogSumExp")
@case("ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare")
def _reduce(d):
    shape = d.shape()
    axes = i64(d.axes(len(shape))) if d.flip(0.85) else None
    return [d.floats(shape), axes], {"keepdims": +d.flip(), "noop_with_empty_axes": +d.flip(0.3)}


@case("GlobalAveragePool GlobalMaxPool")
def _global_pool(d):
    return [d.floats(d.shape(3))], {}


@case("LogSoftmax Softmax")
def _softmax(d):
    shape = d.shape(1)
    return [d.floats(shape, d.run.choice([1, 50]))], {"axis": d.axis(len(shape))}


@case("LayerNormalization RMSNormalization")
def _layer_norm(d):
    shape = d.shape(1)
    axis, count = d.axis(len(shape)), 1 + (d.flip() and d.op == "LayerNormalization")
    weights = [d.weights(d.narrowed(shape[axis:])) for _ in range(count)]
    return [d.floats(shape), *weights], {"axis": axis, "epsilon": 0.01}


@case("BatchNormalization InstanceNormalization")
def _channel_norm(d):
    batched = d.op == "BatchNormalization"
    shape = d.shape(2 if batched else 3)
    weights = [d.weights(shape[1:2]) for _ in range(4 if batched else 2)]
    return [d.floats(shape), *weights[:-1], abs(weights[-1])], {"epsilon": 0.01}
