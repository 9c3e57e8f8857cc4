"""The audit's view of weights: which should be copies, and their checksums around each step.

Ranks may rightly hold different weights, as in a pipeline or a sharded layer. So a model counts as
replicated only on evidence: DDP, Horovod's optimizer, gradients that are all-reduced by hand, or a
DistributedSampler that feeds ranks which exchange nothing.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from distlab.core import private
from distlab.diagnosis.records import DataParallel, Group, Retracted, Site, Weights
from distlab.machine import this_rank
from distlab.probes import calls_torch, intercept, journal

_KEPT_MODELS = 8
_METRIC_ELEMENTS = 4
_INTEGERS = {1: torch.int8, 2: torch.int16}


@dataclass
class _Model:
    name: str
    group: Callable[[], Group]
    parameters: dict[str, torch.Tensor]
    steps: int = 0
    site: Site = field(default_factory=journal.here)
    moments: Counter[tuple[Group, int]] = field(default_factory=Counter)

    def report(self, updated: bool, last: bool = False) -> None:
        # Steps can't be matched by their number, since under join() ranks take unequal numbers of
        # them. The count of the group's collectives stays in step.
        group = self.group()
        place = group, calls_torch.issued[group]
        self.moments = Counter({place: self.moments[place] + 1})
        moment = () if last else (place[1], self.moments[place])
        sums = {name: _checksum(parameter) for name, parameter in self.parameters.items()}
        self.site = self.site if last else journal.here()
        journal.write(Weights(group, self.name, moment, self.steps, updated, sums, self.site))


def _checksum(tensor: torch.Tensor) -> int:
    """Add up a tensor's bits. Copies that have had the same updates agree in every bit."""
    flat = tensor.detach().reshape(-1)
    if not flat.untyped_storage().nbytes():
        return 0
    return int(flat.view(_INTEGERS.get(flat.element_size(), torch.int32)).sum())


def _plain(parameters: Iterable[tuple[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    kinds = (torch.nn.Parameter, torch.Tensor)
    return {
        name: tensor
        for name, tensor in parameters
        if tensor.requires_grad and type(tensor) in kinds
    }


class WeightsAudit:
    def __init__(self) -> None:
        #: Set by the audit of data, once batches come from a sampler that shards over all ranks.
        self.sharded_data = False
        self._models: list[_Model] = []
        self._made: Counter[Group] = Counter()
        self._of_optimizer: WeakKeyDictionary[Optimizer, list[_Model]] = WeakKeyDictionary()
        self._reduced: list[tuple[Group, int, int]] = []
        self._before_gradients = 0
        self._exchanges = False
        self._guessed: list[_Model] = []

    def ddp_made(self, ddp: DistributedDataParallel) -> None:
        if group := calls_torch.identify(ddp.process_group):
            named = ddp.module.named_parameters()
            self._add(
                lambda: group,
                _plain(pair for pair in named if pair[0] not in ddp.parameters_to_ignore),
            )
            journal.write(DataParallel(group.ranks))

    def called(self, call: intercept.Call) -> None:
        if not (group := calls_torch.identify(call.group)) or not call.tensors:
            return
        if call.operation == "all_reduce" and len(self._reduced) < 10_000:
            dense = (tensor for tensor in call.tensors if not tensor.is_sparse)
            self._reduced += [(group, tensor.data_ptr(), tensor.numel()) for tensor in dense]
        training = self.sharded_data or self._guessed
        if training and sum(tensor.numel() for tensor in call.tensors) > _METRIC_ELEMENTS:
            self._exchanges = True
            while self._guessed:
                journal.write(Retracted(self._guessed.pop().name))

    def after_backward(self) -> None:
        self._before_gradients = len(self._reduced)

    def before_step(self, optimizer: Optimizer) -> None:
        if optimizer not in self._of_optimizer:
            self._of_optimizer[optimizer] = self._recognise(optimizer)
        self._reduced.clear()
        self._before_gradients = 0
        for model in self._of_optimizer[optimizer]:
            model.steps += 1
            model.report(updated=False)

    def after_step(self, optimizer: Optimizer) -> None:
        for model in self._of_optimizer[optimizer]:
            model.report(updated=True)

    def finish(self) -> None:
        for model in self._models:
            model.report(updated=True, last=True)

    def _add(self, group: Callable[[], Group], parameters: dict[str, torch.Tensor]) -> _Model:
        self._made[key := group()] += 1
        self._models = self._models[1 - _KEPT_MODELS :]
        self._models.append(model := _Model(f"{key.name} {self._made[key]}", group, parameters))
        return model

    def _recognise(self, optimizer: Any) -> list[_Model]:
        given = [tensor for group in optimizer.param_groups for tensor in group["params"]]
        ids = set(map(id, given))
        if known := [
            model
            for model in self._models
            if not ids.isdisjoint(map(id, model.parameters.values()))
        ]:
            return known
        names = getattr(optimizer, private.HOROVOD_PARAMETER_NAMES, {})
        own = _plain(
            (names.get(tensor) or f"parameter {n} {tuple(tensor.shape)}", tensor)
            for n, tensor in enumerate(given)
        )
        if names and "horovod.torch" in sys.modules:
            from distlab.probes import calls_horovod

            process_set = getattr(getattr(optimizer, "process_set", None), "process_set_id", 0)
            model = self._add(lambda: calls_horovod.group(process_set), own)
        elif group := self._averaged_in(own.values()):
            model = self._add(lambda: group, own)
        else:
            if own and self.sharded_data and not self._exchanges and not self._made:
                everybody = Group("0", tuple(range(this_rank.world_size())))
                self._guessed.append(self._add(lambda: everybody, own))
                return self._guessed[-1:]
            return []
        journal.write(DataParallel(model.group().ranks))
        return [model]

    def _averaged_in(self, parameters: Iterable[torch.Tensor]) -> Group | None:
        """Return the group that all-reduced every gradient, singly or in one flat bucket."""
        gradients = [
            parameter.grad
            for parameter in parameters
            if parameter.grad is not None and not parameter.grad.is_sparse
        ]
        singly = {(gradient.data_ptr(), gradient.numel()) for gradient in gradients}
        for group in dict.fromkeys(group for group, _, _ in self._reduced) if gradients else ():
            reduced = {(start, size) for where, start, size in self._reduced if where == group}
            # Before backward has ended, an activation could have the bucket's size by chance.
            later = self._reduced[self._before_gradients :]
            buckets = {size for where, _, size in later if where == group}
            if singly <= reduced or sum(size for _, size in singly) in buckets:
                return group
        return None
