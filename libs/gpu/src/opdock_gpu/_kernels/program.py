"""A region's loops as a list of launches, made once for each set of sizes and alignments."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from opdock_array import bad_index_flag
from opdock_core import HIP, ArgumentError
from opdock_gpu._cupy import cupy
from opdock_gpu._kernels.arguments import arguments
from opdock_gpu._kernels.attention import attention
from opdock_gpu._kernels.blas import matmul
from opdock_gpu._kernels.bound_call import BoundCall, call_of
from opdock_gpu._kernels.bound_loop import Nest, in_order_of_output, nest_of
from opdock_gpu._kernels.codegen.kernel import kernel_source
from opdock_gpu._kernels.codegen.terms import TERMS
from opdock_gpu._kernels.launch_config import WIDEST_LOAD, Variant, blocks_for, choose
from opdock_gpu._kernels.module_cache import Kernel, ModuleCache, module_cache_of
from opdock_gpu._kernels.split_reduction import Scratch, in_stages
from opdock_gpu._kernels.toolchain import LaunchSettings, Toolchain
from opdock_gpu._replay.recording import submit
from opdock_graph import CompileOptions, Graph
from opdock_graph.compiling import Dim
from opdock_graph.fuser import DTYPES, Address, Capabilities, FusedRegion, LibraryCall, Loop
from opdock_kernel.classes import frozen

# The first base addresses of a launch. Constants never move, so they count from the null address.
_NULL, _SCRATCH, _FAULT, _FIRST_ARRAY = range(4)
_OPTIONS = {"threads": (64, 128, 256, 512, 1024), "items": (1, 2, 4, 8, 16, 32)}
_MAX_ALIGNMENTS = 16


def capabilities_of(device_type: str) -> Capabilities:
    # CuPy cannot name bfloat16 to hipBLAS, so there it is widened, and a weight only once.
    narrow = ["float16", *["bfloat16"] * (device_type != HIP)]
    return Capabilities(
        terms=TERMS,
        dtypes=DTYPES,
        steps=frozenset([LibraryCall]),
        library_dtypes=frozenset(["float32", "float64", *narrow]),
    )


def compile_region(toolchain: Toolchain, region: Graph, options: CompileOptions) -> FusedRegion:
    gpu = module_cache_of(toolchain, options.device.device_id)
    settings = _overridden(toolchain.settings(gpu.architecture), options)

    def generate(
        steps: Sequence[Loop | LibraryCall],
    ) -> tuple[Sequence[Dim], Callable[[Sequence[int]], Any]]:
        sizes = list(dict.fromkeys(size for step in steps for size in step.all_sizes()))

        def bind(values: Sequence[int]) -> _Program:
            value = dict(zip(sizes, values, strict=True)).__getitem__
            return _Program(steps, value, gpu, settings, options)

        return sizes, bind

    return FusedRegion(region, options, generate, capabilities_of(options.device.device_type))


def _overridden(settings: LaunchSettings, options: Mapping[str, Any]) -> LaunchSettings:
    if any(type(n) is not int or n not in _OPTIONS.get(key, ()) for key, n in options.items()):
        known = " and ".join(f"{key}, one of {values}" for key, values in _OPTIONS.items())
        raise ArgumentError(f"On a GPU the options of JIT are {known}. It got {dict(options)}.")
    if threads := options.get("threads"):
        settings = attrs.evolve(
            settings, threads=threads, strided_threads=threads, row_threads=threads
        )
    if "items" in options:
        items = dict.fromkeys(settings.items, options["items"])
        settings = attrs.evolve(settings, items=items, strided_items=items)
    return settings


@frozen
class _Launch:
    #: From the pointers to the call that queues it.
    bind: Callable[..., Callable[[], Any]]
    #: For each pointer, a base and an offset.
    pointers: list[tuple[int, int]]


class _Program:
    """The launches of a region, for one set of sizes."""

    def __init__(
        self,
        steps: Sequence[Loop | LibraryCall],
        value: Callable[[Dim], int],
        gpu: ModuleCache,
        settings: LaunchSettings,
        options: CompileOptions,
    ) -> None:
        self._gpu = gpu
        self._choose = functools.partial(choose, settings=settings, warp=gpu.warp)
        self._empty = options.empty
        #: Each array that is read or written, by its position, with the number of its base.
        self._bases: dict[int, int] = {}
        self._scratch = Scratch(_SCRATCH)
        #: A recording may outlive the region that these come from.
        self._constants: list[Any] = []
        self._steps = [part for step in steps for part in self._bound(step, value)]
        self._nests = [step for step in self._steps if isinstance(step, Nest)]
        self._gathers = any(nest.gathers for nest in self._nests)
        if any(
            x.lookup and not x.lookup[0]
            for nest in self._nests
            if all(nest.sizes)
            for x in nest.operands
        ):
            raise IndexError("an axis of size 0 cannot be indexed: pass no indices, or more data")
        self._launches: dict[tuple[int, ...], list[_Launch]] = {}

    def _bound(
        self, step: Loop | LibraryCall, value: Callable[[Dim], int]
    ) -> Sequence[Nest | BoundCall]:
        if isinstance(step, LibraryCall):
            call: Any = call_of(step, value, self._locate)
            return [call] * all(call.operands[0].shape)
        whole = nest_of(step, value, self._locate)
        stages = [] if whole.is_empty else in_stages(whole, self._scratch)
        return [nest if nest.reduces else in_order_of_output(nest) for nest in stages]

    def _locate(self, address: Address) -> tuple[int, int]:
        if address.position is None:
            self._constants.append(address.constant)
            return _NULL, 0 if address.constant is None else address.constant.data.ptr
        return self._bases.setdefault(address.position, _FIRST_ARRAY + len(self._bases)), 0

    def __call__(self, arrays: list[Any]) -> None:
        scratch = self._empty([self._scratch.nbytes], "uint8") if self._scratch.nbytes else None
        fault = bad_index_flag(cupy, "Gather", arrays[-1].device) if self._gathers else None
        submit(self._calls, [None, scratch, fault, *(arrays[position] for position in self._bases)])

    def _calls(self, bases: Sequence[int]) -> list[Callable[[], Any]]:
        alignments = tuple([base % WIDEST_LOAD for base in bases])
        if (launches := self._launches.get(alignments)) is None:
            if len(self._launches) >= _MAX_ALIGNMENTS:
                self._launches.clear()
            launches = self._launches[alignments] = self._plan(alignments)
        return [x.bind(*[bases[base] + offset for base, offset in x.pointers]) for x in launches]

    def _plan(self, alignments: Sequence[int]) -> list[_Launch]:
        variants = [self._choose(nest, alignments) for nest in self._nests]
        kernels = _kernels_for(self._gpu, dict(zip(variants, self._nests, strict=True)))
        chosen = ((variant, kernels[variant]) for variant in variants)
        return [
            _of_nest(step, *next(chosen)) if isinstance(step, Nest) else _of_call(self._gpu, step)
            for step in self._steps
        ]


def _of_nest(nest: Nest, variant: Variant, kernel: Kernel) -> _Launch:
    grid, block = (blocks_for(nest, variant),), (variant.threads,)
    scalars = tuple(arguments(nest, variant).values())
    return _Launch(
        lambda *pointers: kernel.call(grid, block, (*pointers, *scalars)),
        [(x.base, x.offset) for x in nest.operands] + [(_FAULT, 0)] * nest.gathers,
    )


def _of_call(gpu: ModuleCache, call: BoundCall) -> _Launch:
    bind = matmul(call) if call.kind == "matmul" else attention(gpu, call)
    return _Launch(bind, [(x.base, x.offset) for x in call.operands if x])


def _kernels_for(gpu: ModuleCache, wanted: Mapping[Variant, Nest]) -> dict[Variant, Kernel]:
    """Compile the missing ones together, since most of hiprtc's time goes on starting."""
    kernels = {variant: kernel for variant in wanted if (kernel := gpu.find(variant))}
    missing = [variant for variant in wanted if variant not in kernels]
    if not missing:
        return kernels
    kinds = ["rows" if variant.formula.reduces else "elementwise" for variant in missing]
    names = {variant: f"{kinds[i]}{i}" for i, variant in enumerate(missing)}
    source = "".join(kernel_source(names[v], v, arguments(wanted[v], v)) for v in missing)
    # Softmax computes its input twice. Were one time contracted, x - max(x) could exceed 0.
    loaded = gpu.load(source, names, [gpu.toolchain.no_contraction])
    return kernels | dict(zip(missing, loaded, strict=True))
