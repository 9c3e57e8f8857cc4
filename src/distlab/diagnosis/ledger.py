"""Pair off the ranks' calls as they come in, and keep those that still lack a partner."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from distlab.diagnosis import streams
from distlab.diagnosis.records import Group, Issued, Waited

#: Calls that should be one and the same operation, by rank.
Row = dict[int, Issued]
#: The ranks that have set up each group's communicator; how many worlds each rank has joined; and
#: the groups that have each name in a world.
_Groups = tuple[dict[Group, set[int]], Counter[int], dict[tuple[int, str], set[Group]]]
_POINT_TO_POINT = ("send", "recv")
_KEPT_GPU_CALLS = 1024


@dataclass(frozen=True)
class Pending:
    """A call that can't complete until the `absent` ranks make theirs.

    If none is absent, it is a receive whose send was `lost`, or its group's name clashes. Under
    NCCL it may have its `partners` by rank, and they can't start or are on another communicator.
    """

    call: Issued
    absent: frozenset[int]
    lost: Issued | None = None
    partners: Row = field(default_factory=dict)


@dataclass
class _Queue:
    members: tuple[int, ...]
    rows: deque[Row] = field(default_factory=deque)
    ahead: Counter[int] = field(default_factory=Counter)
    _absent: dict[int, frozenset[int]] = field(default_factory=dict)

    @cached_property
    def distinct(self) -> frozenset[int]:
        return frozenset(self.members)

    def lacking(self, row: Row) -> frozenset[int]:
        """Return the ranks that are not in a row. A thousand ranks may ask about the same one."""
        if id(row) not in self._absent:
            self._absent[id(row)] = self.distinct - row.keys()
        return self._absent[id(row)]

    def join(self, row: Row, rank: int, call: Issued) -> None:
        row[rank] = call
        self._absent.pop(id(row), None)


class Ledger:
    """All ranks' calls, paired off. `mismatch` is the first row whose calls disagree. `reshaped` is
    the first that the backend would let pass, though its shapes differ.

    Only ranks with `one_clock` have their times compared.
    """

    def __init__(self, one_clock: bool = True, groups: _Groups | None = None) -> None:
        self._one_clock = one_clock
        self.mismatch: Row | None = None
        self.reshaped: Row | None = None
        #: How many calls have met a partner's.
        self.compared = 0
        self.last: dict[int, Issued] = {}
        self.last_on_main: dict[int, Issued] = {}
        #: When each rank last issued a call, or had one of its calls joined by another rank.
        self.progress: dict[int, float] = {}
        self.dropped: deque[float] = deque(maxlen=1000)
        #: Each rank's latest NCCL calls, which may pair off and still be waiting on the GPU.
        self.gpu_queues: dict[int, deque[streams.Queued]] = defaultdict(
            lambda: deque(maxlen=_KEPT_GPU_CALLS)
        )
        new: _Groups = defaultdict(set), Counter(), defaultdict(set)
        self._set_up, self._worlds, self._named = groups or new
        self._delivering: dict[int, Row] = {}
        self._queues: dict[tuple[object, ...], _Queue] = {}
        self._from_anybody: Counter[tuple[Group, int, int | str]] = Counter()

    @property
    def has_open_calls(self) -> bool:
        """Whether any call is not known to have all its partners."""
        return bool(self._queues or self._from_anybody)

    def without_calls(self) -> "Ledger":
        """Return a new ledger that knows only the groups, and which of them NCCL has set up."""
        return Ledger(self._one_clock, (self._set_up, self._worlds, self._named))

    def saw(self, rank: int, call: Issued) -> None:
        """Note a call that needs no partner any more."""
        self.last[rank] = call
        if call.main_thread:
            self.last_on_main[rank] = call
        self.progress[rank] = max(call.time, self.progress.get(rank, 0.0))

    def add(self, rank: int, call: Issued) -> None:
        self.saw(rank, call)
        if call.operation == "new_group":
            self._worlds[rank] += call.group.name == "0"  # names start again with each world
            self._named[self._worlds[rank], call.group.name].add(call.group)
        # Gloo and NCCL keep their own orders, even in one group.
        key: tuple[object, ...] = (call.group, call.stream, call.on_gpu)
        members = call.group.ranks
        if call.operation in _POINT_TO_POINT:
            if call.peer is None:
                self._from_anybody[call.group, rank, call.stream] += 1
                return self._wake(members, call.time)
            members = (rank, call.peer) if call.operation == "send" else (call.peer, rank)
            key += members
        queue = self._queues.get(key) or self._queues.setdefault(key, _Queue(members))
        if queue.ahead[rank] == len(queue.rows):
            queue.rows.append({})
        row = queue.rows[queue.ahead[rank]]
        queue.ahead[rank] += 1
        if row:
            self.compared += call.operation != "new_group"
            self._compare(row, call, members)
            self._wake(row, call.time)
        queue.join(row, rank, call)
        if call.on_gpu:
            held = call.time if call.holds else math.inf
            self.gpu_queues[rank].append(streams.Queued(call, row, members, held))
            if not call.pairwise:
                self._set_up[call.group].add(rank)
        if len(row) >= len(queue.distinct):
            queue.rows.popleft()
            if call.operation in _POINT_TO_POINT and row[members[1]] is self.last.get(members[1]):
                self._delivering[members[1]] = row
            queue.ahead.subtract(row.keys())
            if not queue.rows:
                del self._queues[key]

    def waited(self, rank: int, record: Waited) -> None:
        for entry in reversed(self.gpu_queues[rank]):
            if entry.call.time < min(record.calls):
                break
            if entry.call.time in record.calls:
                entry.held = min(entry.held, record.time)

    def forget_finished(self) -> None:
        """Drop the NCCL calls that are sure to end, so that a long wait is cheap to look at."""
        for rank, left in streams.unfinished(self.gpu_queues).items():
            queue, last, open_ = self.gpu_queues[rank], self.last_on_main.get(rank), map(id, left)
            keep = {
                *open_,
                *(id(entry) for entry in queue if last and start_together(entry.call, last)),
            }
            self.gpu_queues[rank] = deque(
                (entry for entry in queue if id(entry) in keep), _KEPT_GPU_CALLS
            )

    def pending(self, rank: int) -> list[Pending]:
        """Return the calls of a rank that are surely unanswered, oldest first."""
        found = [
            Pending(row[rank], absent)
            for queue in self._queues.values()
            for row in queue.rows
            if rank in row and (absent := self._absent(queue, row, row[rank]))
        ]
        return sorted([*found, *self._open_to_anybody(rank)], key=lambda entry: entry.call.time)

    def paired_in_vain(self, rank: int) -> list[Pending]:
        """Return this rank's last call, if it has its partners and yet may never end: one in a
        group whose name other ranks took for another, a receive whose sender let go of it, or a
        message that NCCL sends on one communicator and expects on another."""
        last = self.last_on_main.get(rank)
        if last and len(self._named[self._worlds[rank], last.group.name]) > 1:
            return [Pending(last, frozenset())]  # the two groups' connections may be crossed
        if last and last.on_gpu:
            return [
                Pending(entry.call, frozenset(entry.row) - {rank}, partners=entry.row)
                for entry in self.gpu_queues[rank]
                if start_together(entry.call, last)
                and len({call.pairwise for call in entry.row.values()}) > 1
            ]
        row = self._delivering.get(rank, {})
        if rank in row and row[rank] is last:
            sends = (call for call in row.values() if call.time in self.dropped)
            return [Pending(row[rank], frozenset(), send) for send in sends]
        return []

    def setting_up(self, rank: int) -> list[Pending]:
        """Return a rank's last call, if others have yet to make its NCCL communicator."""
        last = self.last_on_main.get(rank)
        if last and (absent := frozenset(last.group.ranks) - self._set_up[last.group]):
            return [Pending(last, absent)]
        return []

    def across_backends(self, rank: int, call: Issued) -> Row:
        """Return this call and other ranks' unanswered ones, if they differ only in the device."""
        wanted = {"send": "recv", "recv": "send"}.get(call.operation, call.operation)
        twins = {
            other: entry.call
            for other in call.group.ranks
            for entry in reversed(self.pending(other))
            if rank in entry.absent
            and (entry.call.group, entry.call.operation) == (call.group, wanted)
            and (call.operation not in _POINT_TO_POINT or call.peer == other)
            and entry.call.on_gpu != call.on_gpu
            and sizes(entry.call) == sizes(call)
        }
        return {rank: call, **twins} if twins else {}

    def _wake(self, ranks: Iterable[int], moment: float) -> None:
        for rank in ranks if self._one_clock else ():
            self.progress[rank] = max(moment, self.progress.get(rank, 0.0))

    def _compare(self, row: Row, call: Issued, members: tuple[int, ...]) -> None:
        other = next(iter(row.values()))
        if call.operation in _POINT_TO_POINT:
            if not call.on_gpu and (call.group, members[1], call.stream) in self._from_anybody:
                return  # we can't know which send such a receive took
            sent, received = (call, other) if call.operation == "send" else (other, call)
            # Gloo lets a receiver offer more room than the message needs.
            wrong = sent.dtype != received.dtype or sum(sizes(sent)) > sum(sizes(received))
            wrong |= call.on_gpu and sizes(sent) != sizes(received)  # NCCL does not
            flat = any(len(shape) < 2 for shape in sent.shapes + received.shapes)
            odd = sizes(sent) != sizes(received) if flat else sent.shapes != received.shapes
        else:
            wrong = _signature(call) != _signature(other)
            odd = call.shapes != other.shapes and sizes(call) != (1,)
        if wrong:
            self.mismatch = self.mismatch or row
        elif odd:
            self.reshaped = self.reshaped or row

    def _absent(self, queue: _Queue, row: Row, call: Issued) -> frozenset[int]:
        absent = queue.lacking(row)
        if call.operation == "send" and call.peer is not None and not call.on_gpu:
            taken = self._from_anybody.get((call.group, call.peer, call.stream))
            if taken and taken >= self._unclaimed_sends(call.group, call.peer, call.stream):
                return frozenset()
        if isinstance(call.stream, str) and call.operation != "join":
            # A rank in Horovod's join answers every call with zeros.
            for other in self._queues.values():
                first = next(iter(other.rows[0].values()))
                if first.operation == "join" and first.group == call.group:
                    absent -= other.rows[0].keys()
        return absent

    def _open_to_anybody(self, rank: int) -> Iterator[Pending]:
        call = self.last_on_main.get(rank)
        if call and call.operation == "recv" and call.peer is None:
            key = call.group, rank, call.stream
            if self._from_anybody[key] > self._unclaimed_sends(*key):
                yield Pending(call, frozenset(call.group.ranks) - {rank})

    def _unclaimed_sends(self, group: Group, receiver: int, stream: int | str) -> int:
        queues = (self._queues.get((group, stream, False, rank, receiver)) for rank in group.ranks)
        return sum(queue.ahead[queue.members[0]] for queue in queues if queue)


def start_together(call: Issued, other: Issued) -> bool:
    """Return whether two of a rank's calls are the same one, or of one batch."""
    return call is other or (bool(call.batch) and call.batch == other.batch)


def sizes(call: Issued) -> tuple[int, ...]:
    return tuple(map(math.prod, call.shapes))


def _signature(call: Issued) -> tuple[object, ...]:
    return call.operation, sizes(call), call.dtype, call.peer, call.reduction
