"""A plan as JSON and arrays, and back to records.

Each JSON object has one key, which names a type in `_decoders`. So a file can ask for nothing else.
"""

import json
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.lib.array_utils import byte_bounds

from opdock_core import CPU, Call, DeviceOption, Schema, Spec, as_dtype
from opdock_graph._cache.plan_file import ALIGNMENT, digest_of
from opdock_graph._errors import UnstorableError
from opdock_graph._fusion.programs import MAX_PROGRAMS, Programs
from opdock_graph._ir.graph import Graph, Header, Node, TypeName, Value
from opdock_graph._runtime.plan import Plan
from opdock_graph._runtime.region_runners import Aliases
from opdock_graph._runtime.tasks import Step, Task
from opdock_graph._sizes import Evaluator

_HOST = DeviceOption(CPU)
#: A longer list of numbers is read sooner from an array.
_MAX_LISTED = 256
#: Generated code may load a whole vector where a constant ends.
_MARGIN = 256


class StoredRegion(NamedTuple):
    #: The names that its task reads and writes.
    names: list[Any]
    host_inputs: Sequence[int]
    has_control_flow: bool
    #: The fields of each `Program`.
    programs: list[Any]


def outline(graph: Graph) -> Graph:
    """Return all of a graph but what it computes."""
    return attrs.evolve(graph, nodes=(), constants={}, value_info=())


class Encoder:
    """Collects the arrays and the regions of what it encodes.

    `earlier` are the regions of a stored plan for the same key, whose programs are kept too.
    """

    def __init__(self, earlier: Sequence[StoredRegion], describe: Callable[[Call], Any]) -> None:
        self.arrays: list[Any] = []
        #: Each with the programs that it had, to which a run may add meanwhile.
        self.regions: dict[Programs, list[Any]] = {}
        self._earlier = {repr(region.names): region.programs for region in earlier}
        self._describe, self._names = describe, list[Any]()
        self._offsets: dict[tuple[str, int], int] = {}
        self._nbytes = 0

    def text(self, value: Any) -> bytes:
        text = json.dumps(value, default=self._encode, separators=(",", ":"), check_circular=False)
        self.arrays.append(bytes(_MARGIN))
        return text.encode()

    def _encode(self, x: Any) -> Any:
        match x:
            case np.ndarray():
                return self._array(x)
            case np.dtype():
                return {"dtype": "string" if x.hasobject else x.name}
            case np.integer():
                return int(x)
            case DeviceOption():
                return {"host": []}
            case Evaluator():
                return {"evaluator": [x.count, x.rows, x.results]}
            case Value() | Spec() | Step() | Header():
                return {type(x).__name__: attrs.astuple(x, recurse=False)}
            case Node():
                return {"Node": [x.op, x.inputs, x.outputs, _plain(x.attributes), x.name, x.opset]}
            case Graph():
                return {"Graph": attrs.astuple(x, recurse=False)}
            case Schema():
                return [x.name, x.version]
            case Call():
                return [x.schema, x.inputs, _plain(x.attributes), x.wanted, self._describe(x)]
            case Plan():
                return [x.tasks, x.inputs, x.outputs, _Pairs(x.constants)]
            case Task():
                return self._task(x)
            case Programs():
                return self._region(x)
            case _Pairs():
                return {"pairs": [*x.items.items()]}
            case _Numbers():
                return {"numbers": [x.array]}
            case Mapping():
                return _Pairs(x)
            case Set():
                return [*x]
        if hasattr(x, "record"):
            return x.record()
        raise UnstorableError(f"it holds a {type(x).__name__}")

    def _task(self, task: Task) -> Any:
        node = task.node
        if task.side_effects or task.record is None:
            what = "has side effects" if task.side_effects else "is compiled by another plugin"
            raise UnstorableError(f"the node {node.label!r} {what}")
        self._names = [[*node.inputs], [*node.outputs]]
        bare = Node(node.op, node.inputs, node.outputs, name=node.name)
        return [bare, task.input_devices, task.output_device, task.step, _prepared(task.record)]

    def _region(self, region: Programs) -> Any:
        programs = [*self.regions.setdefault(region, region._programs)]
        names = [len(self.regions), *self._names]
        made = [[*program.example] for program in programs]
        programs += [each for each in self._earlier.get(repr(names), ()) if each[0] not in made]
        details = region._host_inputs, region._has_control_flow, programs[:MAX_PROGRAMS]
        return {"region": [names, *details]}

    def _array(self, x: Any) -> Any:
        if x.dtype.hasobject:
            return {"strings": [x.shape, x.ravel().tolist()]}
        # It keeps its strides and its alignment, on which NumPy's order of summing can depend.
        x = x if x.size and x.dtype.isnative else np.array(x, x.dtype.newbyteorder("="))
        low, high = byte_bounds(x) if x.size else (x.ctypes.data,) * 2
        span: Any = np.asarray(_Span(x, low, high))
        key = digest_of([span]), low % ALIGNMENT
        if key not in self._offsets:
            gap = (low - self._nbytes) % ALIGNMENT
            self.arrays += [bytes(gap), span]
            self._offsets[key] = self._nbytes + gap
            self._nbytes += gap + len(span)
        return {"array": [x.shape, x.dtype, self._offsets[key] + x.ctypes.data - low, x.strides]}


