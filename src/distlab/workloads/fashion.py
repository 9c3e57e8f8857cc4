"""The Fashion-MNIST classifier that parts 1 and 2 of the course follow."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from distlab.core import stand_in
from distlab.core.findings import BadInput
from distlab.data import fashion
from distlab.data.readers.folders import by_class, read_picture
from distlab.data.splitting import hold_out
from distlab.workloads.settings import Settings
from distlab.workloads.workload import Classification, fingerprint

NAME = "Fashion-MNIST"
Pictures = tuple[torch.Tensor, torch.Tensor]


def classifier(width: int = 16, classes: int = 10) -> nn.Sequential:
    """Return lab 01's convolutional network: 28 by 28 pixels in, ten logits out."""
    return nn.Sequential(
        nn.Conv2d(1, width, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(width, 2 * width, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(2 * width * 7 * 7, 4 * width),
        nn.ReLU(),
        nn.Linear(4 * width, classes),
    )


def course_pictures(settings: Settings, *counts: int | None) -> tuple[str, list[Pictures]]:
    """Return the data's name, and its two splits. The stand-in serves only if it was asked for."""
    name, load = NAME, fashion.real
    if settings.data == stand_in.NAME:
        name, load = stand_in.NAME, fashion.generated
    try:
        return name, list(map(load, ("train", "test"), counts))
    except OSError as error:
        raise BadInput(
            f"{NAME} is not on this machine: {error}. Run `distlab data fetch fashion`, or train "
            f"on generated pictures with --data {stand_in.NAME}."
        ) from None


class Fashion(Classification):
    baseline_name = "a linear model"
    batch_size, epochs, learning_rate = 128, 3, 3e-3

    def __init__(self, settings: Settings) -> None:
        self.width, self.classes = settings.choose(16, 64, 256), 10
        if settings.own_data:
            self.train, self.test = self._own(Path(settings.own_data))
            self.epochs = max(3, -(-20_000 // len(self.train[0]))) if not settings.quick else 3
        else:
            counts = (6000, 1000) if settings.quick else (None, None)
            self.data_name, (self.train, self.test) = course_pictures(settings, *counts)
        self.train_samples, self.test_samples = len(self.train[0]), len(self.test[0])

    def _own(self, folder: Path) -> list[Pictures]:
        """Read the user's pictures, in grey at 28 by 28 pixels."""
        paths, labels = by_class(folder)
        small = [read_picture(path).convert("L").resize((28, 28)).tobytes() for path in paths]
        self.sides, self.classes = hold_out(small, share=0.2, most=10_000), max(labels) + 1
        self.data_sha256 = fingerprint((labels[index], small[index]) for index in self.order())
        pixels = torch.frombuffer(bytearray().join(small), dtype=torch.uint8).view(-1, 1, 28, 28)
        trained = pixels[self.sides.train].float()
        images = (pixels - trained.mean()) / (trained.std() + 1e-6)
        return [(images[side], torch.tensor(labels)[side]) for side in self.sides]

    def model(self) -> nn.Module:
        return classifier(self.width, self.classes)

    def batch(self, indices: list[int], held_out: bool) -> tuple[torch.Tensor, ...]:
        return tuple(tensor[indices] for tensor in (self.test if held_out else self.train))

    def loss(self, model: nn.Module, *batch: torch.Tensor) -> tuple[torch.Tensor, float]:
        images, labels = batch
        return F.cross_entropy(model(images), labels, reduction="sum"), len(labels)

    def score(self, model: nn.Module, *batch: torch.Tensor) -> int:
        images, labels = batch
        return int((model(images).argmax(1) == labels).sum())

    def baseline(self) -> float:
        """Score logistic regression on the pixels, after 1,000 steps of gradient descent."""
        pixels, labels = self.train[0].flatten(1), F.one_hot(self.train[1], self.classes).float()
        weight, bias = torch.zeros(pixels.shape[1], labels.shape[1]), torch.zeros(labels.shape[1])
        batches = torch.randint(
            len(pixels), (1000, 256), generator=torch.Generator().manual_seed(0)
        )
        for step, rows in enumerate(batches):
            inputs, rate = pixels[rows], 0.1 * (1 - step / len(batches))
            error = (inputs @ weight + bias).softmax(1) - labels[rows]
            weight -= rate * inputs.T @ error / len(rows)
            bias -= rate * error.mean(0)
        guesses = (self.test[0].flatten(1) @ weight + bias).argmax(1)
        return int((guesses == self.test[1]).sum()) / self.test_samples


WORKLOAD = Fashion
