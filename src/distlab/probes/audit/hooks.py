"""Attach the audit to torch, and pass what happens on to its parts."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils import data

from distlab.core import private
from distlab.diagnosis.audit.records import AuditStopped, Wrote
from distlab.machine import this_rank
from distlab.probes import calls_torch, journal, training, writes
from distlab.probes.audit.data import DataAudit
from distlab.probes.audit.non_finite import NonFiniteAudit
from distlab.probes.audit.passes import Pass
from distlab.probes.audit.steps import StepsAudit
from distlab.probes.audit.weights import WeightsAudit
from distlab.probes.patching import around, never_compile

MOST_FILES = 10_000


class _Audit:
    def __init__(self) -> None:
        self._forget()
        self._module_call = nn.Module.__call__

        def first_call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return self._module_call(module, *args, **kwargs)
            self.expect_no_model()
            self.safely(self._model_called, module, (args, kwargs))
            result = self._module_call(module, *args, **kwargs)
            self.safely(self._expect_model)
            return result

        never_compile(first_call)
        self._first_call = first_call

    def _forget(self) -> None:
        self.steps, self.data, self.non_finite = StepsAudit(), DataAudit(), NonFiniteAudit()
        self.weights = WeightsAudit()
        self._written: set[Path] = set()
        self._working = False

    def begin(self, earlier: Mapping[DistributedDataParallel, str]) -> None:
        self._working = True
        for ddp, name in earlier.items():
            self.safely(self.weights.ddp_made, ddp, name)
            for hook, _ in getattr(ddp, private.DDP_HOOKS, ()):
                self.safely(self.weights.hooked, ddp, hook)
        self.safely(self._expect_model)

    def finish(self) -> None:
        for part in (self.data, self.weights, self.steps, self.non_finite):
            self.safely(part.finish)
        self.expect_no_model()
        self._forget()

    @torch.compiler.disable
    def safely(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Run an action of the audit. If it fails, the audit stops and the program goes on."""
        if not self._working or not journal.is_open():
            return None
        try:
            if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
                raise RuntimeError("a CUDA graph hides the steps that it replays")
            return action(*arguments)
        except Exception as error:
            self._working = False
            journal.write(AuditStopped(f"It failed with {error!r}."))

    def _expect_model(self) -> None:
        """Catch the next call of a module. A lasting hook would slow and change every call."""
        if self.data.wants_inputs:
            nn.Module.__call__ = self._first_call  # type: ignore[method-assign]

    @torch.compiler.disable
    def expect_no_model(self) -> None:
        if nn.Module.__call__ is self._first_call:
            nn.Module.__call__ = self._module_call  # type: ignore[method-assign]

    def _model_called(self, module: nn.Module, arguments: Any) -> None:
        self.weights.has_begun = True
        self.data.model_called(module, arguments)

    def _before_backward(self, loss: Any) -> None:
        self.weights.before_backward()
        self.steps.backward(loss)
        self.non_finite.backward(loss, self.data.inputs)
        self.data.backward(loss)

    def _after_backward(self) -> None:
        self.weights.after_backward(self.steps.reached)
        writes.include_safetensors()
        self._expect_model()

    def _before_step(self, optimizer: Optimizer) -> None:
        self.data.stepped(self.steps.before(optimizer))
        self.non_finite.before_step(optimizer)
        self.weights.before_step(optimizer)

    def _after_step(self, optimizer: Optimizer) -> None:
        self.non_finite.after_step(optimizer, self.steps.after(optimizer))
        self.weights.after_step(optimizer)

    def _exchanging(self, exchange: training.Exchange) -> None:
        self.weights.exchanging(exchange)
        self.non_finite.exchanging(exchange)

    def _writing(self, path: Path) -> None:
        if path not in self._written and len(self._written) < MOST_FILES:
            self._written.add(path)
            journal.write(Wrote(str(path), journal.here()))

    def watch_training(self) -> None:
        def safe(action: Callable[..., Any]) -> Callable[..., Any]:
            return partial(self.safely, action)

        training.on_steps(safe(self._before_step), safe(self._after_step))
        training.on_backward(safe(self._before_backward), safe(self._after_backward))
        training.on_exchange(safe(self._exchanging))
        calls_torch.on_ddp.append(safe(lambda ddp: self.weights.ddp_made(ddp)))
        writes.listen(lambda path, _: self.safely(self._writing, path))

        @around(DistributedDataParallel, "register_comm_hook")
        def register(original: Any, ddp: DistributedDataParallel, *args: Any, **kwargs: Any) -> Any:
            self.safely(self.weights.hooked, ddp, kwargs.get("hook", args[-1] if args else None))
            return original(ddp, *args, **kwargs)

    def watch_loading(self) -> None:
        passes: WeakKeyDictionary[object, Pass | None] = WeakKeyDictionary()
        starting: list[Pass | None] = []
        loading = [False]

        def begin(loader: data.DataLoader) -> Pass:
            sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
            return self.data.began(loader.dataset, sampler, loader.num_workers)

        def fetch(source: Pass | None, batch: Any = None) -> None:
            self.weights.has_begun = True
            if source:
                self.data.fetched(source, batch)
                self.weights.sharded_data |= (
                    getattr(source.sampler, "num_replicas", 0) == this_rank.world_size()
                )
                self._expect_model()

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
            self.expect_no_model()  # transforms are modules
            try:
                batch = original(iterator)
            except StopIteration:
                self.data.exhausted()
                self.safely(self._expect_model)
                raise
            self.safely(fetch, passes.get(iterator), batch)
            return batch

        @around(data.DistributedSampler, "__iter__")
        def shard(original: Any, sampler: Any) -> Any:
            indices = list(original(sampler))
            if not loading[0] and (
                source := self.safely(self.data.began, sampler.dataset, sampler, None)
            ):
                source.draw(indices)
                self.safely(fetch, source)
            return iter(indices)


@cache
def _installed() -> _Audit:
    audit = _Audit()
    audit.watch_training()
    audit.watch_loading()
    return audit


def start(earlier: Mapping[DistributedDataParallel, str] | None = None) -> Callable[[], None]:
    """Audit this rank until the result is called. `earlier` has the DDP models that exist already,
    each with a name that all its ranks agree on."""
    if private.AUDIT.problem:
        journal.write(AuditStopped(private.AUDIT.problem))
        return lambda: None
    _installed().begin(earlier or {})
    return _installed().finish
