"""The audit's view of weights: which should be one model, and their checksums around each step.

Ranks may rightly hold different weights, as in a pipeline or an expert layer. So parameters count
as one model only on evidence: see `Basis`.
"""

import sys
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from distlab.core import private
from distlab.diagnosis.audit.records import Basis, DataParallel, Retracted, Weights
from distlab.diagnosis.records import Group, Site
from distlab.machine import this_rank
from distlab.probes import calls_torch, journal, parameters
from distlab.probes.audit.exchanges import Exchanges
from distlab.probes.training import Exchange

_KEPT_MODELS = 16


@dataclass(eq=False)
class _Model:
    name: str
    basis: Basis
    group: Callable[[], Group]
    tensors: dict[str, torch.Tensor]
    steps: int = 0
    retracted: bool = False
    site: Site = field(default_factory=journal.here)
    moments: Counter[tuple[Group, int]] = field(default_factory=Counter)

    def report(self, coming: Optimizer | None = None, last: bool = False) -> None:
        """Write the checksums: before the `coming` step, after a step, or for the `last` time."""
        if self.retracted or (self.basis == "sharded" and not coming):
            return
        # Steps can't be matched by their number, since under join() ranks take unequal numbers of
        # them. The count of the group's collectives stays in step.
        group = self.group()
        place = group, calls_torch.issued[group]
        self.moments = Counter({place: self.moments[place] + 1})
        self.site = self.site if last else journal.here()
        whole = {} if self.basis == "sharded" else self.tensors
        rates = parameters.rates(coming) if coming else {}
        weights = Weights(
            group,
            self.name,
            self.basis,
            moment=() if last else (place[1], self.moments[place]),
            step=self.steps,
            updated=not coming,
            sums=dict(zip(whole, parameters.checksums(whole.values()), strict=True)),
            rates={
                name: rates[id(each)] for name, each in self.tensors.items() if id(each) in rates
            },
            settings=_settings(coming) if coming and self.steps == 1 else 0,
            site=self.site,
        )
        journal.write(weights)

    def retract(self) -> None:
        self.retracted = True
        journal.write(Retracted(self.name))


@dataclass
class _Holding:
    """The models that an optimizer steps, and the ids of the parameters that have been placed."""

    models: list[_Model]
    placed: set[int]
    steps: int = 0


