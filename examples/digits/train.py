"""Train the small convolutional network in digits.onnx, and set aside ten digits to try it on.

Usage: pip install torch onnxscript scikit-learn && python examples/digits/train.py
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

HERE = Path(__file__).parent
EPOCHS = 30
BATCH = 64


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    network = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 10),
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
    return nn.Sequential(network, nn.Softmax(dim=1)).eval()


def export(network: nn.Module, example: torch.Tensor) -> onnx.ModelProto:
    model = torch.onnx.export(
        network,
        (example,),
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    ).model_proto
    # The exporter notes stack traces here, with the paths of the machine that it ran on.
    graph = model.graph
    values = [*graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in [model, graph, *graph.node, *values]:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    seen, unseen, seen_labels, unseen_labels = train_test_split(
        images, digits.target, test_size=0.2, random_state=0, stratify=digits.target
    )
    network = train(torch.from_numpy(seen), torch.from_numpy(seen_labels))
    right = network(torch.from_numpy(unseen)).argmax(1).numpy() == unseen_labels
    print(f"{right.sum()} of {len(right)} held-out digits are right")

    onnx.save(export(network, torch.from_numpy(seen[:2])), HERE / "digits.onnx")
    first_of_each = [np.flatnonzero(unseen_labels == digit)[0] for digit in range(10)]
    np.save(HERE / "held_out.npy", unseen[first_of_each])


if __name__ == "__main__":
    main()
