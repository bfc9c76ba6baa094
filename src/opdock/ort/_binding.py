"""`IOBinding`: a run's inputs and outputs, named beforehand and kept on their devices."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from opdock.ort._devices import OrtDevice, device_named
from opdock.ort._errors import misuse
from opdock.ort._memory import array_at
from opdock.ort._refusal import Partial
from opdock.ort._values import OrtValue, OrtValueVector, result_value
from opdock_core import CPU, ArgumentError, DeviceOption, registry, synchronize

if TYPE_CHECKING:
    from opdock.ort._session import InferenceSession


@attrs.define
class _Output:
    device: DeviceOption
    #: The memory that the caller gave, or else the latest result.
    value: OrtValue | None = None
    is_given: bool = False

    def fits(self, result: Any) -> bool:
        held: Any = self.value and self.value._content
        if not (hasattr(held, "dtype") and hasattr(result, "dtype")):
            return False
        return bool((held.dtype, tuple(held.shape)) == (result.dtype, tuple(result.shape)))


class IOBinding(Partial):
    """The inputs and outputs of `run_with_iobinding`. Each run reads the inputs' memory anew."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, _Output] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Bind an input to a NumPy array."""
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str | OrtDevice,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind an input to contiguous memory at an address, which the caller keeps alive."""
        array = array_at(buffer_ptr, device_named(device_type, device_id), element_type, shape)
        self.bind_ortvalue_input(name, OrtValue._of(array))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Bind an input to a value on any device."""
        if name not in (known := self._session._reader.inputs):
            names = ", ".join(map(repr, known)) or "none"
            raise misuse(f"The model has no input {name!r}. It has {names}.")
        self._inputs[name] = OrtValue(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str | OrtDevice = CPU,
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for an output on a device; with `buffer_ptr`, in the memory at that address."""
        device = device_named(device_type, device_id)
        if buffer_ptr is None:
            registry.target(device).snapshot.device(device)
            self._outputs[name] = _Output(device)
        elif element_type is None or shape is None:
            raise ArgumentError("With buffer_ptr, also give element_type and shape.")
        else:
            array = array_at(buffer_ptr, device, element_type, shape)
            self.bind_ortvalue_output(name, OrtValue._of(array))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Ask for an output in a value's memory, which must have the result's shape and type."""
        value = OrtValue(ortvalue)
        self._outputs[name] = _Output(value._token.device, value, is_given=True)

    def clear_binding_inputs(self) -> None:
        """Forget the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forget the outputs."""
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Wait for the devices that hold the inputs."""
        for device in {value._token.device for value in self._inputs.values()}:
            synchronize(device)

    def synchronize_outputs(self) -> None:
        """Wait for the devices that hold the outputs."""
        for device in {output.device for output in self._outputs.values()}:
            synchronize(device)

    def get_outputs(self) -> list[OrtValue]:
        """Return the outputs in the order of their binding. Before a run, they may be empty."""
        return [output.value or OrtValue._of(None) for output in self._outputs.values()]

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        """Return the outputs as an `OrtValueVector`."""
        return OrtValueVector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Return a copy of each output, as `run` would give it."""
        if any(output.value is None for output in self._outputs.values()):
            raise misuse("The outputs have no values yet. Call run_with_iobinding() first.")
        host, contents = registry.target(CPU), [value._content for value in self.get_outputs()]
        return host.detach(host.place(contents), [x for x in contents if type(x) is np.ndarray])

    @property
    def _iobinding(self) -> "IOBinding":
        """ONNX Runtime wraps a native object, which programs reach for. This is both."""
        return self

    def _run(self, run_options: Any) -> None:
        if not self._outputs:
            raise misuse("No output is bound. Call bind_output(name) for each that is wanted.")
        session, outputs = self._session, self._outputs
        on_device = any(output.device.device_type != CPU for output in outputs.values())
        results = session._run(list(outputs), self._inputs, run_options, on_device)
        for (name, output), result in zip(outputs.items(), results, strict=True):
            if output.is_given and not output.fits(result):
                raise misuse(
                    f"The output {name!r} is {_spelled(result)}, but the memory that is bound to "
                    f"it is {_spelled(output.value and output.value._content)}. Bind memory that "
                    "fits, or bind only a device."
                )
        for (name, output), result in zip(outputs.items(), results, strict=True):
            # Programs keep the value that one run gave, and expect the next to fill it.
            if output.value is not None and output.fits(result):
                output.value.update_inplace(result)
            else:
                output.value = result_value(result, session._type_of(name), output.device)
        self.synchronize_outputs()


def _spelled(content: Any) -> str:
    return f"{content.dtype}{list(content.shape)}" if hasattr(content, "dtype") else "no tensor"


class SessionIOBinding(Partial):
    """The binding in its native spelling, in which an `OrtDevice` names each device."""

    def __init__(self, session: "InferenceSession") -> None:
        self._iobinding = IOBinding(session)

    def bind_input(self, name: str, source: Any, *memory: Any) -> None:
        """Bind an input to an array; or to a device, an element type, a shape and an address."""
        if memory:
            self._iobinding.bind_input(name, source, 0, *memory)
        else:
            self._iobinding.bind_cpu_input(name, source)

    def bind_output(self, name: str, device: OrtDevice, *memory: Any) -> None:
        """Ask for an output on a device; perhaps with an element type, a shape and an address."""
        self._iobinding.bind_output(name, device, 0, *memory)

    def get_outputs(self) -> OrtValueVector:
        """Return the outputs in the order of their binding."""
        return self._iobinding.get_outputs_as_ortvaluevector()

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_iobinding"), name)
