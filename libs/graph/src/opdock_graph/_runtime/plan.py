"""A flat list of tasks over numbered slots, with the copies between devices written out."""

import copy
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextvars import ContextVar
from typing import Any

import attrs
import numpy as np

from opdock_core import CPU, DeviceOption
from opdock_core.planning import Target
from opdock_graph._runtime.node_runners import place_if_held
from opdock_graph._runtime.tasks import Run, Step, Task
from opdock_graph._shapes.facts import Fact

#: While a run is profiled or may be stopped, this gives instructions in place of a plan's own.
WATCHER: ContextVar[Callable[["Plan"], Iterable[Any]] | None] = ContextVar("watcher", default=None)
_MAX_UNROLLED = 32


class Instruction:
    """A task, or else a copy between devices, with the slots that it reads and writes."""

    __slots__ = ("inputs", "outputs", "read", "release", "run", "task", "write")

    def __init__(
        self, run: Run, inputs: list[int], outputs: range, task: Task | None = None
    ) -> None:
        self.run, self.inputs, self.outputs, self.task = run, inputs, outputs, task
        #: Slots that nothing reads after this.
        self.release: list[int] = []
        #: `inputs` and `outputs` again, in the forms that are quickest on a list of slots.
        self.read, self.write = picker(inputs), slice(outputs.start, outputs.stop)


