"""The `onnx.backend` interface. Devices are "CPU", "CUDA:0", "HIP:0" and so on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdock_core import ArgumentError, DeviceOption, OpdockError, registry
from opdock_graph._errors import ModelError
from opdock_graph._ir.graph import Graph, Value
from opdock_graph._onnx.read import read_node
from opdock_graph._session import Session

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared:
    """A model that is ready to run, as `onnx.backend.base.BackendRep` describes."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take inputs by name or in order. The outputs can be had by position or by name."""
        from onnx.backend.base import namedtupledict

        names = [argument.name for argument in self.session.get_inputs()]
        if not isinstance(inputs, Mapping):
            listed = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) > len(names):
                raise ArgumentError(f"The model takes {len(names)} inputs, but got {len(listed)}.")
            inputs = dict(zip(names, listed, strict=False))
        outputs = [argument.name for argument in self.session.get_outputs()]
        results: tuple[Any, ...] = namedtupledict("Outputs", outputs)(
            *self.session.run(None, inputs)
        )
        return results


def supports_device(device: str) -> bool:
    """Return whether a device, such as "CUDA:0", is present and can be used."""
    try:
        option = DeviceOption.parse(device)
        registry.target(option).snapshot.device(option)
    except OpdockError:
        return False
    return True


def is_compatible(model: Any, device: str = "CPU", **kwargs: Any) -> bool:
    """Return True, always: `prepare` says what a model lacks, where False would hide it."""
    return True


def prepare(model: Any, device: str = "CPU", **kwargs: Any) -> _Prepared:
    """Plan a model, and return an object whose `run(inputs)` gives its outputs.

    Keywords that `Session` has go to it. ONNX's runner adds others, which are for itself.
    """
    known = ("threads", "engine", "fallback", "engine_options", "registry")
    return _Prepared(Session(model, device, **{k: v for k, v in kwargs.items() if k in known}))


def run_model(model: Any, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    """Plan a model and run it once, on inputs by name or in order."""
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: Any,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int = 29,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Run one `onnx.NodeProto`, with an array for each of its inputs that has a name."""
    names, inputs = list(filter(None, node.input)), list(inputs)
    feeds = dict(zip(names, inputs, strict=False))
    if len(feeds) < len(set(names)) or any(x is not None for x in inputs[len(names) :]):
        raise ModelError(
            f"The node reads {names}, but got {len(inputs)} input(s). Give an array for each."
        )
    values = [
        Value(name, container="seq(tensor(undefined))")
        if isinstance(x, list)
        else Value(name, shape=np.shape(x))
        for name, x in feeds.items()
    ]
    outputs = [Value(name) for name in node.output if name]
    graph = Graph([read_node(node, {"": opset_version})], values, outputs)
    return run_model(graph, feeds, device, **kwargs)
