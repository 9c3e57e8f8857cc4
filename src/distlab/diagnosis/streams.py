"""Work out how far each GPU can get with the NCCL calls that the ranks have made so far.

Such a call returns at once, and runs later. It starts when the calls before it on its communicator
have ended, and so have those that the rank has waited for. It ends when its partners have started
theirs. So calls can pair off, and yet never run.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from distlab.diagnosis.records import Issued


@dataclass
class Queued:
    """A call, and its `row` of partners by rank. Later work follows it from the time `held`."""

    call: Issued
    row: dict[int, Issued]
    members: tuple[int, ...]
    held: float = math.inf


@dataclass(frozen=True)
class Stall:
    """A GPU's calls that have started and can't end, each with the ranks that it lacks.

    If the stream is `held`, the rank can read no result until one of them has ended.
    """

    calls: list[tuple[Queued, frozenset[int]]]
    held: bool


def stalls(
    queues: Mapping[int, Iterable[Queued]], stopped: Mapping[int, float] | None
) -> dict[int, Stall]:
    """Return the GPUs that can't finish their calls.

    NCCL may buffer what a rank only sends, so such a call is taken to end alone unless that rank's
    stream was seen `stopped` at the wait for it. With None, nothing is buffered.
    """
    return _run({rank: list(queue) for rank, queue in queues.items()}, stopped)


def unfinished(queues: Mapping[int, Iterable[Queued]]) -> dict[int, list[Queued]]:
    """Return each GPU's calls without those that are sure to end, whatever comes later."""
    _run(left := {rank: list(queue) for rank, queue in queues.items()}, None)
    return left


def _run(left: dict[int, list[Queued]], stopped: Mapping[int, float] | None) -> dict[int, Stall]:
    unstarted = {(rank, entry.call.time) for rank in left for entry in left[rank]}
    needs = {
        (rank, entry.call.time): needed
        for rank, queue in left.items()
        for entry, needed in _needs(rank, queue, stopped)
    }
    found: dict[int, Stall] = {}
    before = None
    while before != (before := (len(unstarted), sum(map(len, left.values())))):
        for rank, queue in left.items():
            found[rank] = _advance(rank, queue, needs, unstarted)
    return {rank: stall for rank, stall in found.items() if stall.calls}


def _advance(
    rank: int,
    queue: list[Queued],
    needs: Mapping[tuple[int, float], Iterable[int]],
    unstarted: set[tuple[int, float]],
) -> Stall:
    """Start what can start on one GPU, and take out of `queue` what can end."""
    held, index = math.inf, 0
    busy: dict[object, float] = {}
    running = []
    while index < len(queue) and (entry := queue[index]).call.time <= held:
        call, row = entry.call, entry.row
        batch = call.batch or call.time
        if busy.get(communicator := _communicator(call), batch) == batch:
            unstarted.discard((rank, call.time))
            absent = frozenset(
                peer
                for peer in needs[rank, call.time]
                if peer not in row or (peer, row[peer].time) in unstarted
            )
            if not absent:
                del queue[index]
                continue
            running.append((entry, absent))
            busy[communicator] = batch
        held, index = min(held, entry.held), index + 1
    return Stall(running, held < math.inf)


def _communicator(call: Issued) -> object:
    return call.group, call.peer if call.pairwise else None


def _needs(
    rank: int, queue: list[Queued], stopped: Mapping[int, float] | None
) -> Iterable[tuple[Queued, tuple[int, ...]]]:
    """Yield each call, with the ranks that it needs in order to end."""
    moment = (stopped or {}).get(rank)
    awaited = {
        _communicator(entry.call): entry.call.time for entry in queue if entry.held == moment
    }
    for entry in queue:
        call = entry.call
        is_in_the_way = (
            moment is not None
            and entry.held >= moment
            and call.time <= awaited.get(_communicator(call), -math.inf)
        )
        if stopped is None or is_in_the_way:
            yield entry, entry.members
        elif call.operation in ("broadcast", "scatter") and call.peer is not None:
            yield entry, (call.peer,)
        elif call.operation in ("send", "reduce", "gather") and call.peer != rank:
            yield entry, ()
        else:
            yield entry, entry.members
