"""The caller's side of the ranks that a script starts by itself. See `adoption` for theirs."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import psutil

from distlab.core import process_tree
from distlab.core.findings import Finding, name_ranks
from distlab.diagnosis import endings
from distlab.diagnosis.evidence import RankState
from distlab.ranks import stacks
from distlab.ranks.monitor import Monitor


class World:
    """The ranks of one process group."""

    def __init__(self, folder: Path, name: str) -> None:
        self.size, self.pids = int(name.partition("-")[0]), dict[int, int]()
        self.files = ExitStack()
        journals = []
        for rank in range(self.size):
            journals.append(os.open(folder / f"{name}.{rank}", os.O_RDWR | os.O_CREAT, 0o600))
            self.files.callback(os.close, journals[-1])
        self.monitor, self._gone = Monitor(journals), set[int]()
        self.is_over = False
        self.stuck: list[Finding] = []

    def examine(self) -> Finding | None:
        """Read on, and see whether the ranks are stuck. Return a note if they are only slow."""
        self._gone |= {rank for rank, pid in self.pids.items() if _has_ended(pid)}
        self.monitor.catch_up()
        settled = self._gone | self.monitor.ended.keys()
        if len(settled) == self.size:
            self.is_over = True
            self.files.close()
            self.stuck = self.stuck or self.monitor.left_on_gpu()
        elif stuck := self.monitor.stuck(settled, self._gone):
            self.stuck = [] if process_tree.any_suspended(self.pids.values()) else stuck
        else:
            return self.monitor.slow(settled)
        return None

    def states(self) -> list[RankState]:
        def state(rank: int) -> RankState:
            error = self.monitor.ended.get(rank)
            return RankState(
                rank,
                finished=rank in self.monitor.ended and not error,
                raised=error and replace(error, frames=stacks.annotate(error.frames)),
                stack=self.monitor.last_frames(rank),
                activity=self.monitor.activity(rank),
            )

        return list(map(state, range(self.size)))

    def failure(self, parent_failed: bool) -> list[Finding]:
        """Return what went wrong among these ranks. Only their parent knows of a fatal signal."""
        states = self.states()
        errors = [state.raised for state in states if state.raised]
        if self.monitor.mismatch() or not all(map(endings.is_echo, errors)):
            return self.monitor.first_cause(states, oom_kills=0)
        if (errors or self.stuck) and (vanished := self._gone - self.monitor.ended.keys()):
            message = f"{name_ranks(vanished).capitalize()} ended before finishing"
            fix = "Look at the `exitcode` of its process. A negative one is a signal."
            places = tuple(place for rank in vanished for place in self.monitor.last_seen(rank))
            return [] if parent_failed else [Finding("rank-killed", "error", message, fix, places)]
        return self.monitor.first_cause(states, oom_kills=0) if errors else self.stuck


class Spawned:
    """Every such world of one launch, oldest first."""

    def __init__(self, folder: Path | None, cleanup: ExitStack) -> None:
        self._folder, self._cleanup = folder, cleanup
        self._worlds: dict[str, World] = {}
        self._seen: set[Path] = set()

    def __iter__(self) -> Iterator[World]:
        return iter(self._worlds.values())

    def examine(self) -> list[Finding]:
        """Find new ranks, and return the notes on slow ones."""
        if not self._folder:
            return []
        with suppress(FileNotFoundError):  # it goes with the leader
            new = set(self._folder.glob("*.pid")) - self._seen
            for link in sorted(new, key=lambda link: link.lstat().st_mtime_ns):
                name, rank, _ = link.name.split(".")
                if name not in self._worlds:
                    self._worlds[name] = World(self._folder, name)
                    self._cleanup.enter_context(self._worlds[name].files)
                self._worlds[name].pids[int(rank)] = int(str(link.readlink()))
                self._seen.add(link)
        return list(filter(None, (world.examine() for world in self if not world.is_over)))

    @property
    def current(self) -> World | None:
        """The world that will never go on, or else the latest."""
        doomed = (world for world in self if world.stuck or world.monitor.mismatch())
        return next(doomed, None) or next(reversed(self._worlds.values()), None)

    @property
    def is_doomed(self) -> bool:
        return bool((world := self.current) and (world.stuck or world.monitor.mismatch()))


def _has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
