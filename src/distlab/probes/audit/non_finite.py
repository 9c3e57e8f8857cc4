"""Watch for NaN and infinity at each stage of a step, on this rank's own side of each exchange."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from distlab.core import private
from distlab.diagnosis.audit.records import NonFinite, Stage
from distlab.diagnosis.records import Site
from distlab.probes import journal, parameters
from distlab.probes.training import Exchange

#: A loss that is NaN so many times in a row, up to the end, is no overflow that a scaler will cure.
HOPELESS = 8
_MOST_LOOKS, _MOST_REPORTS = 2000, 100


class _Look(NamedTuple):
    """A sum, which is finite only if its terms are. Reading it now would wait for the GPU."""

    total: torch.Tensor
    calls: int
    stage: Stage
    site: Site


class NonFiniteAudit:
    def __init__(self) -> None:
        self._looks: list[_Look] = []
        self._calls = self._step = self._reports = self._nans = 0
        self._backward_site: Site = ()
        self._loss_is_bad = self._is_spoiled = False
        self._first_nan: NonFinite | None = None
        #: Parameters that hold infinity on purpose, such as masks, by id.
        self._masks: set[int] = set()
        self._known: set[int] = set()

    def backward(self, loss: Any, inputs: list[torch.Tensor]) -> None:
        self._backward_site = journal.here()
        totals = _totals(each for each in private.tree_leaves(loss) if torch.is_tensor(each))
        value = sum(parameters.numbers(totals))
        self._nans = self._nans + 1 if math.isnan(value) else 0
        self._loss_is_bad = not math.isfinite(value)
        if not self._loss_is_bad:
            return
        # Inputs may hold infinity as a mask.
        in_input = any(tensor.isnan().any() for tensor in inputs if tensor.is_floating_point())
        stage: Stage = "input" if in_input else "loss"
        calls = 0 if in_input else self._calls
        self._looks[_MOST_LOOKS:] = [_Look(torch.tensor(value), calls, stage, self._backward_site)]
        if self._nans == 1:
            self._first_nan = NonFinite(
                self._step + 1, calls, stage, "skipped", self._backward_site
            )

    def exchanging(self, exchange: Exchange) -> None:
        gathers_weights = exchange.made_by == "fsdp" and exchange.operation == "all_gather"
        passes_on = (
            exchange.operation not in ("recv", "broadcast", "scatter") and not gathers_weights
        )
        if not passes_on or exchange.reduction in ("MIN", "MAX"):
            return
        if len(self._looks) < _MOST_LOOKS:
            site = journal.here()
            self._looks += (
                _Look(each, self._calls, "sent", site) for each in _totals(exchange.tensors)
            )
        self._calls += not exchange.is_routing  # which not every rank does equally often

    def before_step(self, optimizer: Optimizer) -> None:
        if id(optimizer) not in self._known:
            self._known.add(id(optimizer))
            odd = _not_finite(parameters.held_by(optimizer))
            self._masks |= {id(each) for each in odd if not parameters.local(each).isnan().any()}

    def after_step(self, optimizer: Optimizer, step: int) -> None:
        looks, calls = self._looks, self._calls
        self._looks, self._calls, self._step = [], 0, step
        if self._is_spoiled:
            return
        held = [each for each in parameters.held_by(optimizer) if id(each) not in self._masks]
        values = parameters.numbers([look.total for look in looks])
        bad = [look for look, value in zip(looks, values, strict=True) if not math.isfinite(value)]
        if not (spoiled := bool(_not_finite(held))) and not bad:
            return
        in_gradients = bool(_not_finite([each.grad for each in held if each.grad is not None]))
        seen = NonFinite(step, calls, "gradient" if in_gradients else "weights", "", journal.here())
        if bad:
            first = min(bad, key=lambda look: look.calls)
            seen = replace(seen, calls=first.calls, stage=first.stage, site=first.site)
        # A scaler tells a fused optimizer to skip. A program that cleans its gradients means to.
        handled = (
            in_gradients
            or hasattr(optimizer, "found_inf")
            or any(look.stage == "sent" and look.site == self._backward_site for look in bad)
        )
        if spoiled:
            seen = replace(seen, outcome="spoiled")
        elif self._loss_is_bad and not handled:
            seen = replace(seen, outcome="applied")
        self._is_spoiled, self._reports = spoiled, self._reports + 1
        if spoiled or self._reports <= _MOST_REPORTS:
            journal.write(seen)

    def finish(self) -> None:
        if self._first_nan and self._nans >= HOPELESS and not self._is_spoiled:
            journal.write(self._first_nan)


def _totals(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    own = (parameters.local(tensor) for tensor in tensors if tensor.is_floating_point())
    readable = (each for each in own if each.element_size() > 1 and parameters.has_values(each))
    return [each.sum(dtype=torch.promote_types(each.dtype, torch.float32)) for each in readable]


def _not_finite(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    if math.isfinite(sum(parameters.numbers(_totals(tensors)))):
        return []
    # A sum can also overflow.
    return [
        each for each in tensors if _totals([each]) and not parameters.local(each).isfinite().all()
    ]
