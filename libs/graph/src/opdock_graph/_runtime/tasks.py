"""The units of work that planning passes along: from lowering, through grouping, to a plan."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from opdock_core import DeviceOption
from opdock_graph._ir.graph import Node
from opdock_kernel.classes import frozen

Run: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
#: A kind of task, and all that `_stored_plans/restoring.py` needs to make its `run` again.
Record: TypeAlias = tuple[Any, ...]


@frozen
class Step:
    """What runs where: one operator, or several that a compiler took together."""

    #: The names of its operators, in order.
    ops: tuple[str, ...]
    #: The device that it runs on.
    device: DeviceOption
    #: The engine, or None where the choice waits for dtypes or shapes that only a run gives.
    engine: str | None
    #: The plugin whose kernel or compiler runs it, where that is known.
    plugin: str | None


@attrs.define(eq=False, repr=False)
class Task:
    """A function from some named values to others."""

    node: Node
    #: Where each input must be; None where only its shape is read.
    input_devices: Sequence[DeviceOption | None]
    #: Where the outputs are; None where that can differ from run to run.
    output_device: DeviceOption | None
    #: None for a node that waits for its compiler.
    run: Run | None = None
    #: None for arithmetic on shapes and for copies, which are not reported.
    #: Nor is one without operators: it only converts between a half and float32.
    step: Step | None = None
    compiler: Any = None
    #: The positions of the inputs that are shapes, axes and the like.
    host_inputs: Sequence[int] = ()
    side_effects: bool = False
    #: Why nothing can run it, and the dtype for which that is so.
    missing: tuple[str, str] | None = None
    #: While a subgraph is planned: a node of control flow, as a compiler could take it.
    whole: Any = None
    #: The plans of its subgraphs.
    inner: Sequence[Any] = ()
    #: For a node of constants that is left to its compiler: gives its outputs' facts, folded.
    fold: Callable[[], Any] | None = None
    #: None where the task cannot be stored.
    record: Record | None = None
