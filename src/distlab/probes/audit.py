"""Attach the audit to torch. It reads, and never draws a random number or calls a collective."""

from collections.abc import Callable
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils import data

from distlab.core import private
from distlab.diagnosis.records import AuditStopped
from distlab.machine import this_rank
from distlab.probes import calls_torch, intercept, journal
from distlab.probes.audit_data import DataAudit, Pass
from distlab.probes.audit_weights import WeightsAudit
from distlab.probes.patching import around


class _Audit:
    def __init__(self) -> None:
        self.weights, self.data = WeightsAudit(), DataAudit()
        self._working = True
        self._module_call = nn.Module.__call__

    def safely(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Run an action of the audit. If it fails, the audit stops and the program goes on."""
        if not self._working or not journal.is_open() or torch.compiler.is_compiling():
            return None
        try:
            return action(*arguments)
        except Exception as error:
            self._working = False
            journal.write(AuditStopped(f"It failed with {error!r}."))

    def expect_model(self) -> None:
        """Catch the next call of a module. A lasting hook would slow and change every call."""

        def once(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling():
                nn.Module.__call__ = self._module_call  # type: ignore[method-assign]
                self.safely(self.data.model_called, module, (args, kwargs))
            result = self._module_call(module, *args, **kwargs)
            if not torch.compiler.is_compiling() and self.data.wants_inputs:
                self.expect_model()
            return result

        if self._working and self.data.wants_inputs:
            nn.Module.__call__ = once  # type: ignore[method-assign]

    def watch_training(self) -> None:
        depth, numbers = [0], count(1)
        known: WeakKeyDictionary[Optimizer, int] = WeakKeyDictionary()

        def before(optimizer: Optimizer) -> None:
            self.data.stepped(known.setdefault(optimizer, next(numbers)))
            self.weights.before_step(optimizer)

        # Horovod's optimizer and ZeRO's call another one's step from inside their own.
        def entering(optimizer: Optimizer, *_: Any) -> None:
            depth[0] += 1
            if depth[0] == 1:
                self.safely(before, optimizer)

        def leaving(optimizer: Optimizer, *_: Any) -> None:
            depth[0] -= 1
            if depth[0] == 0:
                self.safely(self.weights.after_step, optimizer)

        register_optimizer_step_pre_hook(entering)
        register_optimizer_step_post_hook(leaving)
        calls_torch.on_ddp.append(lambda ddp: self.safely(self.weights.ddp_made, ddp))
        intercept.listen(lambda call: self.safely(self.weights.called, call))

        @around(torch.autograd, "backward")
        def backward(original: Any, *args: Any, **kwargs: Any) -> None:
            if private.backward_id() != -1:  # a checkpointed part of a larger pass
                return original(*args, **kwargs)
            self.safely(self.data.backward, args[0] if args else None)
            original(*args, **kwargs)
            self.weights.after_backward()
            self.safely(self.expect_model)

    def watch_loading(self) -> None:
        passes: WeakKeyDictionary[object, Pass | None] = WeakKeyDictionary()
        starting: list[Pass | None] = []
        loading = [False]

        def begin(loader: data.DataLoader) -> Pass:
            sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
            return self.data.began(loader.dataset, sampler)

        def fetch(source: Pass | None) -> None:
            if source:
                self.data.fetched(source)
                self.weights.sharded_data |= (
                    getattr(source.sampler, "num_replicas", 0) == this_rank.world_size()
                )
                self.expect_model()

        def within_loader(original: Any, *args: Any) -> Any:
            outer, loading[0] = loading[0], True
            try:
                return original(*args)
            finally:
                loading[0] = outer

        @around(data.DataLoader, "__iter__")
        def iterate(original: Any, loader: data.DataLoader) -> Any:
            # With workers, an iterator draws its first batches while it is being made.
            starting.append(self.safely(begin, loader))
            try:
                passes[iterator := within_loader(original, loader)] = starting[-1]
            finally:
                starting.pop()
            return iterator

        @around(*private.next_indices.place)
        def next_index(original: Any, iterator: Any) -> Any:
            indices = within_loader(original, iterator)
            if source := starting[-1] if starting else passes.get(iterator):
                self.safely(source.draw, indices)
            return indices

        @around(*private.next_batch.place)
        def next_batch(original: Any, iterator: Any) -> Any:
            nn.Module.__call__ = self._module_call  # type: ignore[method-assign]  # transforms are modules
            try:
                batch = original(iterator)
            except StopIteration:
                self.data.exhausted()
                self.safely(self.expect_model)
                raise
            self.safely(fetch, passes.get(iterator))
            return batch

        @around(data.DistributedSampler, "__iter__")
        def shard(original: Any, sampler: Any) -> Any:
            indices = list(original(sampler))
            if not loading[0] and (
                source := self.safely(self.data.began, sampler.dataset, sampler)
            ):
                source.draw(indices)
                self.safely(fetch, source)
            return iter(indices)


def start() -> Callable[[], None]:
    """Audit this rank from now on. Call the result when its code has ended."""
    if private.AUDIT.problem:
        journal.write(AuditStopped(private.AUDIT.problem))
        return lambda: None
    audit = _Audit()
    audit.watch_training()
    audit.watch_loading()
    audit.expect_model()

    def finish() -> None:
        audit.safely(audit.data.finish)
        audit.safely(audit.weights.finish)

    return finish
