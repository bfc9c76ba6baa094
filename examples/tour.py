"""What the framework is for, on an AMD card. With --simulate it needs no card.

Usage: python examples/tour.py [--simulate]
"""

import contextlib
import sys
from pathlib import Path

import numpy as np

import opdock
from opdock import HIP, Allocator, DeviceOption, Functional, registry

CARD = DeviceOption(HIP, 0)
DIGITS = Path(__file__).parent / "digits"


def add_on_a_card():
    print("1. One call, on the device that is asked for")
    x, y = np.float32([1, 2, 3]), np.float32([10, 20, 30])
    total = Functional.Add(x, y, device_option=CARD)
    print("  ", opdock.to_numpy(total), "by", registry.explain("Add", total, total).engine)


def launch_settings():
    print("2. One kernel, with each vendor's own launch settings")
    from opdock_gpu.kernels import launch_settings

    for device_type, architecture in (("cuda", "sm_90"), ("hip", "gfx90a"), ("hip", "gfx942")):
        row = launch_settings(device_type, architecture)
        print(f"   {architecture}: {row.threads} threads, {row.items[4]} floats each")
    x = opdock.to_device(np.arange(4, dtype=np.float32), CARD)
    doubled = Functional.Add(x, x, engine_options={"JIT": {"threads": 64, "items": 2}})
    print("   overridden for one call:", opdock.to_numpy(doubled))


def activations():
    print("3. MIOpen's activations and their gradients, under the name CUDNN")
    x = opdock.to_device(np.float32([-1, 0.5]), CARD)
    dy = opdock.to_device(np.ones(2, np.float32), CARD)
    for op in ("Relu", "Elu", "Tanh", "Sigmoid"):
        y = Functional[op](x, engine="CUDNN")
        dx = Functional[f"{op}Gradient"](y, dy, engine="CUDNN")
        engine = registry.explain(op, x, engine="CUDNN").engine
        print(f"   {op:8}{engine}", opdock.to_numpy(y).round(3), opdock.to_numpy(dx).round(3))


class Counting(Allocator):
    def __init__(self, inner):
        self.inner, self.sizes = inner, []

    def allocate(self, nbytes, index):
        self.sizes.append(nbytes)
        return self.inner.allocate(nbytes, index)

    def free(self, handle, index):
        self.inner.free(handle, index)


def own_allocator():
    print("4. An allocator of your own, for as long as a scope lasts")
    counting = Counting(registry.get_allocator(HIP))
    with registry.scope():
        registry.set_allocator(HIP, counting)
        Functional.Neg(np.zeros(1000, np.float32), device_option=CARD)
    Functional.Neg(np.zeros(7, np.float32), device_option=CARD)
    print("   it served", len(counting.sizes), "blocks: one input and one result")


def pruning():
    print("5. A model, pruned to the outputs that are wanted")
    graph, images = opdock.load(DIGITS / "digits.onnx"), np.load(DIGITS / "held_out.npy")
    for each in (graph, graph.prune(outputs=["view"])):
        session = opdock.Session(each, CARD)
        (result,) = session.run(None, {"image": images})
        engines = ", ".join(dict.fromkeys(step.engine for step in session.placement()))
        print(f"   {len(each.nodes)} nodes give {list(result.shape)}, on {engines}")


def main():
    card = contextlib.nullcontext()
    if "--simulate" in sys.argv:
        from opdock_simulator import simulated

        print("The card is simulated.")
        card = simulated(HIP)
    with card:
        for stop in (add_on_a_card, launch_settings, activations, own_allocator, pruning):
            stop()


if __name__ == "__main__":
    main()
