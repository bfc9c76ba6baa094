"""Export a torch model that uses acme.Swish, with an input and torch's own result for it."""

import numpy as np
import torch


class Swish(torch.nn.Module):
    def __init__(self, beta: float) -> None:
        super().__init__()
        self.beta = beta

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if torch.onnx.is_in_onnx_export():
            return torch.onnx.ops.symbolic(
                "acme::Swish", [x], {"beta": self.beta}, dtype=x.dtype, shape=x.shape, version=1
            )
        return x * torch.sigmoid(self.beta * x)


def main() -> None:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), Swish(beta=1.5), torch.nn.Linear(16, 4))
    torch.onnx.export(
        model.eval(),
        (torch.zeros(2, 8),),
        "swish.onnx",
        input_names=["x"],
        output_names=["y"],
        dynamic_shapes=[{0: "batch"}],
        external_data=False,
        verbose=False,
    )
    x = torch.randn(5, 8)
    np.save("x.npy", x.numpy())
    np.save("expected.npy", model(x).detach().numpy())


if __name__ == "__main__":
    main()
