"""The caller's side of diagnosis: read the ranks' journals, and ask `diagnosis` what they mean."""

import ctypes
import os
import pickle
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from distlab.core.findings import Location
from distlab.diagnosis.case import Case
from distlab.diagnosis.evidence import Frame, user_lines
from distlab.diagnosis.ledger import Ledger
from distlab.diagnosis.records import Issued, Record, Site
from distlab.probes.journal import LENGTH
from distlab.ranks import stacks

_PUNCH_HOLE_KEEP_SIZE = 3
_libc = ctypes.CDLL(None)


class Records:
    """The reading end of `probes.journal`."""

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


class Monitor(Case):
    def __init__(self, journals: Sequence[int | Records], ledger: Ledger | None = None) -> None:
        super().__init__(len(journals), locate, time.monotonic, ledger or Ledger())
        self._journals = [Records(each) if isinstance(each, int) else each for each in journals]

    def for_next_call(self) -> "Monitor":
        """Return a monitor that reads on in the same journals, and knows of no earlier call."""
        return Monitor(self._journals, self.ledger.without_calls())

    def catch_up(self) -> None:
        for rank, journal in enumerate(self._journals):
            for record in journal.read():
                if isinstance(record, Issued) and (error := record.handling):
                    error = replace(error, frames=stacks.annotate(error.frames))
                    record = record._replace(handling=error)
                self.add(rank, record)

    def last_frames(self, rank: int) -> tuple[Frame, ...]:
        """Return the user's lines at which a rank was last seen, outermost first."""
        return stacks.annotate(Frame(*line, "") for line in reversed(self.last_site(rank)))

    def last_seen(self, rank: int) -> list[Location]:
        places = user_lines(rank, self.last_frames(rank), 1)
        return [replace(place, activity="last seen at") for place in places]