class WeightsAudit:
    def __init__(self) -> None:
        #: Whether a batch has been drawn, and whether from a sampler that shards over all ranks.
        self.has_begun = self.sharded_data = False
        self._exchanges = Exchanges()
        self._models: list[_Model] = []
        self._made: Counter[tuple[Group, Basis]] = Counter()
        self._ddps: weakref.WeakKeyDictionary[nn.Module, _Model] = weakref.WeakKeyDictionary()
        self._holdings: weakref.WeakKeyDictionary[Optimizer, _Holding] = weakref.WeakKeyDictionary()
        #: The ids of parameters that were in one backward pass with a wrapped model.
        self._companions: set[int] = set()

    def ddp_made(self, ddp: DistributedDataParallel, name: str = "") -> None:
        if group := calls_torch.identify(ddp.process_group):
            named = ddp.module.named_parameters()
            synchronised = _trained(
                pair for pair in named if pair[0] not in ddp.parameters_to_ignore
            )
            self._ddps[ddp] = self._add("synchronised", lambda: group, synchronised, name)
            journal.write(DataParallel(group.ranks))

    def hooked(self, ddp: DistributedDataParallel, hook: Any) -> None:
        if getattr(hook, "__name__", "") == "post_localSGD_hook" and ddp in self._ddps:
            journal.write(Retracted(self._ddps[ddp].name))  # its learning rates still count

    def exchanging(self, exchange: Exchange) -> None:
        alone = [model for model in self._models if model.basis in ("alone", "sampled")]
        weights = [tensor for model in alone for tensor in model.tensors.values()]
        if self._exchanges.add(exchange, self.has_begun, weights):
            for model in alone:
                model.retract()
                self._models.remove(model)

    def before_backward(self) -> None:
        self.has_begun = True
        self._exchanges.before_backward()

    def after_backward(self, reached: list[torch.Tensor]) -> None:
        if self._exchanges.after_backward():
            self._companions.update(map(id, reached))

    def before_step(self, optimizer: Optimizer) -> None:
        if optimizer not in self._holdings:
            self._holdings[optimizer] = _Holding(self._recognise(optimizer), set())
        (holding := self._holdings[optimizer]).steps += 1
        for model in holding.models:
            model.steps += 1
            model.report(coming=optimizer)

    def after_step(self, optimizer: Optimizer) -> None:
        holding = self._holdings[optimizer]
        for model in self._left_out(optimizer, holding):
            model.steps = holding.steps
            holding.models.append(model)
        self._exchanges.stepped()
        for model in holding.models:
            model.report()

    def finish(self) -> None:
        for model in self._models:
            model.report(last=True)

    def _add(
        self,
        basis: Basis,
        group: Callable[[], Group],
        tensors: dict[str, torch.Tensor],
        name: str = "",
    ) -> _Model:
        self._made[group(), basis] += not name
        name = f"{basis} {group().name} {name or self._made[group(), basis]}"
        self._models = [*self._models[1 - _KEPT_MODELS :], _Model(name, basis, group, tensors)]
        return self._models[-1]

    def _recognise(self, optimizer: Any) -> list[_Model]:
        held = parameters.held_by(optimizer)
        ids, wrapped = set(map(id, held)), self._wrapped()
        if known := [
            each for each in wrapped if not ids.isdisjoint(map(id, each.tensors.values()))
        ]:
            return known
        if sharded := self._sharded(held):
            return [sharded, *self._replicated_shards(held)]
        names = getattr(optimizer, private.HOROVOD_PARAMETER_NAMES, {})
        own = _trained(
            (names.get(tensor) or name, tensor) for name, tensor in _numbered(held).items()
        )
        if names and "horovod.torch" in sys.modules:
            from distlab.probes import calls_horovod

            process_set = getattr(getattr(optimizer, "process_set", None), "process_set_id", 0)
            model = self._add("synchronised", lambda: calls_horovod.group(process_set), own)
        elif group := self._exchanges.averaged_in(own.values()):
            model = self._add("synchronised", lambda: group, own)
        elif own and not wrapped and not self._exchanges.any and this_rank.world_size() > 1:
            everybody = Group("0", tuple(range(this_rank.world_size())))
            return [self._add("sampled" if self.sharded_data else "alone", lambda: everybody, own)]
        else:
            return []
        journal.write(DataParallel(model.group().ranks))
        return [model]

    def _wrapped(self) -> list[_Model]:
        return [model for model in self._models if model.basis in ("synchronised", "sharded")]

    def _sharded(self, held: list[torch.Tensor]) -> _Model | None:
        parts: list[Any] = list(filter(parameters.is_dtensor, held))
        ranks = parameters.mesh_ranks(parts[0].device_mesh) if parts else ()
        if not parts and self._exchanges.by_fsdp:
            for module in filter(parameters.is_fsdp1, _all_modules(parameters.models())):
                inside = set(map(id, module.parameters()))
                if parts := [tensor for tensor in held if id(tensor) in inside]:
                    ranks = parameters.fsdp_ranks(module)
                    break
        if len(ranks) < 2:
            return None
        group = Group("sharded", ranks)
        return self._add("sharded", lambda: group, {str(n): part for n, part in enumerate(parts)})

    def _replicated_shards(self, held: list[torch.Tensor]) -> list[_Model]:
        """Under hybrid sharding, ranks along the mesh's first dimension hold the same shards."""
        numbered: dict[str, Any] = _numbered(held)
        shards = {
            name: each
            for name, each in numbered.items()
            if parameters.is_dtensor(each) and each.placements[0].is_replicate()
        }
        if not shards or not self._exchanges.by_fsdp:
            return []
        group = calls_torch.identify(next(iter(shards.values())).device_mesh.get_group(0))
        return [self._add("synchronised", lambda: group, shards)] if group else []

    def _left_out(self, optimizer: Optimizer, holding: _Holding) -> list[_Model]:
        """Return the parameters that have just got their first gradient, if no wrapper has them."""
        held = parameters.held_by(optimizer)
        fresh = [each for each in held if id(each) not in holding.placed and each.grad is not None]
        holding.placed.update(map(id, fresh))
        if not fresh or not (wrapped := self._wrapped()) or self._exchanges.routed:
            return []
        known = {id(tensor) for model in self._models for tensor in model.tensors.values()}
        if not (strays := {id(each) for each in fresh if parameters.is_plain(each)} - known):
            return []
        models, found = parameters.models(), []
        names = {
            id(each): name for model in models for name, each in parameters.named(model).items()
        }

        def add(basis: Basis, group: Callable[[], Group], ids: set[int]) -> None:
            chosen = [(name, each) for name, each in _numbered(held).items() if id(each) in ids]
            labels = [names.get(id(each), name) for name, each in chosen]
            if len(set(labels)) < len(labels):
                labels = [
                    f"{label} ({name})" for label, (name, _) in zip(labels, chosen, strict=True)
                ]
            if chosen:
                tensors = dict(zip(labels, (each for _, each in chosen), strict=True))
                found.append(self._add(basis, group, tensors))

        for module in _all_modules(models):
            if module in self._ddps or parameters.is_fsdp1(module) or parameters.is_fsdp2(module):
                inside = strays & set(map(id, module.parameters()))
                strays -= inside
                if module in self._ddps:
                    ddp: Any = module
                    named = ddp.module.named_parameters()
                    kept = inside - {
                        id(each) for name, each in named if name in ddp.parameters_to_ignore
                    }
                    add("inside", self._ddps[module].group, kept)
                elif parameters.is_fsdp2(module) and (ranks := parameters.fsdp_ranks(module)):
                    add("inside", partial(Group, "sharded", ranks), inside)
        if hasattr(optimizer, private.HOROVOD_PARAMETER_NAMES) and holding.models:
            add("inside", holding.models[0].group, strays)
        elif not self._exchanges.mixed:
            add("outside", (holding.models or wrapped)[-1].group, strays & self._companions)
        return found


def _all_modules(models: list[nn.Module]) -> Iterable[nn.Module]:
    return (module for model in models for module in model.modules())


def _numbered(tensors: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    return {f"parameter {n} {tuple(tensor.shape)}": tensor for n, tensor in enumerate(tensors)}


def _trained(named: Iterable[tuple[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    return {name: each for name, each in named if each.requires_grad and parameters.is_plain(each)}


def _settings(optimizer: Optimizer) -> int:
    groups = [
        [value for value in group.values() if isinstance(value, int | float | tuple)]
        for group in optimizer.param_groups
    ]
    return zlib.crc32(ascii([type(optimizer).__name__, groups]).encode())
