"""The audit's view of data: the order that samplers give, and what the model is trained on.

Samples are compared as the model gets them, since ranks may rightly load one batch and split it.
"""

import heapq
import sys
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import nn
from torch.utils import data

from distlab.core import private
from distlab.diagnosis.audit import SKETCH
from distlab.diagnosis.records import DataParallel, Epoch, Site, Trained
from distlab.probes import journal

COMPARED_BATCHES = 30
SKETCHED_SAMPLES = 200_000
_RANDOM = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


@dataclass
class Pass:
    """One iteration over a DataLoader, or over a DistributedSampler that is used by itself."""

    dataset: Any
    sampler: Any
    site: Site
    seed: int | None
    drawn: int = 0
    order: int = 0
    batches: int = 0
    trained: int = 0
    scored: bool = False
    optimizer: int = 0
    samples: list[int] = field(default_factory=list)

    def draw(self, indices: Any) -> None:
        self.drawn += len(indices) if isinstance(indices, list) else 1
        self.order = zlib.crc32(repr(indices).encode(), self.order)

    def report(self) -> None:
        use: Literal["training", "evaluation", "unknown"] = "unknown"
        if self.trained and self.trained >= self.batches / 2:
            use = "training"
        elif self.scored:
            use = "evaluation"
        distinct = set(self.samples)
        # Data with many repeats looks the same on every rank, however well it is sharded.
        telling = use == "training" and len(distinct) > 0.9 * len(self.samples)
        sharding = hasattr(self.sampler, "num_replicas")
        epoch = Epoch(
            dataset=id(self.dataset),
            length=len(self.dataset) if sharding else 0,
            site=self.site,
            sampler=type(self.sampler).__name__,
            shuffles=isinstance(self.sampler, _RANDOM)
            or getattr(self.sampler, "shuffle", 0) is True,
            shard=getattr(self.sampler, "rank", None) if sharding else None,
            seed=self.seed,
            drawn=self.drawn,
            order=self.order,
            use=use,
            optimizer=self.optimizer,
            sketch=frozenset(heapq.nsmallest(SKETCH, distinct) if telling else ()),
        )
        journal.write(epoch)


class DataAudit:
    def __init__(self) -> None:
        self._passes: dict[tuple[int, Site], Pass] = {}
        self._current: Pass | None = None
        self._sketched: Pass | None = None
        self._backwards = 0
        self._inputs: tuple[list[torch.Tensor], nn.Module, Site] | None = None

    def began(self, dataset: Any, sampler: Any) -> Pass:
        key = id(dataset), journal.here()
        if earlier := self._passes.pop(key, None):
            earlier.report()
        seed = getattr(sampler, "seed", None)
        self._passes[key] = Pass(dataset, sampler, key[1], seed if isinstance(seed, int) else None)
        if len(self._passes) > 16:  # a program that makes a new data set for every epoch
            self._passes.pop(next(iter(self._passes))).report()
        return self._passes[key]

    def fetched(self, source: Pass) -> None:
        source.batches += 1
        source.scored |= not torch.is_grad_enabled()
        self._current = source

    def exhausted(self) -> None:
        self._current = None

    @property
    def wants_inputs(self) -> bool:
        current = self._current
        if current and not current.trained and not current.scored:
            return True
        sketching = (
            current and current is self._sketched and len(current.samples) < SKETCHED_SAMPLES
        )
        return not self._inputs and (self._backwards < COMPARED_BATCHES or bool(sketching))

    def model_called(self, module: nn.Module, arguments: Any) -> None:
        """Note a call of the model: the first module called after a batch or a backward pass."""
        tensors = [
            leaf
            for leaf in private.tree_leaves(arguments)
            if type(leaf) is torch.Tensor and leaf.dim()
        ]
        if self._current and not self._current.trained:
            self._current.scored = True
        if torch.is_grad_enabled() and tensors and next(module.parameters(), None) is not None:
            self._inputs = (
                [tensor for tensor in tensors if tensor.layout == torch.strided],
                module,
                journal.here(),
            )

    def backward(self, loss: Any) -> None:
        inputs, self._inputs, current = self._inputs, None, self._current
        self._backwards += 1
        if current:
            current.trained += 1
            self._sketched = self._sketched or current
        if not inputs or not inputs[0]:
            return
        tensors, module, site = inputs
        rows = [_bytes_by_row(tensor) for tensor in tensors if tensor.numel()]
        if current and current is self._sketched:
            alike = [row for row in rows if len(row) == len(rows[0])]
            current.samples += map(_checksum, zip(*alike, strict=True))
        # A constant input is a placeholder, not a sample.
        if self._backwards <= COMPARED_BATCHES and any(
            (tensor != tensor.flatten()[:1]).any() for tensor in tensors
        ):
            # The same inputs with other targets give another loss. So would dropout.
            random = any(
                "Dropout" in type(layer).__name__ and getattr(layer, "p", 0)
                for layer in module.modules()
            )
            usable = type(loss) is torch.Tensor and loss.numel() == 1 and not random
            summed = _checksum(_bytes_by_row(loss.reshape(1))) if usable else None
            journal.write(Trained(self._backwards, _checksum(rows), summed, site))
        if self._backwards == 1 and (ranks := _fsdp_ranks(module)):
            journal.write(DataParallel(ranks))

    def stepped(self, optimizer: int) -> None:
        if self._current:
            self._current.optimizer = self._current.optimizer or optimizer

    def finish(self) -> None:
        while self._passes:
            self._passes.pop(next(iter(self._passes))).report()


def _bytes_by_row(tensor: torch.Tensor) -> Any:
    flat = (
        tensor.detach()
        .cpu()
        .resolve_conj()
        .reshape(-1)
        .clone(memory_format=torch.contiguous_format)
    )
    return flat.view(torch.uint8).numpy().reshape(len(tensor), -1)


def _checksum(pieces: Iterable[Any]) -> int:
    total = 0
    for piece in pieces:
        total = zlib.crc32(piece, total)
    return total


def _fsdp_ranks(module: nn.Module) -> tuple[int, ...]:
    """Return the data-parallel ranks of an FSDP model, or none for any other model."""
    for part in module.modules():
        if type(part).__name__ == "FullyShardedDataParallel":
            return tuple(dist.get_process_group_ranks(part.process_group))  # type: ignore[arg-type]
        if isinstance(part, getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())):
            private.FSDP_AUDIT.require()
            if not (group := getattr(private.fsdp_state(part), private.FSDP_GROUP)):
                continue
            return tuple(sorted(group.mesh_info.mesh.mesh.flatten().tolist()))
    return ()
