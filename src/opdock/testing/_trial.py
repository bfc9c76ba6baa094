"""One call to try, and its spelling as Python."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from opdock_core import CPU, Call, DeviceOption, Schema
from opdock_core.planning import spec_of
from opdock_kernel.classes import frozen

#: Each makes the base of a strided array with the values of `x`, and then that array as a view.
LAYOUTS: dict[str, tuple[Any, Any, str]] = {
    "transposed": (lambda x: x.T.copy(), lambda base: base.T, ".T"),
    "stepped": (lambda x: x.repeat(2, -1), lambda base: base[..., ::2], "[..., ::2]"),
}
_MAX_SPELLED = 256


@frozen(eq=False)
class Trial:
    schema: Schema
    #: NumPy arrays, lists of them, maps or None.
    inputs: tuple[Any, ...]
    #: Only those that the call sets.
    attributes: Mapping[str, Any] = attrs.Factory(dict)
    outputs: int = 1
    #: A key of LAYOUTS, or None for contiguous inputs.
    layout: str | None = None
    #: The plugin's author gave it, so it must work.
    promised: bool = False
    #: Its values are so large that a reference may overflow where a good kernel does not.
    extreme: bool = False

    def call(self, device: DeviceOption) -> Call:
        """Raise `ArgumentError` if the schema rules it out."""
        specs = tuple(map(spec_of, self.schema.pad_inputs(self.inputs)))
        self.schema.bind_types(specs)
        self.schema.check_output_count(self.outputs)
        attributes = self.schema.bind_attributes(self.attributes)
        return Call(self.schema, specs, attributes, (True,) * self.outputs, device)

    def is_data(self, position: int) -> bool:
        """Whether that input is an array that goes to the device."""
        is_array = isinstance(self.inputs[position], np.ndarray)
        return is_array and not self.schema.input(position).host

    def is_strided(self, position: int) -> bool:
        return self.layout is not None and self.is_data(position) and self.inputs[position].ndim > 0

    def spelled(self, device: DeviceOption, engine: str | None, is_newest: bool) -> str:
        arguments = []
        for position, x in enumerate(self.inputs):
            if self.layout is not None and self.is_strided(position):
                base, _, view = LAYOUTS[self.layout]
                text = _literal(base(x))
                moved = f'opdock.to_device({text}, "{device}")'
                arguments.append((text if device.device_type == CPU else moved) + view)
            else:
                arguments.append(_literal(x))
        keywords = dict(self.attributes)
        if self.outputs > 1:
            keywords["num_outputs"] = self.outputs
        arguments += [f"{name}={_literal(value)}" for name, value in keywords.items()]
        arguments += [f'device_option="{device}"', *([f'engine="{engine}"'] if engine else [])]
        name = self.schema.name
        opset = "" if is_newest else f".opset({self.schema.version})"
        item = f'["{name}"]' if "." in name else f".{name}"
        return f"Functional{opset}{item}({', '.join(arguments)})"


def _literal(x: Any) -> str:
    if isinstance(x, list):
        return f"[{', '.join(map(_literal, x))}]"
    if isinstance(x, dict):
        return "{" + ", ".join(f"{key!r}: {_literal(item)}" for key, item in x.items()) + "}"
    if not isinstance(x, np.ndarray):
        return _nested(x) if type(x) is float else repr(x)
    dtype = "object" if x.dtype.hasobject else f'"{x.dtype.name}"'
    if not x.size:
        return f"np.zeros({x.shape}, {dtype})"
    if x.size > _MAX_SPELLED:
        return f"np.resize(np.array({_nested(x.ravel()[:8])}, {dtype}), {x.shape})"
    return f"np.array({_nested(x)}, {dtype})"


def _nested(x: Any) -> str:
    if np.ndim(x):
        return f"[{', '.join(map(_nested, x))}]"
    item = x[()] if isinstance(x, np.ndarray) else x
    if isinstance(item, str):
        return repr(item)
    if np.iscomplexobj(item) and not np.isfinite(item):
        return f"complex({_nested(item.real)}, {_nested(item.imag)})"
    return str(item).replace("nan", "np.nan").replace("inf", "np.inf")
