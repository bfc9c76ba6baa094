"""A second device, written with public names only, as a stranger would write one.

Its memory is opaque to NumPy, and its work waits in a queue until the host asks for a result.
Queued work holds handles rather than arrays, so memory that is freed too early is noticed.
"""

import functools
import itertools
import math
import threading
from collections import deque

import numpy as np

import opdock

ZETA = "zeta"
KERNELS = {"Add": np.add, "Mul": np.multiply, "Relu": lambda x: np.maximum(x, 0)}
COMPILED = {
    "Neg": np.negative,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sub": np.subtract,
    "Tanh": np.tanh,
}


class ZetaArray:
    __slots__ = ("buffer", "dtype", "index", "offset", "shape")

    def __init__(self, buffer, offset, shape, dtype):
        self.buffer, self.offset, self.shape, self.dtype = buffer, offset, shape, dtype
        self.index = buffer.handle[0]

    def __array__(self, *args, **kwargs):
        raise AssertionError("NumPy looked into zeta's memory.")


class Hardware:
    def __init__(self):
        self.blocks = {}
        self.queues = deque(), deque()
        self.uploads = self.downloads = 0
        #: Each region that the compiler was given, with its options.
        self.compiled = []
        self._lock = threading.Lock()

    def launch(self, function, target, *sources):
        assert all(x.index == target.index for x in sources), "An input is on the other device."
        places = [(x.buffer.handle, x.offset, x.shape, x.dtype) for x in (target, *sources)]

        def work():
            result, *operands = (self.read(*place) for place in places)
            result[...] = function(*operands)

        self.queues[target.index].append(work)

    def read(self, handle, offset, shape, dtype):
        return np.ndarray(shape, dtype, self.blocks[handle], offset)

    def drain(self, index):
        with self._lock:
            while self.queues[index]:
                self.queues[index].popleft()()


class Pool(opdock.Allocator):
    def __init__(self, hardware):
        self._hardware = hardware
        self._numbers = itertools.count()
        self.live = set()

    def allocate(self, nbytes, index):
        handle = index, next(self._numbers)
        self._hardware.blocks[handle] = np.full(nbytes, 0xFF, np.uint8)
        self.live.add(handle)
        return handle

    def free(self, handle, index):
        self.live.remove(handle)
        self._hardware.queues[index].append(functools.partial(self._hardware.blocks.pop, handle))


class Zeta(opdock.Device):
    name = ZETA

    def __init__(self, hardware):
        self._hardware = hardware

    def probe(self):
        return len(self._hardware.queues)

    def locate(self, x):
        return x.index if isinstance(x, ZetaArray) else None

    def view(self, buffer, offset, shape, dtype):
        return ZetaArray(buffer, offset, shape, dtype)

    def copy(self, source, target):
        assert (source.shape, source.dtype) == (target.shape, target.dtype)
        hardware = self._hardware
        if isinstance(target, np.ndarray):
            hardware.downloads += 1
            hardware.drain(source.index)
            place = source.buffer.handle, source.offset, source.shape, source.dtype
            target[...] = hardware.read(*place)
        elif isinstance(source, np.ndarray):
            hardware.uploads += 1
            hardware.launch(source.copy().copy, target)
        else:
            hardware.launch(np.copy, target, source)

    def synchronize(self, index):
        self._hardware.drain(index)


def install(registry):
    """Add the device, its allocator, five kernels and a compiler. Return the hardware."""
    hardware = Hardware()
    registry.add_device(Zeta(hardware))
    registry.set_allocator(ZETA, Pool(hardware))
    kernel = functools.partial(registry.kernel, device_type=ZETA, engine="ZETA")

    def elementwise(function, *inputs, ctx):
        y = ctx.output(0, np.broadcast_shapes(*(x.shape for x in inputs)), inputs[0].dtype)
        hardware.launch(function, y, *inputs)
        return y

    for op, function in KERNELS.items():
        kernel(op, dtypes=["float32"])(functools.partial(elementwise, function))

    def matrices_only(call):
        return None if all(x.ndim == 2 for x in call.inputs) else "takes only matrices"

    @kernel("MatMul", accepts=matrices_only)
    def matmul(a, b, *, ctx):
        y = ctx.output(0, (a.shape[0], b.shape[1]), a.dtype)
        hardware.launch(np.matmul, y, a, b)
        return y

    @kernel("Reshape")
    def reshape(x, shape):
        assert isinstance(shape, np.ndarray), "A shape must stay on the host."
        asked = [size or x.shape[axis] for axis, size in enumerate(shape.tolist())]
        rest = math.prod(x.shape) // abs(math.prod(asked))
        sizes = tuple(rest if size == -1 else size for size in asked)
        return ZetaArray(x.buffer, x.offset, sizes, x.dtype)

    compiler = functools.partial(_compile, hardware)
    opdock.add_compiler(registry, ZETA, compiler, engine="ZETAC", ops=list(COMPILED))
    return hardware


def _compile(hardware, region, options):
    hardware.compiled.append((region, options))

    def evaluate(functions, inputs, constants):
        values = {value.name: x for value, x in zip(region.inputs, inputs, strict=True)}
        values |= constants
        for node in region.nodes:
            values[node.outputs[0]] = functions[node.op](*(values[n] for n in node.inputs))
        return [values[value.name] for value in region.outputs]

    def compute(position, *inputs):
        return evaluate(COMPILED, inputs, region.constants)[position]

    def run(*inputs):
        shapes = evaluate(
            dict.fromkeys(COMPILED, np.broadcast_shapes),
            [x.shape for x in inputs],
            {name: array.shape for name, array in region.constants.items()},
        )
        results = [options.empty(shape, inputs[0].dtype) for shape in shapes]
        for position, result in enumerate(results):
            hardware.launch(functools.partial(compute, position), result, *inputs)
        return results

    return run
