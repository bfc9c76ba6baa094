"""An operator's schema in torch's language, and the arguments of a call in both orders."""

from collections.abc import Sequence
from typing import Any

from opdock_core import ArgumentError, Schema
from opdock_kernel.classes import frozen

_TYPES = {name: name for name in ("int", "float", "bool", "str")}
_TYPES |= {f"list[{name}]": f"{name}[]" for name in _TYPES}


@frozen
class Signature:
    """The torch operator takes each input, a variadic one as a list, and then each attribute."""

    schema: Schema

    def __attrs_post_init__(self) -> None:
        schema = self.schema
        odd = [x for x in schema.attributes.values() if x.type not in _TYPES and x.required]
        problems = [f"its attribute {x.name!r} is a {x.type}" for x in odd]
        problems += ["it has any number of outputs"] * schema.outputs[-1].variadic
        problems += ["it has no input to tell its device"] * (not schema.inputs)
        if problems:
            raise ArgumentError(
                f"{schema.name} cannot be a torch operator, since {problems[0]}. Declare one that "
                "calls it in its body."
            )

    @property
    def attributes(self) -> list[str]:
        return [name for name, x in self.schema.attributes.items() if x.type in _TYPES]

    @property
    def output_count(self) -> int:
        outputs = enumerate(self.schema.outputs)
        return max((at + 1 for at, formal in outputs if not formal.optional), default=1)

    def attribute_text(self) -> list[str]:
        attributes = map(self.schema.attributes.__getitem__, self.attributes)
        return [
            f"{_TYPES[x.type]}{'?' * (x.default is None and not x.required)} {_identifier(x.name)}"
            for x in attributes
        ]

    def __str__(self) -> str:
        inputs = [
            f"Tensor{'[]' if x.variadic else '?' * x.optional} input{at}"
            for at, x in enumerate(self.schema.inputs)
        ]
        outputs = ", ".join(["Tensor"] * self.output_count)
        outputs = outputs if self.output_count == 1 else f"({outputs})"
        return f"({', '.join([*inputs, *self.attribute_text()])}) -> {outputs}"

    def split(self, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the inputs, flat, and the attributes by name."""
        count = len(self.schema.inputs)
        inputs = list(arguments[:count])
        inputs += inputs.pop() if self.schema.inputs[-1].variadic else []
        return inputs, dict(zip(self.attributes, arguments[count:], strict=True))

    def nested(self, inputs: Sequence[Any]) -> list[Any]:
        """Return a value for each input of the torch operator, from the flat inputs."""
        fixed = len(self.schema.inputs) - self.schema.inputs[-1].variadic
        return [*inputs[:fixed], *[list(inputs[fixed:])] * self.schema.inputs[-1].variadic]


def _identifier(name: str) -> str:
    """torch's parser takes only ASCII."""
    return name if name.isascii() else f"attribute_{name.encode().hex()}"
