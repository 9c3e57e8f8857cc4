"""Follow a training program from batch to step. Recording and replaying both build on this."""

import os
import threading
import weakref
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

from distlab.diagnosis.compare.records import Observed, Step
from distlab.diagnosis.compare.tape import Tape
from distlab.machine import this_rank
from distlab.probes import journal, parameters, training, writes
from distlab.probes.compare import draws, neutral, weights
from distlab.probes.compare.batches import Batches
from distlab.probes.compare.packing import pack
from distlab.probes.patching import around

#: A data set's number, and that of a loader on it.
LoaderKey = tuple[int, int]
Tensors = dict[str, torch.Tensor]
HALF = (torch.float16, torch.bfloat16)


class Follower(ABC):
    def __init__(self, tape: Tape, rank: int, steps: int) -> None:
        self.tape, self.rank, self.seen = tape, rank, Observed()
        self.names, self.draws = weights.Names(), draws.Draws(self.seen, self._drawn)
        self.loaders: weakref.WeakKeyDictionary[DataLoader, LoaderKey] = weakref.WeakKeyDictionary()
        self.batches = self.backwards = 0
        self._steps, self._pid = steps, os.getpid()
        self._draws = self._backwards_before = 0
        self._gradients: Tensors = {}
        self._rates: dict[int, float] = {}
        self._schedulers: list[LRScheduler] = []

    @abstractmethod
    def iterate(self, loader: DataLoader, key: str, original: Any) -> Iterator[Any]:
        """Return the batches of a pass that may be for training. `key` is the same in both runs."""

    @abstractmethod
    def met(self, module: nn.Module, key: str, tensors: Tensors) -> None:
        """A module is about to be called for the first time."""

    @abstractmethod
    def drawn(self, tensor: torch.Tensor, backward: int, number: int) -> None:
        """The program has drawn a random tensor, on the way to this backward pass."""

    @abstractmethod
    def starting(self, loose: Tensors) -> None:
        """The first step is about to change these parameters, which belong to no module."""

    @abstractmethod
    def stepped(self, step: Step, held: Tensors, gradients: Tensors) -> Step:
        """An optimizer has taken a step. Return what to report of it."""

    def put(self, value: object, *name: object) -> None:
        try:
            (aside := self.tape.path(self.rank, "aside")).write_bytes(pack(value))
            aside.rename(self.tape.path(self.rank, *name))
        except OSError as error:
            # Make room for the reason.
            for path in self.tape.folder.glob(f"{self.rank}-*"):
                path.unlink()
            self.refuse(
                f"its weights and batches can't be kept in {self.tape.folder.parent}: "
                f"{error.strerror}. Ask for fewer steps, or set TMPDIR"
            )

    def report(self) -> None:
        self.tape.path(self.rank, "observed").write_bytes(pack(self.seen))

    def stop(self) -> NoReturn:
        """End here, so that no `finally` block or exit handler saves a model of a few steps."""
        self.seen.stopped = True
        self.report()
        assert this_rank.finish_here
        this_rank.finish_here()

    def refuse(self, why: str) -> NoReturn:
        self.seen.refusal = why
        self.stop()

    def attach(self) -> None:
        draws.seed(max(self.rank, 0))
        neutral.neutralise(self.seen)
        training.on_steps(self._before_step, self._after_step, self._read_gradients)
        training.on_backward(self.before_backward, writes.include_safetensors)
        register_module_forward_pre_hook(self._calling)
        writes.listen(self._writing)
        self._follow_loaders()

        @around(LRScheduler, "__init__")
        def scheduled(original: Any, scheduler: LRScheduler, *args: Any, **kwargs: Any) -> None:
            original(scheduler, *args, **kwargs)
            self._schedulers.append(scheduler)

    def _follow_loaders(self) -> None:
        datasets: dict[int, tuple[int, Any]] = {}
        made: Counter[int] = Counter()
        passes: Counter[int] = Counter()

        @around(DataLoader, "__init__")
        def make(original: Any, loader: DataLoader, *args: Any, **kwargs: Any) -> None:
            original(loader, *args, **kwargs)
            number, _ = datasets.setdefault(id(loader.dataset), (len(datasets), loader.dataset))
            made[number] += 1
            self.loaders[loader] = number, made[number]

        @around(DataLoader, "__iter__")
        def iterate(original: Any, loader: DataLoader) -> Any:
            if self.draws.is_paused or os.getpid() != self._pid:  # a loader inside a data set
                return original(loader)
            if not torch.is_grad_enabled():
                return Batches(loader, self._paused(self.evaluate(loader, original), False))
            passes[line := zlib.crc32(ascii(journal.here()).encode())] += 1
            with self.draws.paused():
                batches = self.iterate(loader, f"{line}.{passes[line]}", original)
            return Batches(loader, self._paused(batches, True))

    def evaluate(self, loader: DataLoader, original: Any) -> Iterator[Any]:
        """Return the batches of a pass under `no_grad`."""
        with self.draws.paused():
            return original(loader)

    def _paused(self, batches: Iterator[Any], counted: bool) -> Iterator[Any]:
        while True:
            with self.draws.paused():
                if (batch := next(batches, batches)) is batches:
                    return
            if counted:
                self.batches += 1
                self.draws.begin()
            yield batch

    def _calling(self, module: nn.Module, _: object) -> None:
        if (
            not self.draws.is_paused
            and os.getpid() == self._pid
            and (new := self.names.meet(module))
        ):
            if any(tensor.is_cuda for tensor in new[1].values()):
                self.seen.neutralised.add("TF32")
            self.seen.low_precision |= any(tensor.dtype in HALF for tensor in new[1].values())
            self.met(module, *new)

    def _drawn(self, tensor: torch.Tensor) -> None:
        self._draws += 1
        if os.getpid() == self._pid and parameters.has_values(tensor):
            self.drawn(tensor, self.backwards, self._draws)

    def before_backward(self, _: object) -> None:
        self.backwards, self._draws = self.backwards + 1, 0

    def _before_step(self, optimizer: Optimizer) -> None:
        self._gradients, self._backwards_before = {}, self.backwards
        self._rates = parameters.rates(optimizer)
        self._read_gradients(optimizer)
        if self.batches and not self.seen.steps:
            held = self._held(optimizer)
            self.starting({name: held[name] for name in held if name in self.names.loose})

    def _held(self, optimizer: Optimizer) -> Tensors:
        return self.names.of(each for each in parameters.held_by(optimizer) if each.requires_grad)

    def _read_gradients(self, optimizer: Optimizer) -> None:
        if self.batches and any(each.grad is not None for each in parameters.held_by(optimizer)):
            held = self._held(optimizer).items()
            self._gradients |= {
                name: weights.folded(each.grad) for name, each in held if each.grad is not None
            }

    def _after_step(self, optimizer: Optimizer) -> None:
        if not self.batches:
            if self.backwards:
                self.refuse("its batches come from no DataLoader, so they can't be joined")
            return  # Horovod takes a step to fill the optimizer's state
        if self.backwards > self._backwards_before:  # in a closure, as under Lightning
            self._read_gradients(optimizer)
        self.draws.check()
        held = self._held(optimizer)
        step = Step(
            journal.here(),
            {name: self._rates[id(each)] for name, each in held.items() if id(each) in self._rates},
            self.batches,
            self.backwards,
            scheduled=max((each.last_epoch for each in self._schedulers), default=0),
        )
        self.seen.steps.append(self.stepped(step, held, self._gradients))
        if len(self.seen.steps) >= self._steps:
            self.stop()
        self.report()

    def _writing(self, path: Path, is_text: bool) -> None:
        on_main = os.getpid() == self._pid and threading.current_thread() is threading.main_thread()
        if self.seen.steps and on_main and not path.is_relative_to(self.tape.folder):
            is_old = False
            with suppress(OSError):
                is_old = path.stat().st_mtime < self.tape.began
            if is_old or not is_text:  # a new log does no harm
                self.seen.save = str(path)
                self.stop()
