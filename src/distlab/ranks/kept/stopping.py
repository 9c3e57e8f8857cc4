"""In a kept rank: interrupt the user's code, and if possible after the same step on every rank."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim import Optimizer

from distlab.probes import training
from distlab.ranks import calling, wire
from distlab.ranks.kept import messages

#: Between two interrupts, so that the user's clean-up can run.
AGAIN_SECONDS = 2.0
#: For so long, an interrupt waits for an optimizer's step to end.
STEP_SECONDS = 5.0
_STEPPING = "torch/optim/optimizer.py"


class Stopper:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._hook: Any = None
        self.begin()
        self.forget_steps()
        signal.signal(messages.INTERRUPT, self._interrupt)
        training.on_steps(self._before_step, self._after_step)

    def begin(self) -> None:
        """Start a call."""
        training.forget_steps()
        self._asked_at, self._raised_at = 0.0, 0.0
        self._stepped_at, self._step_seconds = time.monotonic(), 0.0

    def forget_steps(self) -> None:
        """Once a call is over on every rank."""
        #: The call's optimizer steps, by the id of the optimizer's first parameter.
        self.begun, self.ended = Counter[int](), Counter[int]()
        self._steps, self._held = 0, False
        self._last_step: int | None = None

    def end(self) -> None:
        if self._hook:
            self._hook.remove()
        self._hook = None

    def hold(self) -> messages.Progress:
        with self._changed:
            self._held = True
            patience = 2 * self._step_seconds + 1
            is_training = self._steps and time.monotonic() - self._stepped_at < patience
            return messages.Progress(self._steps, patience if is_training else 0.0)

    def stop_after(self, steps: int | None) -> None:
        with self._changed:
            self._held, self._last_step = False, steps
            self._changed.notify_all()

    def _before_step(self, optimizer: Optimizer) -> None:
        self.begun[_key(optimizer)] += 1

    def _after_step(self, optimizer: Optimizer) -> None:
        self.ended[_key(optimizer)] += 1
        with self._changed:
            self._changed.wait_for(lambda: not self._held)
            self._steps, now = self._steps + 1, time.monotonic()
            self._stepped_at, self._step_seconds = now, now - self._stepped_at
        if self._steps == self._last_step:
            # Not here, since a scheduler, a loss scaler and `zero_grad` are still to come.
            self._hook = register_module_forward_pre_hook(self._stop)

    def _stop(self, *_: object) -> None:
        self.end()
        raise KeyboardInterrupt

    def _interrupt(self, _: int, frame: FrameType | None) -> None:
        """The caller repeats this signal until the call ends, so a bad moment can be let pass."""
        codes, now = [each.f_code for each in _stack(frame)], time.monotonic()
        files = [code.co_filename for code in codes]
        self._asked_at = self._asked_at or now
        is_sending = wire.__file__ in files
        is_stepping = any(file.endswith(_STEPPING) for file in files)
        if calling.call.__code__ not in codes or is_sending:
            return
        if is_stepping and now - self._asked_at < STEP_SECONDS:
            return
        if now - self._raised_at > AGAIN_SECONDS:
            self._raised_at = now
            raise KeyboardInterrupt


def _key(optimizer: Optimizer) -> int:
    with suppress(IndexError):
        return id(optimizer.param_groups[0]["params"][0])
    return 0


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
