"""The selective scan of a state-space model: a body, and one kernel for the CPU and both GPUs."""

import math

import numpy as np

import opdock
from opdock import CPU, CUDA, HIP, Functional, hookimpl

OPDOCK_API = 1
#: The size of the state that the kernel keeps for each channel. Other sizes run as the body.
STATES = 16


@opdock.jit
def scan(u, step, a, b, c, y):
    for n, d in opdock.parallel(u.shape[0], u.shape[2]):
        state = np.zeros(STATES, np.float32)
        for t in range(u.shape[1]):
            total = np.float32(0)
            for s in range(STATES):
                decay = math.exp(step[n, t, d] * a[d, s])
                state[s] = decay * state[s] + step[n, t, d] * u[n, t, d] * b[n, t, s]
                total += state[s] * c[n, t, s]
            y[n, t, d] = total


def shape_rule(u, step, a, b, c):
    if [x.ndim for x in (u, step, a, b, c)] != [3, 3, 2, 3, 3]:
        raise ValueError("a must have 2 axes, and the other inputs 3")
    batch, time, channels = u.shape
    per_state = (batch, time, a.shape[1])
    wanted = (*u.shape, channels, *per_state, *per_state)
    given = (*step.shape, a.shape[0], *b.shape, *c.shape)
    # A size that is not an int is known only when the model runs.
    if any(type(x) is type(y) is int and x != y for x, y in zip(given, wanted, strict=True)):
        raise ValueError("the sizes of the inputs do not fit each other")
    return u.dtype, u.shape


@hookimpl
def opdock_register_ops(registry):
    @registry.op("ssm.SelectiveScan", types=["float32", "float64"], infer=shape_rule)
    def selective_scan(u, step, a, b, c):
        """state = exp(step * a) * state + step * u * b, and y = sum(state * c), at each time.

        u, step and y are [batch, time, channels], a is [channels, states], and b and c are
        [batch, time, states]. The state starts at zero.
        """

        def one_time(state, u, step, b, c):
            u, step = u[..., None], step[..., None]
            state = Functional.Exp(step * a) * state + step * u * b[:, None]
            return state, Functional.ReduceSum(state * c[:, None], [2], keepdims=0)

        start = Functional.ConstantOfShape([u.shape[0], *a.shape], value=np.zeros(1, u.dtype))
        over_time = {"num_scan_inputs": 4, "scan_input_axes": [1] * 4, "scan_output_axes": [1]}
        return Functional.Scan(start, u, step, b, c, body=one_time, **over_time)[1]


def has_our_state(call):
    return None if call.inputs[2].shape[1:] == (STATES,) else f"takes a state of {STATES}"


@hookimpl
def opdock_register_kernels(registry):
    @registry.kernel(
        "ssm.SelectiveScan",
        [CPU, CUDA, HIP],
        engine="SSM",
        dtypes=["float32"],
        accepts=has_our_state,
        contiguous=False,
    )
    def selective_scan(u, step, a, b, c, *, ctx):
        y = ctx.output(0, u.shape, u.dtype)
        scan(u, step, a, b, c, y)
        return y


@hookimpl
def opdock_samples():
    def uniform(low, high, *shape):
        return random.uniform(low, high, shape).astype(np.float32)

    random = np.random.default_rng(0)
    for batch, time, channels in [(2, 5, 3), (1, 9, 21)]:
        u, step = uniform(-1, 1, batch, time, channels), uniform(0, 1, batch, time, channels)
        b, c = uniform(-1, 1, 2, batch, time, STATES)
        yield "ssm.SelectiveScan", [u, step, uniform(-1, 0, channels, STATES), b, c]
