"""The example of docs/torch.md."""

import torch

import opdock
from opdock import Functional, registry


@registry.op("acme.Swish")
def swish(x, *, beta: float = 1.0):
    return x * Functional.Sigmoid(beta * x)


torch_swish = opdock.torch.op("acme.Swish")


class Layer(torch.nn.Linear):
    def forward(self, x):
        return torch_swish(super().forward(x), beta=2.0)


model, x = Layer(4, 4).eval(), torch.randn(8, 4)
torch.compile(model, fullgraph=True, backend="aot_eager")(x).sum().backward()
torch.onnx.export(model, (x,), "layer.onnx", input_names=["x"])  # One node is acme.Swish.

opdock.load("layer.onnx").save("anywhere.onnx", bodies=True)  # This runs without the plugin.
