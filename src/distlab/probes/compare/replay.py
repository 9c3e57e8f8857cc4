"""The run on one rank: take the ranks' joined batches, and measure the gaps to their gradients.

After each step it takes the ranks' weights. So rounding never adds up, and each step is a new test.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from distlab.diagnosis.compare.records import Observed, Step
from distlab.diagnosis.compare.tape import ALONE, Tape
from distlab.diagnosis.compare.verdict import SPLIT_MODEL
from distlab.probes.compare import batches, draws, weights
from distlab.probes.compare.follower import Follower, LoaderKey, Tensors
from distlab.probes.patching import around

_OTHER_LOOP = "on one rank it takes other batches or backward passes for a step"


class _Replay(Follower):
    """With `in_turns`, the ranks' batches come one after the other, and are not joined."""

    def __init__(self, tape: Tape, in_turns: bool) -> None:
        self._first: Observed = tape.get(0, "observed")
        super().__init__(tape, ALONE, len(self._first.steps))
        self._turns = tape.ranks if in_turns else 1
        self._lengths: dict[LoaderKey, int] = tape.get(0, "lengths") or {}
        self._batch_size: int | None = None
        self._starts_alike, self._is_same = True, False
        self.seen.accumulates_more = in_turns

    def attach(self) -> None:
        super().attach()

        # A schedule that is laid out by this must come out as long as the ranks'.
        @around(DataLoader, "__len__")
        def length(original: Any, loader: DataLoader) -> int:
            self.seen.counts_batches |= not self.batches
            key = self.loaders.get(loader, (-1, 0))
            on_its_data = (
                size for (dataset, _), size in self._lengths.items() if dataset == key[0]
            )
            found = self._lengths.get(key) or next(on_its_data, None)
            return found * self._turns if found else original(loader)

    def iterate(self, loader: DataLoader, key: str, original: Any) -> Iterator[Any]:
        if not self.tape.get(0, "pass", key):
            self.refuse("on one rank it reads a DataLoader that rank 0 of several does not")
        for number in count():
            parts = list(self.tape.of_all("batch", key, number).values())
            if not parts:
                return None if self.tape.get(0, "end", key) else self.refuse(_OTHER_LOOP)
            self._batch_size = batches.size_of(loader)
            self._is_same = len(parts) > 1 and len({samples for samples, _ in parts}) == 1
            if self._turns > 1:
                yield from (batches.join(loader, [part]) for part in parts)
                continue
            try:
                yield batches.join(loader, parts[:1] if self._is_same else parts)
            except batches.CannotJoin:
                self.refuse(
                    "the ranks' batches can't be joined. Their shapes differ, and they come whole "
                    "from the data set or from a random `collate_fn`"
                )

    def met(self, module: nn.Module, key: str, tensors: Tensors) -> None:
        if (recorded := self.tape.get(0, "module", key)) is not None:
            for name, tensor in tensors.items():
                weights.overwrite(tensor, recorded[name])
        elif any(tensor.requires_grad for tensor in tensors.values()):
            self.refuse(SPLIT_MODEL)

    def drawn(self, tensor: torch.Tensor, backward: int, number: int) -> None:
        parts = self.tape.of_all("draw", backward // self._turns, number)
        if self._turns > 1:
            parts = {rank: part for rank, part in parts.items() if rank == backward % self._turns}
        if (joined := draws.joined(list(parts.values()), tensor.shape)) is None:
            self.seen.other_randomness = True
        else:
            self.seen.neutralised.add("the steps' random draws")
            tensor.data.copy_(joined)

    def before_backward(self, loss: object) -> None:
        super().before_backward(loss)
        self.seen.same_batches |= self._is_same
        if self.backwards > self._first.steps[len(self.seen.steps)].backwards * self._turns:
            self.seen.accumulates_more = True
            self.refuse(_OTHER_LOOP)

    def starting(self, loose: Tensors) -> None:
        recorded = self.tape.get(0, "loose") or {}
        self._starts_alike = all(
            name in recorded and torch.equal(weights.whole(tensor), recorded[name])
            for name, tensor in loose.items()
            if tensor.grad is not None
        )

    def stepped(self, step: Step, held: Tensors, gradients: Tensors) -> Step:
        number, theirs = len(self.seen.steps) + 1, self._first.steps[len(self.seen.steps)]
        if step.backwards != theirs.backwards * self._turns or (
            self._turns == 1 and step.batches != theirs.batches
        ):
            self.refuse(_OTHER_LOOP)
        self.seen.batch_size = self.seen.batch_size or self._batch_size
        ranks = self.tape.of_all("step", number)
        shapes = {pair for own, _ in ranks.values() for pair in own.items()}
        if shapes != {(name, tensor.shape) for name, tensor in held.items()}:
            self.refuse("its optimizers hold other parameters on one rank, as with flat shards")
        gaps = {
            rank: [weights.gap(name, ours.get(name), gradients.get(name)) for name in own]
            for rank, (own, ours) in ranks.items()
        }
        for name, value in (self.tape.get(0, "weights", number) or {}).items():
            weights.overwrite(held[name], value)
        every = [gap for each in gaps.values() for gap in each]
        sizes = sum(gap.gg for gap in every), sum(gap.rr for gap in every)
        is_telling = any(sizes) and any(map(math.isfinite, sizes))
        return (
            replace(step, gaps=gaps) if is_telling and (number > 1 or self._starts_alike) else step
        )


def replay(tape: Tape, in_turns: bool, function: Callable[..., Any], *arguments: Any) -> None:
    (follower := _Replay(tape, in_turns)).attach()
    function(*arguments)
    follower.report()
