"""The other ranks, whether torch.distributed or Horovod joins them, or there are none."""

import sys
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.distributed as dist


@dataclass(frozen=True)
class World:
    engine: Literal["torch", "horovod", "alone"] = "alone"
    rank: int = 0
    size: int = 1

    @staticmethod
    def current() -> "World":
        if dist.is_initialized():
            return World("torch", dist.get_rank(), dist.get_world_size())
        if (hvd := sys.modules.get("horovod.torch")) and hvd.is_initialized():
            return World("horovod", hvd.rank(), hvd.size())
        return World()

    def gather(self, value: Any) -> list[Any]:
        """Return every rank's value, in rank order, on every rank."""
        if self.size == 1:
            return [value]
        if self.engine == "horovod":
            # Horovod pairs calls by name, and its default is the value's type.
            return sys.modules["horovod.torch"].allgather_object(value, name="distlab.gather")
        values = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def add(self, *numbers: float) -> list[float]:
        """Return the sum over ranks of each number, in one collective."""
        total = torch.tensor(numbers, dtype=torch.float64)
        if self.engine == "horovod":
            hvd = sys.modules["horovod.torch"]
            total = hvd.allreduce(total, op=hvd.Sum, name="distlab.add")
        elif self.size > 1:
            total = total.cuda() if dist.get_backend() == "nccl" else total
            dist.all_reduce(total)
        return total.tolist()

    def warn(self, message: str) -> None:
        """Say once what every rank knows."""
        if self.rank == 0:
            print(message, file=sys.stderr, flush=True)
