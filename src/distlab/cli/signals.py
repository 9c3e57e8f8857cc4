"""Pass the signals that a command gets on to its ranks."""

import signal

from distlab.ranks.observers import Reporter
from distlab.ranks.supervisor import ENDING_SIGNALS

_PASSED_ON = (*ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)


class SignalRelay(Reporter):
    """A reporter that catches this process's signals from now on, for the ranks."""

    def __init__(self, name: str, ranks: int) -> None:
        super().__init__(name, ranks)
        self.received: list[int] = []
        self._passed, self._asking = 0, False
        for number in _PASSED_ON:
            under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                signal.signal(number, self._catch)

    def _catch(self, number: int, _frame: object) -> None:
        self.received.append(number)
        if self._asking and number in ENDING_SIGNALS:
            raise EOFError  # or the prompt would go on waiting

    def ask(self, prompt: str) -> str | None:
        self._asking = True
        try:
            return super().ask(prompt)
        finally:
            self._asking = False

    def signals(self) -> list[int]:
        fresh = self.received[self._passed :]
        self._passed += len(fresh)
        return fresh
