"""Turn a scheduler's warning into a stop that every rank makes at the same step."""

import os
import signal

from distlab.core import private
from distlab.training.world import World

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


def _start_worker_in_its_own_group() -> None:
    """Start a DataLoader's worker outside its rank's process group. torchrun signals that whole
    group, and would end the worker before the save."""
    os.setpgid(0, 0)
    private.start_worker()


class StopRequest:
    """From now on, SIGTERM, SIGUSR1 and SIGINT are noted, and no longer end the process.

    The handler does no more than that. A signal lands in the middle of a step, on some ranks or on
    all, and a save from there would mix two steps' weights or wait for ranks that never come.
    """

    def __init__(self) -> None:
        self.received = 0
        if private.WORKER_SIGNALS.works():
            setattr(*private.start_worker.place, _start_worker_in_its_own_group)
        for number in SIGNALS:
            signal.signal(number, self._note)

    def _note(self, number: int, _: object) -> None:
        self.received = self.received or number

    def agreed(self) -> int:
        """Return a signal that any rank has had, or 0. Every rank must ask together."""
        counts = World.current().add(*(self.received == number for number in SIGNALS))
        return next((number for number, count in zip(SIGNALS, counts, strict=True) if count), 0)
