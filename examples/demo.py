"""A tour: what is installed, an operator, a new operator, and a trained model."""

from pathlib import Path

import numpy as np

import opdock
from opdock import Functional, registry

DIGITS = Path(__file__).parent / "digits"
SHADES = " .:*#"


def list_what_is_installed() -> None:
    for plugin in registry.list_plugins():
        print(f"plugin {plugin.name} {plugin.version}: {plugin.error or 'loaded'}")
    for device in registry.list_devices():
        count = len(registry.list_ops(device=device.name))
        print(f"device {device.name}: {device.reason or f'{count} operators'}")


def call_an_operator() -> None:
    x = np.array([-2, 0, 3], np.float32)
    print(f"Functional.Relu({x}) = {Functional.Relu(x)}")
    print(registry.explain("Relu", x))


def register_a_new_operator() -> None:
    @registry.op("acme.Swish")
    def swish(x, *, beta: float = 1.0):
        return Functional.Mul(x, Functional.Sigmoid(Functional.Mul(x, beta)))

    x = np.array([-2, 0, 3], np.float32)
    print(registry.schema("acme.Swish"))
    print(f'Functional["acme.Swish"]({x}) = {Functional["acme.Swish"](x).round(3)}')


def classify_a_digit() -> None:
    image = np.load(DIGITS / "held_out.npy")[3:4]
    for row in image[0, 0]:
        print("".join(SHADES[round(pixel * 4)] * 2 for pixel in row).rstrip())
    session = opdock.Session(DIGITS / "digits.onnx")
    (probabilities,) = session.run(None, {"image": image})
    print(f"This is a {probabilities.argmax()}, with probability {probabilities.max():.3f}.")
    for step in session.placement():
        print(f"  {step.device} {step.engine}: {', '.join(step.ops)}")


if __name__ == "__main__":
    for part in list_what_is_installed, call_an_operator, register_a_new_operator, classify_a_digit:
        print(f"\n== {part.__name__.replace('_', ' ').capitalize()} ==")
        part()