def picker(indices: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Return a function that gives the items at these indices, of which there may be any number."""
    if len(indices) > 1:
        return operator.itemgetter(*indices)
    return operator.itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


class Plan:
    """A model's tasks in order, ready to run.

    Runs any number of times, from any number of threads: each run has slots of its own.

    Inputs may be on any device. Results may be too, and may be views of inputs or weights.
    """

    def __init__(
        self,
        target: Target,
        tasks: Sequence[Task],
        inputs: Sequence[str],
        outputs: Sequence[str],
        facts: Mapping[str, Fact],
        is_model: bool,
        fallback: bool,
    ) -> None:
        self._place = place_if_held if fallback else Target.place
        self.target = target
        self._on_host = target.device.device_type == CPU
        self.tasks, self.inputs, self.outputs = tasks, inputs, outputs
        #: On the CPU, the arrays that it reads, by name.
        self.constants: dict[str, Any] = {}
        #: A restored plan has no symbolic sizes.
        self.is_restored = False
        self._runner: Any = None
        #: A subgraph as a compiler could take it, until the node that holds it is planned.
        self.body: Any = None
        # The plans of bodies are cached, so their constants would count as in use for ever.
        self._owns_host_weights = is_model and CPU in target.snapshot.devices
        self.input_shapes = [facts[name].shape for name in inputs]
        #: What is known of each output, less its content.
        self.output_facts = [
            Fact(f.dtype, f.shape, f.kind) for f in map(facts.__getitem__, outputs)
        ]
        # Slot 0 is always None.
        self._initial: list[Any] = [None] * (1 + len(inputs))
        self._instructions: list[Instruction] = []
        #: For each value, its slot on each device that has it; under None, its first.
        slots: dict[str, dict[DeviceOption | None, int]] = {
            name: {None: 1 + index} for index, name in enumerate(inputs)
        }

        def slot(name: str, place: DeviceOption | None) -> int:
            if not name:
                return 0
            copies = slots.setdefault(name, {})
            if place not in copies:
                if facts[name].constant is not None:
                    weight = self._weight(facts[name].constant, place)
                    copies[place] = self._new_slot(weight)
                    if self._on_host and (place or name not in self.constants):
                        self.constants[name] = weight
                else:
                    copies[place] = self._copy(copies[None], place or target.device)
            return copies[place]

        for task in tasks:
            read = list(map(slot, task.node.inputs, task.input_devices))
            written = range(len(self._initial), len(self._initial) + len(task.node.outputs))
            self._initial += [None] * len(written)
            for name, index in zip(task.node.outputs, written, strict=True):
                slots[name] = {None: index, task.output_device: index}
            if task.run is not None:
                self._instructions.append(Instruction(task.run, read, written, task=task))
        firsts = [slot(name, None) for name in outputs]
        #: By where the caller wants the results: a copy that is there already saves another.
        self._outputs = {
            place: [slots[name].get(place, i) for name, i in zip(outputs, firsts, strict=True)]
            for place in (None, DeviceOption(CPU), target.device)
        }
        #: For each input, the devices that it is read on.
        self.input_places = [set(slots[name]) - {None} for name in inputs]
        self._release_after_last_use()

    def _new_slot(self, value: Any = None) -> int:
        self._initial.append(value)
        return len(self._initial) - 1

    def _weight(self, array: Any, place: DeviceOption | None) -> Any:
        if place is None or array.dtype.hasobject:
            return _read_only(array.view())
        target = attrs.evolve(self.target, device=place)
        if place.device_type != CPU:
            weight = self._place(target, _read_only(array.view()))
            # The copy may only be queued, and a run may come on another of the device's queues.
            target.driver.synchronize(place.device_id)
            return weight
        return _read_only(target.duplicate(array) if self._owns_host_weights else array.view())

    def _copy(self, source: int, place: DeviceOption) -> int:
        move = functools.partial(self._place, attrs.evolve(self.target, device=place))
        index, is_host = self._new_slot(), place.device_type == CPU

        def run(values: Sequence[Any]) -> Sequence[Any]:
            return values if is_host and type(values[0]) is np.ndarray else [move(values[0])]

        self._instructions.append(Instruction(run, [source], range(index, index + 1)))
        return index

    def _release_after_last_use(self) -> None:
        seen = {0}.union(*self._outputs.values())
        for instruction in reversed(self._instructions):
            last = {*instruction.inputs, *instruction.outputs} - seen
            instruction.release.extend(last)
            seen |= last

    def only(self, positions: Set[int]) -> "Plan":
        """Return a plan on the same weights that gives None for the other outputs."""
        part = copy.copy(self)
        part._runner = None
        part._outputs = {
            place: [index if position in positions else 0 for position, index in enumerate(slots)]
            for place, slots in self._outputs.items()
        }
        needed: set[int] = set().union(*part._outputs.values())
        kept = []
        for each in reversed(self._instructions):
            if (each.task and each.task.side_effects) or not needed.isdisjoint(each.outputs):
                kept.append(Instruction(each.run, each.inputs, each.outputs, each.task))
                needed.update(each.inputs)
        part._instructions = kept[::-1]
        part._release_after_last_use()
        return part

    def __call__(self, inputs: Sequence[Any], place: DeviceOption | None = None) -> list[Any]:
        slots = self._initial.copy()
        slots[1 : 1 + len(inputs)] = inputs
        watch = WATCHER.get()
        for instruction in watch(self) if watch else self._instructions:
            slots[instruction.write] = instruction.run(instruction.read(slots))
            for index in instruction.release:
                slots[index] = None
        # On the CPU every copy is as good as the first, and hashing a device takes a call.
        return [*map(slots.__getitem__, self._outputs[None if self._on_host else place])]

    @property
    def device_runner(self) -> Callable[..., Callable[[], list[Any]]] | None:
        """What a device with a `plan_runner` puts between a session and this plan."""
        make = getattr(self.target.driver, "plan_runner", None)
        self._runner = self._runner or (make and make(self.target, self.input_places))
        return self._runner and functools.partial(self._runner, self)

    def unrolled(self, names: dict[str, Any]) -> tuple[list[str], list[str]] | None:
        """Return a run on the host as Python statements, and the variables that hold its outputs.

        The inputs are NumPy arrays in `v1`, `v2` and so on. What else the statements refer to is
        added to `names`. A long plan gives None: it would gain less than compiling it costs.
        """
        if len(self._instructions) > _MAX_UNROLLED:
            return None
        variables = [f"v{index}" for index in range(len(self._initial))]
        names.update(zip(variables, self._initial, strict=True))
        arrays, lines = range(1, 1 + len(self.input_shapes)), []
        local: set[int] = set()
        for index, each in enumerate(self._instructions):
            if each.task is None and each.inputs[0] in arrays:
                variables[each.outputs[0]] = variables[each.inputs[0]]
                continue
            names[f"step{index}"] = each.run
            read, written = (
                "".join(f"{variables[i]}, " for i in side) for side in (each.inputs, each.outputs)
            )
            lines.append(f"[{written}] = step{index}(({read}))")
            local.update(each.outputs)
            lines += [f"del {variables[i]}" for i in each.release if i in local]
        return lines, [variables[i] for i in self._outputs[None]]

    def weights(self) -> list[Any]:
        """Return the constants that a result might be a view of, where that cannot be seen.

        Those on the host are read-only, and so are their views.
        """
        own = [x for x in self._initial if x is not None and type(x) is not np.ndarray]
        return own + [x for task in self.tasks for plan in task.inner for x in plan.weights()]

    def steps(self) -> list[Step]:
        """Return what runs where. The steps of a subgraph follow the node that holds it."""
        found = []
        for task in self.tasks:
            found += [task.step] if task.step and task.step.ops else []
            found += [step for plan in task.inner for step in plan.steps()]
        return found


def _read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array
