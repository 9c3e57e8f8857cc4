"""Slow set-up work that one process does at a time, while others can see how far it is.

A task is running only while its lock is held. The kernel drops a lock when its process ends,
however it ends, so an interrupted task never looks alive.
"""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

_FAILED = "failed: "


@dataclass(frozen=True)
class Status:
    """How far a running task is, or why its last try failed. Neither, if it is idle or done."""

    progress: str = ""
    failure: str = ""


@dataclass(frozen=True)
class Task:
    """A piece of set-up. `path` is its lock, and holds its last step or its failure."""

    path: Path

    def status(self) -> Status:
        with suppress(OSError), self.path.open(errors="replace") as file:
            idle, line = _lock(file, fcntl.LOCK_SH), file.readline().strip()
            if not idle:
                return Status(
                    progress=line if line and not line.startswith(_FAILED) else "starting"
                )
            if line.startswith(_FAILED):
                return Status(failure=line.removeprefix(_FAILED))
        return Status()

    def wait(self) -> None:
        """Return once nobody is running it."""
        with suppress(FileNotFoundError), self.path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)

    def if_idle(self, action: Callable[[], None]) -> None:
        """Call `action` unless the task is running or never ran. It can't start meanwhile."""
        with suppress(FileNotFoundError), self.path.open() as file:
            if _lock(file, fcntl.LOCK_SH):
                action()

    @contextmanager
    def run(self, waiting: Callable[[], object] = lambda: None) -> Iterator[Callable[[str], None]]:
        """Take our turn, and yield a function that records progress. A failure is recorded too.

        `waiting` is called if another process has the turn.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", buffering=1) as file:
            if not _lock(file, fcntl.LOCK_EX):
                waiting()
                fcntl.flock(file, fcntl.LOCK_EX)

            def record(line: str) -> None:
                file.truncate(0)
                file.write(" ".join(line.split()) + "\n")

            record("")
            try:
                yield record
            except Exception as error:
                record(f"{_FAILED}{error}")
                raise
            record("")


def _lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
