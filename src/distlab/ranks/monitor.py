"""The caller's side of diagnosis: read the ranks' journals, and ask `diagnosis` what they mean."""

import ctypes
import os
import pickle
import signal
import time
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace

from distlab.core.findings import Finding, Location
from distlab.diagnosis import disagreements, endings, stalls
from distlab.diagnosis.audit.auditor import Auditor
from distlab.diagnosis.audit.coverage import Coverage
from distlab.diagnosis.evidence import Frame, Raised, RankState, user_lines
from distlab.diagnosis.ledger import Ledger
from distlab.diagnosis.records import (
    Awaiting,
    Dropped,
    Ended,
    Issued,
    Record,
    Site,
    StackSample,
    Waited,
)
from distlab.probes.journal import LENGTH
from distlab.ranks import stacks

SLOW_SECONDS = 5.0
_PUNCH_HOLE_KEEP_SIZE = 3
_libc = ctypes.CDLL(None)


class _Journal:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._offset, self._freed = descriptor, 0, 0

    def read(self) -> Iterator[Record]:
        size = os.fstat(self._descriptor).st_size - self._offset
        data, start = memoryview(os.pread(self._descriptor, size, self._offset)), 0
        while len(data) >= (body := start + LENGTH.size):
            if (end := body + LENGTH.unpack_from(data, start)[0]) > len(data):
                break
            self._offset, start = self._offset + end - start, end
            yield pickle.loads(data[body:end])
        if self._offset - self._freed > 1 << 20:  # or a long run would fill the memory
            self._freed = self._offset
            span = ctypes.c_int64(0), ctypes.c_int64(self._freed)
            _libc.fallocate(self._descriptor, _PUNCH_HOLE_KEEP_SIZE, *span)


def locate(rank: int, site: Site) -> list[Location]:
    frames = stacks.annotate(Frame(file, line, "") for file, line in dict.fromkeys(site))
    return [Location(rank, frame.file, frame.line, frame.source) for frame in frames]


