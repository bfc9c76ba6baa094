"""Convolution in MIOpen's immediate mode, which chooses a kernel without timing them all."""

import ctypes
import importlib
from contextlib import ExitStack
from ctypes import byref, c_float, c_int, c_size_t, c_uint64
from typing import Any

from opdock_gpu.dnn import Api, Convolution, Plan
from opdock_rocm._miopen.layers import tensor

#: miopenConvolution, which does not flip the kernel.
CROSS_CORRELATION = 0
_MATH_TYPE, _MATH_DEFAULT, _MATH_PEDANTIC = 3, 0, 1
_BAD_PARAMETER = 3


class _Solution(ctypes.Structure):
    _fields_ = (
        ("time", c_float),
        ("workspace_size", c_size_t),
        ("solution_id", c_uint64),
        ("algorithm", c_int),
    )


def convolution(api: Api, handle: Any, problem: Convolution, owner: ExitStack) -> Plan:
    shapes = problem.w, problem.x, problem.y
    filters, source, target = (tensor(api, owner, problem.dtype, shape) for shape in shapes)
    window = _window(api, problem, owner)
    question = handle, filters, source, window, target
    solution = _best_solution(api, question)
    nbytes, chosen = solution.workspace_size, solution.solution_id
    api.call("ConvolutionForwardCompileSolution", *question, chosen)

    def run(x: int, w: int, y: int, workspace: int | None) -> None:
        operands = filters, w, source, x, window, target, y
        api.call("ConvolutionForwardImmediate", handle, *operands, workspace, nbytes, chosen)

    return Plan(run, nbytes)


def _window(api: Api, problem: Convolution, owner: ExitStack) -> Any:
    window, rank = api.create("ConvolutionDescriptor", owner), len(problem.strides)
    geometry = [api.array(c_int, v) for v in (problem.before, problem.strides, problem.dilations)]
    api.call("InitConvolutionNdDescriptor", window, rank, *geometry, CROSS_CORRELATION)
    api.call("SetConvolutionGroupCount", window, problem.group)
    if problem.dtype == "float32" and _version(api) >= (3, 5, 1):
        math = _MATH_DEFAULT if problem.tf32 else _MATH_PEDANTIC
        status = api.unchecked("SetConvolutionAttribute", window, _MATH_TYPE, math)
        # Several releases share that version. Those that do not know the attribute have no TF32.
        if status != _BAD_PARAMETER:
            api.check("SetConvolutionAttribute", status)
    return window


def _version(api: Api) -> tuple[int, ...]:
    parts = [c_size_t() for _ in range(3)]
    api.call("GetVersion", *map(byref, parts))
    return tuple(part.value for part in parts)


def _best_solution(api: Api, question: tuple[Any, ...]) -> _Solution:
    count = c_size_t()
    api.call("ConvolutionForwardGetSolutionCount", *question, byref(count))
    slots = (_Solution * count.value)()
    if slots:
        api.call("ConvolutionForwardGetSolution", *question, len(slots), byref(count), slots)
    ranked: list[_Solution] = slots[: count.value]
    if not ranked:
        raise NotImplementedError(
            "MIOpen has no solution for this convolution on this card. "
            'Choose another engine with registry.prefer_engine("hip", "CUPY", op="Conv").'
        )
    # They are ranked by speed alone, and the first may want more memory than the model can spare.
    limit = importlib.import_module("cupy").cuda.runtime.memGetInfo()[0] // 2
    return min(ranked, key=lambda solution: max(solution.workspace_size, limit))
