"""The audit's view of data: the order that samplers give, and what the model gets.

Samples are compared as the model gets them, since ranks may rightly load one batch and split it.
"""

from collections import Counter
from typing import Any, Literal, NamedTuple

import torch
from torch import nn

from distlab.diagnosis.audit.records import DataParallel, Samples, Trained, Use
from distlab.diagnosis.records import Site
from distlab.probes import journal, parameters
from distlab.probes.audit import samples
from distlab.probes.audit.passes import COMPARED_BATCHES, Pass

#: So many samples are read in training, and again in evaluation.
READ_SAMPLES = 200_000
_KEPT_PASSES = _KEPT_SETS = 16
_KnownBy = Literal["content", "position"]


class _Call(NamedTuple):
    tensors: list[torch.Tensor]
    model: nn.Module
    site: Site


class DataAudit:
    def __init__(self) -> None:
        self._passes: dict[tuple[int, Site], Pass] = {}
        self._current: Pass | None = None
        self._sketched: Pass | None = None
        self._backwards = 0
        self._call: _Call | None = None
        self._read: Counter[Use] = Counter()
        self._sets: dict[tuple[Use, _KnownBy, Site], tuple[samples.Keys, Site]] = {}

    def began(self, dataset: Any, sampler: Any, workers: int | None) -> Pass:
        key = id(dataset), journal.here()
        if earlier := self._passes.pop(key, None):
            self._report(earlier)
        seed = seed if isinstance(seed := getattr(sampler, "seed", None), int) else None
        self._passes[key] = Pass(dataset, sampler, workers, key[1], seed)
        if len(self._passes) > _KEPT_PASSES:  # a program that makes a new data set for every epoch
            self._report(self._passes.pop(next(iter(self._passes))))
        return self._passes[key]

    def fetched(self, source: Pass, batch: Any) -> None:
        source.fetched(batch)
        source.scored |= not torch.is_grad_enabled()
        self._current = source
        self._forget_call()

    def exhausted(self) -> None:
        self._current = None

    def _forget_call(self) -> None:
        """Drop a call that has led to no backward pass, since its pass only evaluates."""
        if self._call and self._current and self._current.scored and not self._current.trained:
            self._call = None

    @property
    def inputs(self) -> list[torch.Tensor]:
        """What the model got for the coming backward pass, if that was seen."""
        return self._call.tensors if self._call else []

    @property
    def wants_inputs(self) -> bool:
        if (current := self._current) and not current.trained:
            return not current.scored or (
                not self._call and self._read["evaluation"] < READ_SAMPLES
            )
        return not self._call and (
            self._backwards < COMPARED_BATCHES or self._read["training"] < READ_SAMPLES
        )

    def model_called(self, module: nn.Module, arguments: Any) -> None:
        """Note a call of the model: the first module called after a batch or a backward pass."""
        current, tensors = self._current, samples.tensors_in(arguments)
        if current and not current.trained:
            current.scored = True
        if not tensors or next(module.parameters(), None) is None:
            return
        if torch.is_grad_enabled():
            self._call = _Call(tensors, module, journal.here())
        if torch.is_grad_enabled() and module.training:
            return
        if not (current and current.trained) and self._read["evaluation"] < READ_SAMPLES:
            self._read["evaluation"] += len(rows := samples.by_row(tensors))
            if current:  # it may yet turn out to be a teacher's call in training
                current.evaluated += rows
            else:
                self._note("evaluation", "content", journal.here(), rows)

    def backward(self, loss: Any) -> None:
        call, self._call, current = self._call, None, self._current
        self._backwards += 1
        if current:
            current.trained += 1
            self._sketched = self._sketched or current
        if not call:
            return
        if self._read["training"] < READ_SAMPLES:
            self._read["training"] += len(rows := samples.by_row(call.tensors))
            self._note("training", "content", current.site if current else call.site, rows)
            if current and current is self._sketched:
                current.samples += rows
        if self._backwards <= COMPARED_BATCHES:
            self._report_batch(call, loss)
        if self._backwards == 1 and (ranks := parameters.fsdp_ranks(call.model)):
            journal.write(DataParallel(ranks))

    def _report_batch(self, call: _Call, loss: Any) -> None:
        if all((tensor == tensor.flatten()[:1]).all() for tensor in call.tensors):
            return  # a constant input is a placeholder, not a sample
        # The same inputs with other targets give another loss. So would dropout.
        random = any(
            "Dropout" in type(layer).__name__ and getattr(layer, "p", 0)
            for layer in call.model.modules()
        )
        usable = type(loss) is torch.Tensor and loss.numel() == 1 and not random
        summed = samples.whole([loss.reshape(1)]) if usable else None
        journal.write(Trained(self._backwards, samples.whole(call.tensors), summed, call.site))

    def stepped(self, optimizer: int) -> None:
        if self._current:
            self._current.optimizer = self._current.optimizer or optimizer

    def finish(self) -> None:
        while self._passes:
            self._report(self._passes.pop(next(iter(self._passes))))
        for (use, known_by, _), (keys, site) in self._sets.items():
            journal.write(Samples(use, known_by, frozenset(keys.kept), keys.ceiling, site))

    def _report(self, source: Pass) -> None:
        journal.write(source.as_epoch())
        if source.use == "evaluation":
            self._note("evaluation", "content", source.site, source.evaluated)
        if source.use != "unknown":
            positions = samples.by_position(source.dataset, source.sampler)
            self._note(source.use, "position", source.site, positions)

    def _note(self, use: Use, known_by: _KnownBy, site: Site, keys: list[int]) -> None:
        """Keep all that is trained on in one set, and one for each line that evaluates."""
        name = use, known_by, () if use == "training" else site
        if keys and (name in self._sets or use == "training" or len(self._sets) < _KEPT_SETS):
            self._sets.setdefault(name, (samples.Keys(), site))[0].update(keys)
