"""The rules of the challenge: its model, its data, its link and its target."""

import torch
from torch import nn

from distlab.data import fashion, fashion_mnist

__all__ = ["LINK", "TARGET", "accuracy", "half", "network"]

LINK = "200Mbit,2ms"
TARGET = 0.83


def network() -> nn.Module:
    """Return the challenge's model. It takes normalised images of the shape (N, 1, 28, 28)."""
    layers = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(nn.Flatten(), *layers)


def half(rank: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a rank's pixels, from 0 to 255, and labels. It has five of the ten classes."""
    images, labels = fashion_mnist("train")
    halves = [(labels % 2 == parity).nonzero().flatten() for parity in range(2)]
    mine = halves[rank][: min(map(len, halves))]
    pixels = images[mine, 0].mul_(fashion.DEVIATION).add_(fashion.MEAN).mul_(255)
    return pixels.round_().to(torch.uint8), labels[mine]


@torch.no_grad()
def accuracy(weights: dict[str, torch.Tensor], numbering: torch.Tensor | None = None) -> float:
    """Return the test accuracy. The weights know class c by the number `numbering[c]`."""
    model, (images, labels) = network(), fashion_mnist("test")
    model.load_state_dict(weights)
    right = model(images).argmax(dim=1) == (labels if numbering is None else numbering[labels])
    return int(right.sum()) / len(right)
