"""The process beside a rank, which keeps its journal.

One thread reads the rank's records, so that they never pile up. Another does all that touches the
folder, which may hang.
"""

import os
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from distlab.diagnosis.records import Audited
from distlab.journals import folder, judge
from distlab.journals.tail import Tail
from distlab.ranks.monitor import Records

#: Between two readings of the records; and between two writes, while the rank works and waits.
READ_SECONDS, WORKING_SECONDS, WAITING_SECONDS = 0.5, 5.0, 1.0
#: With --stop, from SIGTERM to SIGKILL. And the most that the last write may take.
KILL_SECONDS, LAST_WRITE_SECONDS = 5.0, 30.0
#: What a launcher or a scheduler sends to all of a job's processes, when it is to save or end.
SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1)
_EXITING = 0x4  # Linux's PF_EXITING


@dataclass(frozen=True)
class Settings:
    folder: Path
    audit: bool
    stop: bool


class Keeper:
    def __init__(self, settings: Settings, pid: int, records: int) -> None:
        self._settings, self._pid, self._records = settings, pid, Records(records)
        self._seat = folder.seat_in(os.environ)
        self._tail, self._lock = Tail(self._seat, settings.audit), threading.Lock()
        self._judge, self._news = judge.Judge(self._seat.rank, self._seat.size), threading.Event()
        self._attempt: Path | None = None
        self._may_move, self._is_suspended, self._has_complained = True, False, False
        self._asked, self._stopping = ("", 0.0), 0.0
        self._audit = None
        if settings.audit:
            from distlab.journals import audit_file

            self._audit = audit_file.Writer()

    def run(self, rank: socket.socket) -> None:
        """Keep the journal until the rank has ended. Its socket wakes us when it does."""
        for number in SIGNALS:
            signal.signal(number, self._told)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        (writer := threading.Thread(target=self._write_on, daemon=True)).start()
        wakers, state = [rank], self._tail.state
        while not state.ended:
            if select.select(wakers, [], [], READ_SECONDS)[0]:
                wakers = []
            letter, code = _process(self._pid)
            with self._lock:
                self._is_suspended = letter in "Tt"
                for record in self._records.read():
                    self._tail.add(record)
                    if self._audit and isinstance(record, Audited):
                        self._audit.add(record)
                if letter == "Z":
                    self._tail.exited(code)
                was_waiting, state.waiting = state.waiting, self._has_waited_since(0.0)
            if state.ended or state.waiting != was_waiting:
                self._news.set()
            if self._stopping and not state.ended and time.monotonic() > self._stopping:
                self._signal(signal.SIGKILL)
        writer.join(LAST_WRITE_SECONDS)

    def _has_waited_since(self, moment: float) -> bool:
        return not self._is_suspended and self._tail.has_waited_since(moment)

    def _told(self, number: int, _frame: object) -> None:
        if not self._tail.state.ended and not self._tail.state.told:
            self._tail.state.told = number
            threading.Thread(target=self._news.set).start()  # a handler must not wait for a lock

    def _write_on(self) -> None:
        state, is_last = self._tail.state, False
        while not is_last:
            self._news.clear()
            is_last, began = state.ended, time.monotonic()
            try:
                attempt = self._write()
                if state.waiting:
                    self._look(attempt)
            except OSError as error:
                if not self._has_complained:
                    self._has_complained = True
                    said = f"can't write in {self._settings.folder}: {error.strerror}"
                    _say(f"distlab.watch: rank {state.rank} {said}. The run goes on.")
            pause = WAITING_SECONDS if state.waiting else WORKING_SECONDS
            # The larger the job and the slower the folder, the less often.
            self._news.wait(0 if is_last else max(pause, 3 * (time.monotonic() - began)))

    def _write(self) -> Path:
        # A rank that had never started in one attempt finds its seat there free in the next.
        if not self._attempt or (
            self._may_move and folder.is_superseded(self._attempt, self._seat)
        ):
            self._attempt = folder.claim(self._settings.folder, self._seat)
        self._may_move = not self._tail.has_communicated and not self._tail.state.told
        self._attempt.mkdir(parents=True, exist_ok=True)
        state, (question, since) = self._tail.state, self._asked
        with self._lock:
            state.echo = question if self._has_waited_since(since) else ""
            state.unheard = self._judge.unheard if state.waiting or state.told else []
            content = self._tail.encoded(time.monotonic())
            audited = list(self._audit.lines) if self._audit else []
        if self._audit:
            with folder.audit_of(self._attempt, state.rank).open("ab") as file:
                file.writelines(audited)
            del self._audit.lines[: len(audited)]
        folder.replace(folder.journal_of(self._attempt, state.rank), content)
        return self._attempt

    def _look(self, attempt: Path) -> None:
        if not (attempt / folder.VERDICT).exists():
            if found := self._judge.examine(attempt):
                then = "It stops the job" if self._settings.stop else "It leaves the job running"
                _say(
                    "\n\n".join(
                        [f"\ndistlab.watch: the ranks are stuck. {then}.", *map(str, found)]
                    )
                )
            if (question := judge.question_in(attempt)) != self._asked[0]:
                self._asked = question, time.monotonic()
        elif self._settings.stop and not self._stopping:
            self._tail.state.told, self._stopping = signal.SIGTERM, time.monotonic() + KILL_SECONDS
            self._signal(signal.SIGTERM)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._pid, number)


def _process(pid: int) -> tuple[str, int | None]:
    """Return a process's state, which is Z once it exits, and its exit code until it is reaped."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError):
        return "Z", None
    if fields[0] in "ZX" or int(fields[6]) & _EXITING:
        # 0 is also what we read where we are not allowed to know.
        return "Z", os.waitstatus_to_exitcode(int(fields[49])) or None
    return fields[0], None


def _say(text: str) -> None:
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"{text}\n".encode(errors="backslashreplace"))