class _Span:
    """Shows NumPy the bytes that an array lies in."""

    def __init__(self, array: Any, low: int, high: int) -> None:
        self.array = array
        layout = {"data": (low, True), "shape": (high - low,), "typestr": "|u1", "version": 3}
        self.__array_interface__ = layout


class _Pairs:
    """A mapping whose keys come from a model."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        self.items = items


class _Numbers:
    def __init__(self, array: Any) -> None:
        self.array = array


def _plain(attributes: Mapping[str, Any]) -> _Pairs:
    def plain(value: Any) -> Any:
        if isinstance(value, TypeName):
            raise UnstorableError("it has an attribute that is a type")
        if isinstance(value, Graph):
            return outline(value)
        if isinstance(value, list) and len(value) > _MAX_LISTED and type(value[0]) in (int, float):
            return _Numbers(np.array(value, type(value[0])))
        return value

    return _Pairs({name: plain(value) for name, value in attributes.items()})


def _prepared(record: Sequence[Any]) -> Sequence[Any]:
    """Put into a task's record what JSON would not ask about: its dicts, tuples and functions."""
    match record:
        case "control", op, attributes, count, label, plans, arity:
            return "control", op, _plain(attributes), count, label, _Pairs(plans), arity
        case "fused loop", form, region, stepwise:
            return "fused loop", form, _prepared(region), _prepared(stepwise)
        case "region", Aliases(positions), *_:
            return "aliases", positions
        case "region", compiled, *rest if hasattr(compiled, "_to_store"):
            return "nodes", compiled._to_store(), *rest
    return record


def decode(text: bytes, arrays: Any) -> tuple[Any, list[StoredRegion]]:
    """Return what was encoded, with lists for tuples and plans; and its regions."""
    regions: list[StoredRegion] = []
    decoders = _decoders(arrays, regions)

    def decoded(item: dict[str, Any]) -> Any:
        ((kind, fields),) = item.items()
        return decoders[kind](fields)

    return json.loads(text, object_hook=decoded), regions


def _tuple(items: Any) -> Any:
    return items if items is None else tuple(items)


def _decoders(arrays: Any, regions: list[StoredRegion]) -> dict[str, Callable[[Any], Any]]:
    def region(fields: Any) -> StoredRegion:
        regions.append(StoredRegion(*fields))
        return regions[-1]

    def graph(fields: Any) -> Graph:
        return Graph(**dict(zip(attrs.fields_dict(Graph), fields, strict=True)))

    return {
        "array": lambda x: np.ndarray(x[0], x[1], arrays, x[2], x[3]),
        "strings": lambda x: np.array(x[1], object).reshape(x[0]),
        "numbers": lambda x: x[0].tolist(),
        "pairs": dict,
        "dtype": as_dtype,
        "host": lambda _: _HOST,
        "evaluator": lambda x: Evaluator(*x),
        "region": region,
        "Value": lambda x: Value(x[0], x[1], _tuple(x[2]), x[3], _tuple(x[4])),
        "Spec": lambda x: Spec(x[0], _tuple(x[1]), x[2]),
        "Step": lambda x: Step(tuple(x[0]), *x[1:]),
        "Header": lambda x: Header(*x),
        "Node": lambda x: Node(*x),
        "Graph": graph,
    }
