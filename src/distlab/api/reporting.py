"""Pass on what a run says: lines to the screen, the rest to the run folder and the notebook."""

import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from distlab import gpus, machine, runs
from distlab.display import notebook
from distlab.findings import Finding
from distlab.ranks.output import Line
from distlab.ranks.placement import Placement
from distlab.ranks.supervisor import Observer

if TYPE_CHECKING:
    from distlab.display.panel import Panel


class Printer(Observer):
    """Prints each rank's lines under its number."""

    def line(self, line: Line) -> None:
        print(f"[rank {line.rank}] {line.text}", file=getattr(sys, line.stream))

    def tick(self) -> None:
        if not notebook.kernel_shell():  # a kernel flushes by itself, and slowly when asked
            sys.stdout.flush()


class Reporter(Printer):
    """Also keeps scalars and traces, and in a notebook shows them. The first one makes the run.

    The first profile joins the scalars' run. Each later one is a run of its own, to compare with.
    """

    def __init__(
        self,
        name: str,
        ranks: int,
        shared_folder: Path | None = None,
        lead: bool = True,
        device: str = "",
    ) -> None:
        self._record, self._folder, self._lead = runs.RunRecord(name, ranks), shared_folder, lead
        self._record.device = device
        self._writer: runs.RunWriter | None = None
        self._profiles: dict[tuple[str, int], runs.RunWriter] = {}
        self._writable = True
        self._panel: Panel | None = None
        if notebook.kernel_shell():
            from distlab.display import panel

            self._panel = panel.Panel(ranks)

    def placed(self, placement: Placement) -> None:
        self._record.device = placement.label
        note = placement.note if gpus.is_news(placement.note) else ""
        if self._panel:
            ranks, cores = self._record.ranks, machine.cores()
            crowded = f" sharing {cores} core{'s' * (cores > 1)}" if ranks > cores else ""
            self._panel.where = f"{ranks} rank{'s' * (ranks > 1)}{crowded} ({placement.label})"
            self._panel.note = note
        elif note or placement.link:
            print(f"distlab: {note or f'Ranks talk over an {placement.link}.'}", file=sys.stderr)

    def started(self) -> None:
        if self._panel:
            self._panel.began = time.monotonic()

    @property
    def profiles(self) -> dict[str, Path]:
        return {name: writer.folder for (name, _), writer in self._profiles.items()}

    def recorded(self, message: runs.Scalars | runs.Traced) -> None:
        if self._panel and isinstance(message, runs.Scalars):
            self._panel.add(message)
        if not self._writable:
            return
        try:
            if isinstance(message, runs.Scalars):
                self._own_run(self._record.name).add(message)
            else:
                self._run_for(message).add_trace(message)
        except OSError as error:
            self._give_up_writing(error)

    def finished(self, rank: int) -> None:
        if self._panel:
            self._panel.states[rank] = "finished"

    def waiting(self, note: Finding) -> None:
        print(f"distlab: {note}", file=sys.stderr)

    def blame(self, findings: list[Finding]) -> None:
        for place in (place for finding in findings for place in finding.locations):
            if (
                self._panel
                and place.rank is not None
                and self._panel.states[place.rank] != "finished"
            ):
                self._panel.states[place.rank] = "failed"

    def tick(self) -> None:
        super().tick()
        if self._panel:
            self._panel.refresh()

    def close(self, outcome: str, details: str = "") -> None:
        try:
            for writer in {self._writer, *self._profiles.values()}:
                if writer:
                    writer.close(outcome)
        except OSError as error:
            self._give_up_writing(error)
        if self._panel:
            self._panel.close(outcome, details)
        for (name, _), writer in self._profiles.items():
            if self._panel and outcome == "finished":
                from distlab.display.profiles import breakdown

                breakdown(writer.folder)
            elif self._lead:
                print(f"distlab: the profile {name!r} is in {writer.folder}", file=sys.stderr)

    def _own_run(self, name: str) -> runs.RunWriter:
        if not self._writer:
            folder = self._folder or runs.create_run_folder(name)
            self._writer = runs.RunWriter(folder, self._record, self._lead)
            if self._panel:
                self._panel.link = notebook.viewer_link(f"#{quote(folder.name)}")
        return self._writer

    def _run_for(self, traced: runs.Traced) -> runs.RunWriter:
        key = traced.name, traced.repeat
        if not self._profiles:
            self._profiles[key] = self._own_run(traced.name)
        elif key not in self._profiles:
            if self._folder:
                number = len(self._profiles) + 1
                folder = Path(f"{self._folder}_{number}-{runs.slug(traced.name)}")
            else:
                folder = runs.create_run_folder(traced.name)
            record = replace(self._record, name=traced.name, last={}, started=time.time())
            self._profiles[key] = runs.RunWriter(folder, record, self._lead)
        return self._profiles[key]

    def _give_up_writing(self, error: OSError) -> None:
        # A full disk is no reason to stop training.
        if self._writable:
            print(
                f"distlab: logged values and profiles are not being saved: {error}", file=sys.stderr
            )
        self._writable = False
