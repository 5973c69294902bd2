"""Trains digits.onnx, and writes the samples that training never saw to samples.csv.

Needs torch, onnx and scikit-learn. The data is "Optical Recognition of Handwritten Digits" by
E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0), as scikit-learn ships it.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
HELD_OUT = 300
EPOCHS = 40
BATCH_SIZE = 64


def convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    network = nn.Sequential(
        convolution(1, 16),
        convolution(16, 32),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(32 * 4 * 4, 10),
    )
    optimiser = torch.optim.AdamW(network.parameters(), lr=2e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH_SIZE):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimiser.step()
    return nn.Sequential(network, nn.Softmax(dim=1)).eval()


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    pixels, labels = digits.data[order], digits.target[order]
    images = torch.tensor(pixels, dtype=torch.float32).reshape(-1, 1, 8, 8)
    network = train(images[HELD_OUT:], torch.tensor(labels[HELD_OUT:]))
    correct = (network(images[:HELD_OUT]).argmax(dim=1).numpy() == labels[:HELD_OUT]).sum()
    print(f"{correct} of {HELD_OUT} held-out samples are right")
    torch.onnx.export(
        network,
        (images[:2],),
        FOLDER / "digits.onnx",
        input_names=["images"],
        output_names=["probabilities"],
        dynamic_axes={"images": {0: "batch"}, "probabilities": {0: "batch"}},
        dynamo=False,
    )
    samples = np.column_stack([labels, pixels])[:HELD_OUT]
    np.savetxt(FOLDER / "samples.csv", samples, fmt="%d", delimiter=",")


if __name__ == "__main__":
    main()
