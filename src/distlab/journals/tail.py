"""What a journal keeps of a rank's records: the latest calls, and a count of all of them."""

import signal
from collections import deque
from dataclasses import replace
from functools import lru_cache

from distlab.diagnosis import stalls
from distlab.diagnosis.evidence import Frame
from distlab.diagnosis.records import Audited, Dropped, Ended, Issued, Record, StackSample, Waited
from distlab.journals import stored
from distlab.journals.folder import Seat
from distlab.ranks import stacks

KEPT_RECORDS, MOST_CHANNELS, MOST_AUDITED_LINES = 256, 4096, 256


class Tail:
    def __init__(self, seat: Seat, audit: bool) -> None:
        self.state = stored.State(seat.rank, seat.size, seat.host, audit)
        self.sample: StackSample | None = None
        self.has_communicated = False
        self._entries: deque[stored.Entry] = deque(maxlen=KEPT_RECORDS)
        self._channels: dict[stored.Channel, int] = {}
        self._audited_lines: set[tuple[str, int]] = set()
        self._last_call, self._calls_since_told = 0.0, 0

    def add(self, record: Record) -> None:
        if isinstance(record, Issued):
            self._add_call(record)
        elif isinstance(record, Waited | Dropped):
            self._entries.append((record, 0, 0))
        elif isinstance(record, StackSample):
            # Once it is told to end, where it stood before is of more use.
            self.sample = self.sample if self.state.told else record
        elif isinstance(record, Ended):
            self.state.ended, self.state.exit_code = True, 1 if record.error else 0
            if error := record.error:
                error = replace(error, frames=stacks.annotate(error.frames))
                self.state.error = stored.error_as_stored(error)
        elif isinstance(record, Audited) and len(self._audited_lines) < MOST_AUDITED_LINES:
            self._audited_lines.update(getattr(record, "site", ()))

    def exited(self, code: int | None) -> None:
        """Note the end of a process whose script said nothing."""
        if not self.state.ended:
            self.state.ended, self.state.exit_code = True, code
            if code == -signal.SIGTERM:
                self.state.told = signal.SIGTERM

    def has_waited_since(self, moment: float) -> bool:
        """Return whether the rank was seen asleep in a wait, well after this moment."""
        sample, settle = self.sample, stalls.SETTLE_SECONDS
        if not sample or not sample.waits or self.state.ended or self.state.told:
            return False
        return min(sample.asleep, sample.time - max(moment, self._last_call)) >= settle

    def encoded(self, now: float) -> bytes:
        self.state.beat += 1
        self.state.sample = self.sample and stored.sample_as_stored(self.sample, now)
        calls = [record for record, _, _ in self._entries if isinstance(record, Issued)]
        lines = {line for each in (*calls, self.sample) if each for line in each.site}
        sources = [_source(*line) for line in lines | self._audited_lines]
        return stored.encode(self.state, sources, reversed(self._entries), now)

    def _add_call(self, call: Issued) -> None:
        channel, counts = stored.channel_of(self.state.rank, call), self.state.counts
        self._last_call = call.time
        self._calls_since_told = self._calls_since_told + 1 if self.state.told else 0
        if (
            self._calls_since_told > KEPT_RECORDS
        ):  # it took the signal as a call to save, and goes on
            self.state.told = 0
        self.has_communicated |= call.operation != "new_group"
        if channel not in self._channels:
            if len(counts) == MOST_CHANNELS:
                self.state.lost_count = True
                return
            self._channels[channel] = len(counts)
            counts.append([0, *channel])
        if error := call.handling:
            call = call._replace(handling=replace(error, frames=stacks.annotate(error.frames)))
        row = counts[number := self._channels[channel]]
        self._entries.append((call, number, row[0]))
        row[0] += 1


@lru_cache(maxsize=4096)
def _source(file: str, line: int) -> tuple[str, int, str, str]:
    (frame,) = stacks.annotate([Frame(file, line, "")])
    return file, line, frame.file, frame.source[:200]
