"""What the shared loop needs to know about a workload."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import torch
from torch import nn

from distlab.core.findings import BadInput
from distlab.data.splitting import Split
from distlab.workloads.settings import Settings, lacking


class Workload(ABC):
    """A model with its data. Samples go by index, so that ranks can share them out."""

    metric_name: str
    baseline_name: str
    higher_is_better = True
    #: The global batch, and how long the learning rate takes to fall.
    batch_size: int
    epochs: int
    learning_rate: float
    train_samples: int
    test_samples: int
    #: Held-out samples are scored in these same batches, whatever the number of ranks.
    test_batch_size = 250
    #: A hash of data from files, so that a checkpoint is not used with other data.
    data_sha256: str | None = None
    #: What tells this data from any other, where `data_sha256` does not.
    data_name: str | None = None
    #: Where samples have an order of their own: the places of those trained on, and those held out.
    sides: Split[list[int]]

    @property
    def data(self) -> str:
        """Name the data, for checkpoints and results."""
        return self.data_name or f"the data with SHA-256 {self.data_sha256}"

    def order(self) -> list[int]:
        return [*self.sides.train, *self.sides.test]

    @abstractmethod
    def __init__(self, settings: Settings) -> None: ...

    @abstractmethod
    def model(self) -> nn.Module: ...

    @abstractmethod
    def batch(self, indices: list[int], held_out: bool) -> tuple[Any, ...]:
        """Return the samples, on the CPU."""

    @abstractmethod
    def loss(self, model: nn.Module, *batch: Any) -> tuple[torch.Tensor, float]:
        """Return the sum of the losses and their count. The loop takes the mean."""

    @abstractmethod
    def score(self, model: nn.Module, *batch: Any) -> Any:
        """Return the little that `metrics` needs to know about one held-out batch."""

    @abstractmethod
    def metrics(self, scores: list[Any]) -> dict[str, float]:
        """Return the metrics by name. `metric_name` is the one that counts."""

    @abstractmethod
    def baselines(self) -> dict[str, float]:
        """Return the metrics of something simple, which the model should beat."""

    def sample(self, model: nn.Module) -> str | None:
        """Return something that the trained model makes, to print."""
        return None


class Classification(Workload):
    """Its score for a batch is how many it got right."""

    metric_name = "accuracy"

    def metrics(self, scores: list[int]) -> dict[str, float]:
        return {self.metric_name: sum(scores) / self.test_samples}

    def baselines(self) -> dict[str, float]:
        return {self.metric_name: self.baseline()}

    @abstractmethod
    def baseline(self) -> float: ...


def fingerprint(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(repr(part).encode())
    return digest.hexdigest()


def load(name: str, quick: bool = False, size: str = "small") -> Workload:
    """Return a workload with its default data, to look at or to time."""
    return build(Settings(name, quick=quick, size=size))


def build(settings: Settings) -> Workload:
    if problem := lacking(settings.workload):
        raise BadInput(problem)
    try:
        module = import_module(f"distlab.workloads.{settings.workload}")
    except (ImportError, RuntimeError, OSError) as error:
        why = f"{settings.workload}'s packages don't load: {str(error).splitlines()[0]}."
        raise BadInput(f"{why} Were they built for this torch, {torch.__version__}?") from None
    return module.WORKLOAD(settings)
