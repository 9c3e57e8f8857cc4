"""What the audit notes of one pass over a data set."""

import zlib
from dataclasses import dataclass, field
from typing import Any

from torch.utils import data

from distlab.diagnosis.audit.records import Epoch, Use, WorkerShare
from distlab.diagnosis.records import Site
from distlab.probes.audit import samples

#: Of a stream's first two workers, so many batches and samples are compared.
COMPARED_BATCHES, COMPARED_SAMPLES = 30, 50_000
_RANDOM = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


@dataclass
class _Worker:
    batches: list[int] = field(default_factory=list)
    samples: list[int] = field(default_factory=list)

    def add(self, batch: Any) -> None:
        if len(self.samples) < COMPARED_SAMPLES and (tensors := samples.tensors_in(batch)):
            self.samples += samples.by_row(tensors)
            if len(self.batches) < COMPARED_BATCHES:
                self.batches.append(samples.whole(tensors))


@dataclass
class Pass:
    """One iteration over a DataLoader, or over a DistributedSampler that is used by itself."""

    dataset: Any
    sampler: Any
    workers: int | None
    site: Site
    seed: int | None
    drawn: int = 0
    order: int = 0
    batches: int = 0
    trained: int = 0
    scored: bool = False
    optimizer: int = 0
    #: Checksums of the model's inputs: those that led to a backward pass, and the others.
    samples: list[int] = field(default_factory=list)
    evaluated: list[int] = field(default_factory=list)
    _first_workers: tuple[_Worker, _Worker] = field(default_factory=lambda: (_Worker(), _Worker()))

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, data.IterableDataset)

    @property
    def use(self) -> Use:
        if self.trained and self.trained >= self.batches / 2:
            return "training"
        return "evaluation" if self.scored else "unknown"

    def draw(self, indices: Any) -> None:
        self.drawn += len(indices) if isinstance(indices, list) else 1
        self.order = zlib.crc32(repr(indices).encode(), self.order)

    def fetched(self, batch: Any) -> None:
        # Workers take turns, as long as they all have batches.
        workers = self.workers or 0
        if self.is_stream and workers > 1 and (worker := self.batches % workers) < 2:
            self._first_workers[worker].add(batch)
        self.batches += 1

    def as_epoch(self) -> Epoch:
        sharding = hasattr(self.sampler, "num_replicas")
        shares = [
            WorkerShare(tuple(worker.batches), samples.sketch(worker.samples))
            for worker in self._first_workers
            if worker.batches
        ]
        return Epoch(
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
            use=self.use,
            optimizer=self.optimizer,
            sketch=samples.sketch(self.samples if self.use == "training" else []),
            stream=self.is_stream,
            workers=self.workers,
            shares=tuple(shares),
        )
