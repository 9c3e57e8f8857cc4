"""Where a launch's news goes: nowhere, to the terminal, or also to a run folder."""

import sys

from distlab.core.findings import Finding, RunFailed
from distlab.core.ipython import kernel_shell
from distlab.core.runs import RunRecord, Scalars, Traced
from distlab.diagnosis.audit.coverage import Coverage
from distlab.machine import gpus
from distlab.profiling.recorder import Recorder
from distlab.ranks.output import Line
from distlab.ranks.placement import Placement


class Observer:
    """Is told what happens in a launch. This base class ignores it all."""

    def placed(self, placement: Placement) -> None: ...
    def started(self) -> None: ...
    def line(self, line: Line) -> None: ...
    def recorded(self, message: Scalars | Traced) -> None: ...
    def finished(self, rank: int) -> None: ...
    def waiting(self, note: Finding) -> None: ...
    def audited(self, coverage: Coverage) -> None: ...
    def tick(self) -> None: ...

    def signals(self) -> list[int]:
        """Return the signals to pass on to the ranks, since the last call."""
        return []


class Printer(Observer):
    """Prints each rank's lines under its number."""

    def line(self, line: Line) -> None:
        print(f"[rank {line.rank}] {line.text}", file=getattr(sys, line.stream))

    def tick(self) -> None:
        if not kernel_shell():  # a kernel flushes by itself, and slowly when asked
            sys.stdout.flush()


class Reporter(Printer):
    """Also prints our own notes, and records scalars and traces."""

    def __init__(self, name: str, ranks: int) -> None:
        self.recorder = Recorder(RunRecord(name, ranks))
        #: Set once an audited run has finished.
        self.coverage: Coverage | None = None

    def placed(self, placement: Placement) -> None:
        self.recorder.record.device = placement.label
        self.announce(placement, placement.note if gpus.is_news(placement.note) else "")

    def announce(self, placement: Placement, note: str) -> None:
        if note or placement.link:
            print(f"distlab: {note or f'Ranks talk over an {placement.link}.'}", file=sys.stderr)

    def recorded(self, message: Scalars | Traced) -> None:
        self.recorder.add(message)

    def waiting(self, note: Finding) -> None:
        print(f"distlab: {note}", file=sys.stderr)

    def audited(self, coverage: Coverage) -> None:
        self.coverage = coverage

    def close(self, status: str, failure: RunFailed | None = None) -> None:
        self.recorder.close(status)
        self.recorder.print_profiles()
