"""Convolution through cuDNN's graph API: describe it, ask for engines, and plan with the best."""

from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import c_void_p
from typing import Any

import attrs

from opdock_cuda._cudnn import backend, enums
from opdock_cuda._cudnn.backend import Settings, integers, link
from opdock_gpu.dnn import Api, Convolution, Plan

_IDS = _X, _W, _Y = 1, 2, 3
#: The heuristics rank by speed alone, and their first choice may want gigabytes.
_MAX_WORKSPACE = 1 << 30
_NEVER = frozenset(
    {
        enums.NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        enums.NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
        enums.NUMERICAL_NOTE_NONDETERMINISTIC,
    }
)


@attrs.frozen
class Card:
    """The settings that tell each kind of descriptor which card to plan for."""

    graph: Settings
    heuristics: Settings
    plan: Settings


def convolution(api: Api, handle: Any, problem: Convolution, owner: ExitStack) -> Plan:
    setting = enums.TYPE_HANDLE, [handle]
    card = Card(
        graph={enums.ATTR_OPERATIONGRAPH_HANDLE: setting},
        heuristics={},
        plan={enums.ATTR_EXECUTION_PLAN_HANDLE: setting},
    )
    plan, nbytes = execution_plan(api, card, problem, owner)

    def run(x: int, w: int, y: int, workspace: int | None) -> None:
        with ExitStack() as call:
            api.call("BackendExecute", handle, plan, variant_pack(api, call, (x, w, y), workspace))

    return Plan(run, nbytes)


def variant_pack(
    api: Api, owner: ExitStack, addresses: tuple[int, int, int], workspace: int | None
) -> c_void_p:
    settings: Settings = {
        enums.ATTR_VARIANT_PACK_UNIQUE_IDS: integers(*_IDS),
        enums.ATTR_VARIANT_PACK_DATA_POINTERS: (enums.TYPE_VOID_PTR, addresses),
        enums.ATTR_VARIANT_PACK_WORKSPACE: (enums.TYPE_VOID_PTR, [workspace]),
    }
    return backend.build(api, owner, enums.BACKEND_VARIANT_PACK_DESCRIPTOR, settings)


def execution_plan(
    api: Api, card: Card, problem: Convolution, owner: ExitStack
) -> tuple[c_void_p, int]:
    """Return the plan of the best engine that is exact enough, and the size of its workspace."""
    # Tensor cores compute float32 as TF32.
    is_strict = problem.dtype == "float32" and not problem.tf32
    banned = _NEVER | {enums.NUMERICAL_NOTE_TENSOR_CORE} if is_strict else _NEVER
    for config in _engine_configs(api, card, _graph(api, card, problem, owner), owner):
        if not banned.isdisjoint(numerical_notes(api, config)):
            continue
        with ExitStack() as attempt:
            settings = {**card.plan, enums.ATTR_EXECUTION_PLAN_ENGINE_CONFIG: link(config)}
            kind, size = enums.BACKEND_EXECUTION_PLAN_DESCRIPTOR, enums.TYPE_INT64
            if (plan := backend.try_build(api, attempt, kind, settings)) is None:
                continue
            (nbytes,) = backend.read(api, plan, enums.ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, size, 1)
            if nbytes <= _MAX_WORKSPACE:
                owner.enter_context(attempt.pop_all())
                return plan, nbytes
    raise NotImplementedError(
        "cuDNN has no engine for this convolution on this card. "
        'Choose another with registry.prefer_engine("cuda", "CUPY", op="Conv").'
    )


def numerical_notes(api: Api, config: c_void_p) -> list[int]:
    with ExitStack() as owner:
        (engine,) = backend.read_links(
            api, owner, config, enums.ATTR_ENGINECFG_ENGINE, enums.BACKEND_ENGINE_DESCRIPTOR, 1
        )
        notes = engine, enums.ATTR_ENGINE_NUMERICAL_NOTE, enums.TYPE_NUMERICAL_NOTE
        return backend.read(api, *notes, backend.count(api, *notes))


