"""Where a launch's news goes: nowhere, to the terminal, or also to a run folder."""

import sys
from collections.abc import Set

from distlab.core.findings import Finding, RunFailed
from distlab.core.ipython import kernel_shell
from distlab.core.runs import RunRecord, Scalars, Traced
from distlab.diagnosis.audit.coverage import Coverage
from distlab.machine import gpus
from distlab.profiling.recorder import Recorder
from distlab.ranks.output import Line
from distlab.ranks.placement import Placement
from distlab.ranks.wire import Bar, Notice, Shown


class Observer:
    """Is told what happens in a launch. This base class ignores it all."""

    #: Whether it can show rich output and progress bars.
    in_notebook = False

    def placed(self, placement: Placement) -> None: ...
    def idle(self, ranks: Set[int]) -> None: ...
    def started(self) -> None: ...
    def line(self, line: Line) -> None: ...
    def recorded(self, message: Scalars | Traced) -> None: ...
    def shown(self, rank: int, shown: Shown) -> None: ...
    def bar(self, rank: int, bar: Bar) -> None: ...
    def noticed(self, notice: Notice) -> None: ...
    def finished(self, rank: int) -> None: ...
    def waiting(self, note: Finding) -> None: ...
    def audited(self, coverage: Coverage) -> None: ...
    def tick(self) -> None: ...

    def ask(self, prompt: str) -> str | None:
        """Return the user's next line for a rank's debugger, or None at the end of the input."""
        return "continue"

    def signals(self) -> list[int]:
        """Return the signals to pass on to the ranks, since the last call."""
        return []


class Printer(Observer):
    """Prints each rank's lines under its number."""

    def line(self, line: Line) -> None:
        print(f"[rank {line.rank}] {line.text}", file=getattr(sys, line.stream))

    def ask(self, prompt: str) -> str | None:
        try:
            return input(prompt)
        except NotImplementedError:  # a notebook that runs with nobody at it
            print(f"{prompt}continue")
            return "continue"
        except (EOFError, OSError):
            return None

    def tick(self) -> None:
        if not kernel_shell():  # a kernel flushes by itself, and slowly when asked
            sys.stdout.flush()


class Reporter(Printer):
    """Also prints our own notes, and records scalars and traces."""

    def __init__(self, name: str, ranks: int) -> None:
        self.recorder = Recorder(RunRecord(name, ranks))
        #: Set once an audited run has finished.
        self.coverage: Coverage | None = None
        self._noticed: set[Notice] = set()

    def placed(self, placement: Placement) -> None:
        self.recorder.record.device = placement.label
        self.announce(placement, placement.note if gpus.is_news(placement.note) else "")

    def announce(self, placement: Placement, note: str) -> None:
        if note or placement.link:
            print(f"distlab: {note or f'Ranks talk over an {placement.link}.'}", file=sys.stderr)

    def recorded(self, message: Scalars | Traced) -> None:
        self.recorder.add(message)

    def noticed(self, notice: Notice) -> None:
        if notice not in self._noticed:
            self._noticed.add(notice)
            self.show_notice(notice)

    def show_notice(self, notice: Notice) -> None:
        print(f"distlab: {notice.headline}. {notice.fix}", file=sys.stderr)

    def waiting(self, note: Finding) -> None:
        print(f"distlab: {note}", file=sys.stderr)

    def audited(self, coverage: Coverage) -> None:
        self.coverage = coverage

    def close(self, status: str, failure: RunFailed | None = None) -> None:
        self.recorder.close(status)
        self.recorder.print_profiles()
