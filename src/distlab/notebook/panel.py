"""The panel above a running cell: its ranks, its progress and its live plot.

It is plain HTML, shown again as it changes. A widget would be dead once the page is reloaded.
"""

import time
from collections import defaultdict
from collections.abc import Set
from typing import Any
from urllib.parse import quote

from IPython.display import display

from distlab.core.findings import RunFailed
from distlab.core.runs import Scalars, Traced
from distlab.core.text import plural
from distlab.machine import host
from distlab.notebook.curves import Curves
from distlab.notebook.frontend import data_url, render, viewer_link
from distlab.notebook.notices import notice
from distlab.ranks.observers import Reporter
from distlab.ranks.placement import Placement
from distlab.ranks.wire import Bar, Notice, Shown

REFRESH_SECONDS = 0.5
# Drawing competes with the ranks for the cores, so it gets this share of the time at most.
DRAWING_SHARE = 0.05
BARS_PER_RANK = 4


class Panel(Reporter):
    """Shows a running cell, until `close` shows how it ended."""

    in_notebook = True

    def __init__(self, name: str, ranks: int) -> None:
        super().__init__(name, ranks)
        self._states = ["running"] * ranks
        self._where = self._note = ""
        self._began = time.monotonic()
        self._curves, self._latest = Curves(), dict[int, Scalars]()
        self._refresh_at = self._draw_at = 0.0
        self._undrawn = False
        self._plot: dict[str, Any] = {}
        self._bars: dict[int, dict[int, str]] = defaultdict(dict)
        self._outputs: dict[tuple[int, str], Any] = {}
        self._shown = self._running("starting", None)
        self._handle = display(self._shown[0], metadata=self._shown[1], raw=True, display_id=True)

    def announce(self, placement: Placement, note: str) -> None:
        ranks, cores = len(self._states), host.cores()
        crowded = f" sharing {plural(cores, 'core')}" if ranks > cores else ""
        self._where, self._note = f"{plural(ranks, 'rank')}{crowded} ({placement.label})", note

    def started(self) -> None:
        self._began = time.monotonic()

    def idle(self, ranks: Set[int]) -> None:
        for rank in ranks:
            self._states[rank] = "idle"

    def shown(self, rank: int, shown: Shown) -> None:
        content = {"metadata": shown.metadata, "raw": True}
        if handle := self._outputs.get((rank, shown.key)):
            return handle.update(shown.data, **content)
        print(f"[rank {rank}]")
        self._outputs[rank, shown.key] = display(shown.data, display_id=True, **content)

    def bar(self, rank: int, bar: Bar) -> None:
        bars = self._bars[rank]
        bars[bar.key] = bar.text
        if not bar.text:
            del bars[bar.key]
        elif len(bars) > BARS_PER_RANK:  # the first is often the one for the epochs
            del bars[list(bars)[1]]

    def show_notice(self, said: Notice) -> None:
        notice("warning", said.headline, [said.fix])

    def ask(self, prompt: str) -> str | None:
        self._show(*self._running("in the debugger", None))
        return super().ask(prompt)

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
        doing, done = f"running for {now - self._began:.0f} s", None
        if slowest := min(self._latest.values(), key=lambda scalars: scalars.step, default=None):
            doing += f" · step {slowest.step:,}"
            if slowest.total_steps:
                doing += f" of {slowest.total_steps:,}"
                done = slowest.step / slowest.total_steps
        if self._undrawn and now >= self._draw_at:
            spent = time.thread_time()
            self._draw()
            self._draw_at = now + min(2.0, (time.thread_time() - spent) / DRAWING_SHARE)
        if (shown := self._running(doing, done)) != self._shown:
            self._show(*shown)

    def close(self, status: str, failure: RunFailed | None = None) -> None:
        self.recorder.close(status)
        for finding in failure.findings if failure else ():
            for place in finding.locations:
                if place.rank is not None and self._states[place.rank] == "running":
                    self._states[place.rank] = "failed"
        if self._undrawn:
            self._draw()
        seconds = time.monotonic() - self._began
        doing = f"{status} after {seconds:.{1 if seconds >= 1 else 2}f} s"
        details = failure.details if failure else ""
        self._show(self._data(doing, self._ended_states(), details=details), {})
        if status != "finished":
            return self.recorder.print_profiles()
        for _, folder in self.recorder.profiles:
            from distlab.notebook.profiles import breakdown

            breakdown(folder)

    def _draw(self) -> None:
        from distlab.notebook import figures

        drawn = self._curves.draw()
        self._plot = {"source": data_url(figures.png(drawn)), "width": figures.shown_width(drawn)}
        self._undrawn = False

    def _show(self, data: dict[str, str], metadata: dict[str, Any]) -> None:
        self._shown = data, metadata
        if self._handle:
            self._handle.update(data, metadata=metadata, raw=True)

    def _running(self, doing: str, done: float | None) -> tuple[dict[str, str], dict[str, Any]]:
        """Return what to show now, and what JupyterLab is to show if this kernel ends meanwhile."""
        lost = "did not finish, since its kernel ended. Run the cell again"
        if_lost = self._data(lost, self._ended_states(), plot={})
        return self._data(doing, self._states, done=done), {"distlab_if_lost": if_lost}

    def _ended_states(self) -> list[str]:
        return ["stopped" if state == "running" else state for state in self._states]

    def _data(self, doing: str, states: list[str], **parts: Any) -> dict[str, str]:
        summary = f"{self._where} · {doing}" if self._where else doing
        folder = self.recorder.folder
        bars = [
            f"[rank {rank}] {text}"
            for rank in sorted(self._bars)[:16]
            for text in self._bars[rank].values()
        ]
        html = render(
            "launch.html",
            states=states,
            summary=summary,
            note=self._note,
            bars=bars,
            link=viewer_link(f"#{quote(folder.name)}") if folder else "",
            **{"plot": self._plot, "done": None, **parts},
        )
        return {"text/html": html, "text/plain": "\n".join([summary, *bars])}