class Monitor:
    def __init__(self, journals: Sequence[int]) -> None:
        self._journals = [_Journal(descriptor) for descriptor in journals]
        self._size = len(journals)
        self._ledger, self._audit = Ledger(), Auditor()
        self._samples: dict[int, StackSample] = {}
        self._awaiting: dict[int, Awaiting] = {}
        self._finished_at: dict[int, float] = {}
        self._noted: set[object] = set()
        #: Ranks that say in their journals that they have returned or raised.
        self.ended: dict[int, Raised | None] = {}

    def catch_up(self) -> None:
        for rank, journal in enumerate(self._journals):
            for record in journal.read():
                if isinstance(record, Issued):
                    if error := record.handling:
                        error = replace(error, frames=stacks.annotate(error.frames))
                        record = record._replace(handling=error)
                    self._ledger.add(rank, record)
                elif isinstance(record, Waited):
                    self._ledger.waited(rank, record)
                elif isinstance(record, Dropped):
                    self._ledger.dropped.append(record.time)
                elif isinstance(record, StackSample):
                    self._samples[rank] = record
                elif isinstance(record, Awaiting):
                    self._awaiting[rank] = record
                elif isinstance(record, Ended):
                    self.ended[rank] = record.error
                else:
                    self._audit.add(rank, record)

    def mismatch(self) -> list[Finding]:
        if not (row := self._ledger.mismatch):
            return []
        return self._devices(row.items()) or disagreements.explain_mismatch(row, self._size, locate)

    def stuck(self, finished: Set[int], exited: Set[int]) -> list[Finding]:
        """Explain ranks that will never go on. Those that `exited` have no process left."""
        now = time.monotonic()
        for rank in finished:
            self._finished_at.setdefault(rank, now)
        helped = {rank for rank, sample in self._samples.items() if sample.helpers} - exited
        # Only a sample from after its end shows that a rank has left no thread at work.
        gone = exited | {
            rank
            for rank, moment in self._finished_at.items()
            if rank in self._samples and self._samples[rank].time > moment
        }
        waiting = stalls.waits(self._ledger, self._samples, self._awaiting, now)
        stuck = stalls.stuck(waiting, gone, helped)
        stuck = stuck or stalls.abandoned_on_gpu(self._ledger, gone - helped, now)
        return self._explain(stuck, gone)

    def left_on_gpu(self) -> list[Finding]:
        """Explain NCCL calls that can never run, once every rank has finished."""
        return self._explain(stalls.left_on_gpu(self._ledger, {}), set(range(self._size)))

    def crossed(self) -> Finding | None:
        """Return a note on a finished run whose NCCL calls can have ended only through a buffer."""
        left = stalls.left_on_gpu(self._ledger, None)
        return disagreements.note_crossed(left, self._size, locate) if left else None

    def first_cause(self, states: list[RankState], oom_kills: int) -> list[Finding]:
        """Find what went wrong first. An abort or a lost connection often only follows from it."""
        if mismatch := self.mismatch():
            states = [state for state in states if state.exit_code != -signal.SIGABRT]
        failed = [
            state
            for state in states
            if state.raised or (state.exit_code is not None and not state.finished)
        ]
        if all(state.raised and endings.is_echo(state.raised) for state in failed) and (
            found := mismatch or self._deserted({state.rank for state in failed})
        ):
            return found
        refused = any(state.raised and endings.is_nccl_internal(state.raised) for state in failed)
        if refused and (found := self._crossed_at_setup()):
            return found
        # A mismatch comes first: numbers that were paired wrongly can make any later line raise.
        found = endings.explain_failure(states, oom_kills)
        return mismatch + [
            finding for finding in found if not mismatch or finding.code != mismatch[0].code
        ]

    def _crossed_at_setup(self) -> list[Finding]:
        """Explain ranks whose oldest open NCCL messages wait for each other."""
        waiting = {
            rank: stalls.Wait(entry.call.site, (entry,), 0.0)
            for rank in range(self._size)
            for entry in reversed(self._ledger.pending(rank))
            if entry.call.pairwise
        }
        return self._explain(stalls.stuck(waiting, set(), set()), set())

    def _deserted(self, cut_off: Set[int]) -> list[Finding]:
        """Explain lost connections, if a healthy rank left while these ranks waited for it."""
        stuck = {}
        for rank in cut_off:
            calls = [entry for entry in self._ledger.pending(rank) if entry.absent - cut_off]
            if calls:
                stuck[rank] = stalls.Wait(calls[-1].call.site, (calls[-1],), 0.0)
        return self._explain(stuck, set(range(self._size)) - cut_off)

    def slow(self, finished: Set[int]) -> Finding | None:
        """Return a note on who has long waited for whom, once for each set of lines."""
        now = time.monotonic()
        waiting = stalls.waits(self._ledger, self._samples, self._awaiting, now)
        waiting = {rank: wait for rank, wait in waiting.items() if rank not in finished}
        scene = frozenset(wait.site for wait in waiting.values())
        if scene in self._noted or all(
            now - wait.since < SLOW_SECONDS for wait in waiting.values()
        ):
            return None
        self._noted.add(scene)
        awaited = sorted(
            {rank for wait in waiting.values() for rank in wait.absent} - waiting.keys()
        )
        busy = {rank: self._samples[rank].site if rank in self._samples else () for rank in awaited}
        note = disagreements.note_slow(waiting, busy, now, self._size, locate)
        if not busy and not note.fix and any(sample.helpers for sample in self._samples.values()):
            fix = "This is a deadlock, unless one of your other threads makes the missing call."
            return replace(note, fix=fix)
        return note

    def activity(self, rank: int) -> str:
        """Return the call of this rank's that others have yet to join, if there is one."""
        pending = self._ledger.pending(rank)
        return disagreements.describe(pending[-1].call, self._size) if pending else ""

    def last_frames(self, rank: int) -> tuple[Frame, ...]:
        """Return the user's lines at which a rank was last seen, outermost first."""
        sample, call = self._samples.get(rank), self._ledger.last.get(rank)
        is_later = sample and sample.site and (not call or sample.time > call.time)
        site = latest.site if (latest := sample if is_later else call) else ()
        return stacks.annotate(Frame(file, line, "") for file, line in reversed(site))

    def last_seen(self, rank: int) -> list[Location]:
        places = user_lines(rank, self.last_frames(rank), 1)
        return [replace(place, activity="last seen at") for place in places]

    def audited(self) -> list[Finding]:
        row = None if self._ledger.mismatch else self._ledger.reshaped
        shapes = disagreements.explain_mismatch(row, self._size, locate) if row else []
        return [*shapes, *self._audit.findings(locate)]

    def coverage(self) -> Coverage:
        return self._audit.coverage(made_calls=bool(self._ledger.compared))

    def _explain(self, stuck: dict[int, stalls.Wait], gone: Set[int]) -> list[Finding]:
        if not stuck:
            return []
        last = {rank: self._ledger.last.get(rank) for rank in gone}
        calls = [(rank, call.call) for rank, wait in stuck.items() for call in wait.calls]
        return self._devices(calls) or disagreements.explain_stuck(stuck, last, self._size, locate)

    def _devices(self, calls: Iterable[tuple[int, Issued]]) -> list[Finding]:
        """Explain a call that is out of step because its partner went to the other backend."""
        for rank, call in calls if self._ledger.gpu_queues else ():
            if row := self._ledger.across_backends(rank, call):
                return disagreements.explain_devices(row, self._size, locate)
        return []