def _engine_configs(api: Api, card: Card, graph: c_void_p, owner: ExitStack) -> Iterator[c_void_p]:
    for mode in (enums.HEUR_MODE_A, enums.HEUR_MODE_FALLBACK):
        settings = {
            **card.heuristics,
            enums.ATTR_ENGINEHEUR_OPERATION_GRAPH: link(graph),
            enums.ATTR_ENGINEHEUR_MODE: (enums.TYPE_HEUR_MODE, [mode]),
        }
        heuristics = backend.try_build(api, owner, enums.BACKEND_ENGINEHEUR_DESCRIPTOR, settings)
        if heuristics is not None:
            results = heuristics, enums.ATTR_ENGINEHEUR_RESULTS
            most = backend.count(api, *results, enums.TYPE_BACKEND_DESCRIPTOR)
            yield from backend.read_links(
                api, owner, *results, enums.BACKEND_ENGINECFG_DESCRIPTOR, most
            )


def _graph(api: Api, card: Card, problem: Convolution, owner: ExitStack) -> c_void_p:
    def tensor(unique_id: int, shape: tuple[int, ...]) -> c_void_p:
        settings = {
            enums.ATTR_TENSOR_DATA_TYPE: (enums.TYPE_DATA_TYPE, [enums.DATA_TYPES[problem.dtype]]),
            enums.ATTR_TENSOR_DIMENSIONS: integers(*shape),
            enums.ATTR_TENSOR_STRIDES: integers(*api.strides(shape)),
            enums.ATTR_TENSOR_UNIQUE_ID: integers(unique_id),
            enums.ATTR_TENSOR_BYTE_ALIGNMENT: integers(problem.alignment),
        }
        return backend.build(api, owner, enums.BACKEND_TENSOR_DESCRIPTOR, settings)

    scalar = enums.TYPE_DOUBLE if problem.dtype == "float64" else enums.TYPE_FLOAT
    # There is no setting for groups: cuDNN divides the channels of x by those of w.
    settings: Settings = {
        enums.ATTR_OPERATION_CONVOLUTION_FORWARD_X: link(tensor(_X, problem.x)),
        enums.ATTR_OPERATION_CONVOLUTION_FORWARD_W: link(tensor(_W, problem.w)),
        enums.ATTR_OPERATION_CONVOLUTION_FORWARD_Y: link(tensor(_Y, problem.y)),
        enums.ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC: link(_window(api, problem, owner)),
        enums.ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA: (scalar, [1.0]),
        enums.ATTR_OPERATION_CONVOLUTION_FORWARD_BETA: (scalar, [0.0]),
    }
    kind = enums.BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR
    operation = backend.build(api, owner, kind, settings)
    settings = {**card.graph, enums.ATTR_OPERATIONGRAPH_OPS: link(operation)}
    return backend.build(api, owner, enums.BACKEND_OPERATIONGRAPH_DESCRIPTOR, settings)


def _window(api: Api, problem: Convolution, owner: ExitStack) -> c_void_p:
    sums = enums.DATA_DOUBLE if problem.dtype == "float64" else enums.DATA_FLOAT
    settings = {
        enums.ATTR_CONVOLUTION_COMP_TYPE: (enums.TYPE_DATA_TYPE, [sums]),
        enums.ATTR_CONVOLUTION_CONV_MODE: (enums.TYPE_CONVOLUTION_MODE, [enums.CROSS_CORRELATION]),
        enums.ATTR_CONVOLUTION_SPATIAL_DIMS: integers(len(problem.strides)),
        enums.ATTR_CONVOLUTION_PRE_PADDINGS: integers(*problem.before),
        enums.ATTR_CONVOLUTION_POST_PADDINGS: integers(*problem.after),
        enums.ATTR_CONVOLUTION_DILATIONS: integers(*problem.dilations),
        enums.ATTR_CONVOLUTION_FILTER_STRIDES: integers(*problem.strides),
    }
    return backend.build(api, owner, enums.BACKEND_CONVOLUTION_DESCRIPTOR, settings)
