"""Convolution through cuDNN's graph API: describe it, ask for engines, and plan with the best."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from ctypes import c_void_p
from typing import Any

from opdock_cuda._cudnn import backend, enums
from opdock_cuda._cudnn.backend import Settings, integers, link
from opdock_cuda._cudnn.operation_graph import FUSED_IDS, PLAIN_IDS, operations
from opdock_gpu.dnn import Api, Convolution, FusedConvolution, Plan
from opdock_kernel.classes import frozen

#: For each plan. Several layers of a network may share one.
_MAX_PACKS = 64
#: The heuristics rank by speed alone, and their first choice may want gigabytes.
_MAX_WORKSPACE = 1 << 30
_NEVER = frozenset(
    {
        enums.NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        enums.NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
        enums.NUMERICAL_NOTE_NONDETERMINISTIC,
    }
)


@frozen
class Card:
    """The settings that tell each kind of descriptor which card to plan for."""

    graph: Settings
    heuristics: Settings
    plan: Settings


def convolution(
    api: Api, handle: Any, problem: Convolution | FusedConvolution, owner: ExitStack
) -> Plan:
    setting = enums.TYPE_HANDLE, [handle]
    card = Card(
        graph={enums.ATTR_OPERATIONGRAPH_HANDLE: setting},
        heuristics={},
        plan={enums.ATTR_EXECUTION_PLAN_HANDLE: setting},
    )
    plan, nbytes = execution_plan(api, card, problem, owner)

    packs: dict[tuple[int | None, ...], c_void_p] = {}
    owner_of_packs = owner.enter_context(ExitStack())

    def run(*addresses: int | None) -> None:
        if (pack := packs.get(addresses)) is None:
            if len(packs) >= _MAX_PACKS:
                packs.clear()
                owner_of_packs.close()
            pack = variant_pack(api, owner_of_packs, addresses[:-1], addresses[-1])
            packs[addresses] = pack
        api.call("BackendExecute", handle, plan, pack)

    return Plan(run, nbytes)


def variant_pack(
    api: Api, owner: ExitStack, addresses: Sequence[int | None], workspace: int | None
) -> c_void_p:
    ids = PLAIN_IDS if len(addresses) == len(PLAIN_IDS) else FUSED_IDS
    present = {i: address for i, address in zip(ids, addresses, strict=True) if address}
    settings: Settings = {
        enums.ATTR_VARIANT_PACK_UNIQUE_IDS: integers(*present),
        enums.ATTR_VARIANT_PACK_DATA_POINTERS: (enums.TYPE_VOID_PTR, [*present.values()]),
        enums.ATTR_VARIANT_PACK_WORKSPACE: (enums.TYPE_VOID_PTR, [workspace]),
    }
    return backend.build(api, owner, enums.BACKEND_VARIANT_PACK_DESCRIPTOR, settings)


def execution_plan(
    api: Api, card: Card, problem: Convolution | FusedConvolution, owner: ExitStack
) -> tuple[c_void_p, int]:
    """Return the plan of the best engine that is exact enough, and the size of its workspace."""
    if isinstance(problem, Convolution):
        problem = FusedConvolution(problem, bias=False, residual=False, relu=False)
    # Tensor cores compute float32 as TF32.
    is_strict = problem.convolution.dtype == "float32" and not problem.convolution.tf32
    banned = _NEVER | {enums.NUMERICAL_NOTE_TENSOR_CORE} if is_strict else _NEVER
    settings = {**card.graph, enums.ATTR_OPERATIONGRAPH_OPS: link(*operations(api, problem, owner))}
    graph = backend.try_build(api, owner, enums.BACKEND_OPERATIONGRAPH_DESCRIPTOR, settings)
    failure = ""
    for config in _engine_configs(api, card, graph, owner) if graph else ():
        if not banned.isdisjoint(numerical_notes(api, config)):
            continue
        with ExitStack() as attempt:
            settings = {**card.plan, enums.ATTR_EXECUTION_PLAN_ENGINE_CONFIG: link(config)}
            kind, size = enums.BACKEND_EXECUTION_PLAN_DESCRIPTOR, enums.TYPE_INT64
            try:
                plan = backend.build(api, attempt, kind, settings)
            except RuntimeError as error:
                # An engine that is compiled at run time can fail where the next does not.
                failure = f" (the last that was tried: {error})"
                continue
            (nbytes,) = backend.read(api, plan, enums.ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, size, 1)
            if nbytes <= _MAX_WORKSPACE:
                owner.enter_context(attempt.pop_all())
                return plan, nbytes
    raise NotImplementedError(
        f"cuDNN has no engine for this convolution on this card{failure}. "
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
