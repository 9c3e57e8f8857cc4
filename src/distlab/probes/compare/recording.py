"""The run on N ranks: keep each step's samples, gradients and weights."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from distlab.core import private
from distlab.diagnosis.compare.records import Step
from distlab.diagnosis.compare.tape import Tape
from distlab.diagnosis.compare.verdict import SPLIT_MODEL
from distlab.machine import this_rank
from distlab.probes import parameters, training
from distlab.probes.compare import weights
from distlab.probes.compare.batches import Keeping, Kept, size_of
from distlab.probes.compare.follower import HALF, Follower, LoaderKey, Tensors
from distlab.probes.compare.packing import pack
from distlab.probes.patching import around

MOST_BYTES = 4 << 30


class _Recording(Follower):
    def __init__(self, tape: Tape) -> None:
        super().__init__(tape, this_rank.rank(), tape.steps)
        self._lengths: dict[LoaderKey, int] = {}
        self._bytes = 0
        self._batch_size: int | None = None
        #: For each exchange of activations since the last batch or step, whether it routes them.
        self._exchanges: list[bool] = []

    def attach(self) -> None:
        super().attach()
        training.on_exchange(self._exchanging)

        @around(sys.modules["torch.multiprocessing.spawn"], "start_processes")
        def spawn(*_: Any, **__: Any) -> None:
            self.refuse("it starts its own ranks. Let it take them from torchrun's variables")

    def _exchanging(self, exchange: training.Exchange) -> None:
        self.seen.low_precision |= any(tensor.dtype in HALF for tensor in exchange.tensors)
        if self.batches and exchange.may_be_activations:
            self._exchanges.append(exchange.is_routing)

    def before_backward(self, loss: object) -> None:
        super().before_backward(loss)
        if any(self._exchanges):
            self.refuse(SPLIT_MODEL)
        self.seen.combines_activations |= bool(self._exchanges)

    def iterate(self, loader: DataLoader, key: str, original: Any) -> Iterator[Any]:
        if loader in self.loaders:
            with suppress(TypeError):  # a stream has no length
                self._lengths[self.loaders[loader]] = len(loader)
                self.put(self._lengths, "lengths")
        self.put(True, "pass", key)
        return self._kept(loader, _keeping(loader, original), key)

    def evaluate(self, loader: DataLoader, original: Any) -> Iterator[Any]:
        if not loader.persistent_workers:
            return super().evaluate(loader, original)
        with self.draws.paused():  # these workers may yet load for training
            return (kept.batch for kept in _keeping(loader, original))

    def _kept(self, loader: DataLoader, batches: Iterator[Kept], key: str) -> Iterator[Any]:
        for number, kept in enumerate(batches):
            try:
                batch, problem = pack(kept.batch), kept.problem
            except Exception as error:
                problem = str(error)
            if problem:
                self.refuse(f"its samples can't be pickled: {problem}")
            self._bytes += len(batch) + len(kept.samples)
            if self._bytes > MOST_BYTES:
                self.refuse(
                    f"a rank loads over {MOST_BYTES >> 31} GB of samples. Ask for fewer steps"
                )
            self.put((kept.samples, batch), "batch", key, number)
            self._batch_size = size_of(loader)
            self._exchanges.clear()
            yield kept.batch
        self.put(True, "end", key)

    def met(self, module: nn.Module, key: str, tensors: Tensors) -> None:
        if weights.is_split(module):
            self.refuse(SPLIT_MODEL)
        if any(map(parameters.is_fsdp1, module.modules())):
            self.refuse("the first FSDP flattens its parameters. FSDP2's `fully_shard` is covered")
        own = (
            each for each in tensors.values() if each.requires_grad and parameters.is_plain(each)
        )
        trained = self.names.of(own)
        self.seen.starts |= zip(trained, parameters.checksums(trained.values()), strict=True)
        self._keep(tensors, "module", key)

    def drawn(self, tensor: torch.Tensor, backward: int, number: int) -> None:
        self.put(tensor.cpu(), "draw", backward, number)

    def starting(self, loose: Tensors) -> None:
        self._keep(loose, "loose")

    def stepped(self, step: Step, held: Tensors, gradients: Tensors) -> Step:
        number = len(self.seen.steps) + 1
        self.put(({name: each.shape for name, each in held.items()}, gradients), "step", number)
        if number < self.tape.steps:
            self._keep(held, "weights", number)
        self.seen.batch_size = self.seen.batch_size or self._batch_size
        self._exchanges.clear()
        return step

    def _keep(self, tensors: Tensors, *name: object) -> None:
        wanted = {
            key: each
            for key, each in tensors.items()
            if parameters.is_dtensor(each) or not self.rank
        }
        values = {key: weights.whole(each) for key, each in wanted.items()}
        if not self.rank:
            self.put(values, *name)


def _keeping(loader: DataLoader, original: Any) -> Iterator[Kept]:
    loader.collate_fn = Keeping(collate := loader.collate_fn)
    try:
        return original(loader)
    finally:
        loader.collate_fn = collate


def record(tape: Tape, function: Callable[..., Any], *arguments: Any) -> None:
    recording = _Recording(tape)
    if private.COMPARISON.problem:
        recording.refuse(private.COMPARISON.problem.rstrip("."))
    recording.attach()
    function(*arguments)
    recording.report()
