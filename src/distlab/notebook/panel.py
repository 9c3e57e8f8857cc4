"""The widget above a running cell: its ranks, its progress and its live plot."""

import time
from typing import Any
from urllib.parse import quote

import ipywidgets as widgets
from IPython.display import display

from distlab.core.findings import RunFailed
from distlab.core.runs import Scalars, Traced
from distlab.core.text import plural
from distlab.machine import host
from distlab.notebook.curves import Curves
from distlab.notebook.frontend import data_url, render, viewer_link
from distlab.ranks.observers import Reporter
from distlab.ranks.placement import Placement

REFRESH_SECONDS = 0.5
# Drawing competes with the ranks for the cores, so it gets this share of the time at most.
DRAWING_SHARE = 0.05


class Panel(Reporter):
    """Shows a running cell. `close` leaves a still copy, which a saved notebook can show."""

    def __init__(self, name: str, ranks: int) -> None:
        super().__init__(name, ranks)
        self._states = ["running"] * ranks
        self._where = self._note = ""
        self._began = time.monotonic()
        self._curves, self._latest = Curves(), dict[int, Scalars]()
        self._refresh_at = self._draw_at = 0.0
        self._undrawn = False
        self._status = widgets.HTML(self._html("starting"))
        self._bar = widgets.FloatProgress(max=1, layout={"display": "none", "width": "500px"})
        self._plot = widgets.Image(format="png", layout={"display": "none"})
        self._box = widgets.VBox([self._status, self._bar, self._plot])
        self._handle = display(self._box, display_id=True)

    def announce(self, placement: Placement, note: str) -> None:
        ranks, cores = len(self._states), host.cores()
        crowded = f" sharing {plural(cores, 'core')}" if ranks > cores else ""
        self._where, self._note = f"{plural(ranks, 'rank')}{crowded} ({placement.label})", note

    def started(self) -> None:
        self._began = time.monotonic()

    def finished(self, rank: int) -> None:
        self._states[rank] = "finished"

    def recorded(self, message: Scalars | Traced) -> None:
        super().recorded(message)
        if isinstance(message, Scalars):
            self._curves.add(message)
            earlier = self._latest.get(message.rank)
            if message.total_steps or not (earlier and earlier.total_steps):
                self._latest[message.rank] = message
            self._undrawn = True

    def tick(self) -> None:
        now = time.monotonic()
        if now < self._refresh_at:
            return
        self._refresh_at = now + REFRESH_SECONDS
        doing = f"running for {now - self._began:.0f} s"
        if slowest := min(self._latest.values(), key=lambda scalars: scalars.step, default=None):
            doing += f" · step {slowest.step:,}"
            if slowest.total_steps:
                doing += f" of {slowest.total_steps:,}"
                self._bar.value, self._bar.layout.display = slowest.step / slowest.total_steps, None
        self._status.value = self._html(doing)
        if self._undrawn and now >= self._draw_at:
            from distlab.notebook import figures

            spent = time.thread_time()
            drawn = self._curves.draw()
            self._plot.width, self._plot.value = figures.shown_width(drawn), figures.png(drawn)
            self._plot.layout.display, self._undrawn = None, False
            self._draw_at = now + min(2.0, (time.thread_time() - spent) / DRAWING_SHARE)

    def close(self, status: str, failure: RunFailed | None = None) -> None:
        self.recorder.close(status)
        for finding in failure.findings if failure else ():
            for place in finding.locations:
                if place.rank is not None and self._states[place.rank] != "finished":
                    self._states[place.rank] = "failed"
        self._freeze(status, failure.details if failure else "")
        if status != "finished":
            return self.recorder.print_profiles()
        for _, folder in self.recorder.profiles:
            from distlab.notebook.profiles import breakdown

            breakdown(folder)

    def _freeze(self, status: str, details: str) -> None:
        seconds = time.monotonic() - self._began
        doing = f"{status} after {seconds:.{1 if seconds >= 1 else 2}f} s"
        html = self._html(doing, details)
        if self._curves:
            from distlab.notebook import figures

            drawn = self._curves.draw()
            source, width = data_url(figures.png(drawn)), figures.shown_width(drawn)
            html += f'<img src="{source}" width="{width}" alt="The logged values by step">'
        if self._handle:
            self._handle.update({"text/html": html, "text/plain": self._summary(doing)}, raw=True)
        widget: Any
        for widget in (self._box, *self._box.children):
            for part in (widget.layout, getattr(widget, "style", None), widget):
                if part:
                    part.close()

    def _summary(self, doing: str) -> str:
        return f"{self._where} · {doing}" if self._where else doing

    def _html(self, doing: str, details: str = "") -> str:
        summary, folder = self._summary(doing), self.recorder.folder
        return render(
            "launch.html",
            states=self._states,
            summary=summary,
            note=self._note,
            link=viewer_link(f"#{quote(folder.name)}") if folder else "",
            details=details,
        )
