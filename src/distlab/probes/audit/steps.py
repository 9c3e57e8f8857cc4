"""The audit's view of optimizers: how often they step, and whether they find gradients."""

import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer

from distlab.diagnosis.audit.records import Idle, Stepped
from distlab.probes import journal, parameters

#: The graph is walked in the first backward passes, and then in one of so many.
WALKED_FIRST, WALKED_EVERY = 30, 50
#: An optimizer that has learnt before counts as idle after so many steps without a gradient.
IDLE_STEPS = 3


@dataclass
class _Streak:
    """Steps in a row without a gradient, since the backward pass with the number `began`.

    The `witness` is a parameter that does get gradients, in case something else updates it.
    """

    idle: Idle
    began: int
    has_twins: bool
    witness: torch.Tensor
    checksum: list[int]
    length: int = 0


@dataclass
class _Stepper:
    number: int
    steps: int = 0
    backwards: int = 0
    had_gradients: bool = False
    streak: _Streak | None = None


class StepsAudit:
    def __init__(self) -> None:
        self._steppers: list[_Stepper] = []
        self._of_optimizer: weakref.WeakKeyDictionary[Optimizer, _Stepper] = (
            weakref.WeakKeyDictionary()
        )
        self._reached: list[weakref.ref[torch.Tensor]] = []
        self._backwards = self._last_learnt = 0
        self._gathered: Idle | None = None

    @property
    def reached(self) -> list[torch.Tensor]:
        """The parameters of the latest graph that was walked."""
        return [tensor for tensor in (each() for each in self._reached) if tensor is not None]

    def backward(self, loss: Any) -> None:
        self._backwards += 1
        if self._backwards <= WALKED_FIRST or not self._backwards % WALKED_EVERY:
            self._reached = list(map(weakref.ref, parameters.reached_by(loss)))

    def before(self, optimizer: Optimizer) -> int:
        """Return the optimizer's number."""
        if optimizer not in self._of_optimizer:
            self._steppers.append(_Stepper(len(self._steppers) + 1))
            self._of_optimizer[optimizer] = self._steppers[-1]
        (stepper := self._of_optimizer[optimizer]).had_gradients = _has_gradients(optimizer)
        return stepper.number

    def after(self, optimizer: Optimizer) -> int:
        """Return the step's number."""
        stepper = self._of_optimizer[optimizer]
        learns = stepper.had_gradients or _has_gradients(optimizer)  # a closure makes them late
        if not learns and stepper.backwards == self._backwards:
            return stepper.steps  # as programs do to set a scheduler going
        stepper.steps, stepper.backwards = stepper.steps + 1, self._backwards
        if stepper.number == stepper.steps == 1:
            journal.write(Stepped(1))
        if stepper.steps == 1 and self._holds_gathered_copies(optimizer):
            self._gathered = Idle(1, "gathered", journal.here())
        if learns:
            stepper.streak, self._last_learnt = None, self._backwards
        elif streak := stepper.streak or self._begin_streak(optimizer, stepper.steps):
            stepper.streak, streak.length = streak, streak.length + 1
        return stepper.steps

    def _holds_gathered_copies(self, optimizer: Optimizer) -> bool:
        """FSDP frees them after backward, and moves their gradients to the shards."""
        reached = set(map(id, self.reached))
        return any(
            id(each) in reached and each.grad is None and not each.untyped_storage().nbytes()
            for each in parameters.held_by(optimizer)
            if parameters.is_plain(each) and each.layout == torch.strided and each.numel()
        )

    def _begin_streak(self, optimizer: Optimizer, step: int) -> _Streak | None:
        if not (reached := self.reached):
            return None
        held = [tensor for tensor in parameters.held_by(optimizer) if tensor.requires_grad]
        owned = {id(tensor) for each in self._of_optimizer for tensor in parameters.held_by(each)}
        orphans = {tensor.shape for tensor in reached if id(tensor) not in owned}
        holds = not {*map(id, held)}.isdisjoint(map(id, reached))
        return _Streak(
            Idle(step, "cleared" if holds else "others", journal.here()),
            began=self._backwards,
            has_twins=bool(held) and all(tensor.shape in orphans for tensor in held),
            witness=reached[0],
            checksum=parameters.checksums(reached[:1]),
        )

    def finish(self) -> None:
        if steps := max((stepper.steps for stepper in self._steppers), default=0):
            journal.write(Stepped(steps))
        if self._gathered:
            return journal.write(self._gathered)
        for stepper in self._steppers:
            if (streak := stepper.streak) and streak.length >= min(IDLE_STEPS, stepper.steps):
                # Beside optimizers that learn, one may be idle on purpose.
                alone = self._last_learnt < streak.began
                unchanged = parameters.checksums([streak.witness]) == streak.checksum
                if (alone and unchanged) or (streak.has_twins and not alone):
                    return journal.write(streak.idle)


def _has_gradients(optimizer: Optimizer) -> bool:
    groups = optimizer.param_groups
    return any(tensor.grad is not None for group in groups for tensor in group["params"])
