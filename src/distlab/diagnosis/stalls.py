"""Tell a run that is stuck from one that is slow. Time alone never decides that.

A rank is stuck only if it is asleep inside a wait, and each call that it may be waiting for lacks
only ranks that have finished or are stuck themselves. A rank that does anything else may yet come.
Under NCCL a rank spins, and its wait is in a later call that needs the GPU.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from distlab.diagnosis import streams
from distlab.diagnosis.ledger import Ledger, Pending, start_together
from distlab.diagnosis.records import Awaiting, Site, StackSample

#: Long enough for every journal to have caught up with what the ranks have really done.
SETTLE_SECONDS = 1.5
#: NCCL takes seconds to connect two ranks, and a send might return after that with no receive.
CONNECT_SECONDS = 10.0


@dataclass(frozen=True)
class Wait:
    """A rank that stands at `site` until one of `calls` is answered, or only may, if not `sure`."""

    site: Site
    calls: tuple[Pending, ...]
    since: float
    sure: bool = True

    @property
    def absent(self) -> frozenset[int]:
        return frozenset().union(*(call.absent for call in self.calls))


class _Gpus:
    """How far the GPUs can get. It is worked out only if somebody asks."""

    def __init__(self, ledger: Ledger, samples: Mapping[int, StackSample]) -> None:
        self._ledger, self._samples = ledger, samples

    @cached_property
    def _queues(self) -> Mapping[int, Iterable[streams.Queued]]:
        self._ledger.forget_finished()
        return self._ledger.gpu_queues

    @cached_property
    def at_best(self) -> dict[int, streams.Stall]:
        stopped = {
            rank: sample.stopped
            for rank, sample in self._samples.items()
            if sample.stopped is not None and sample.asleep >= SETTLE_SECONDS
        }
        return streams.stalls(self._queues, stopped)

    @cached_property
    def at_worst(self) -> dict[int, streams.Stall]:
        return streams.stalls(self._queues, None)


def waits(
    ledger: Ledger, samples: Mapping[int, StackSample], awaiting: Mapping[int, Awaiting], now: float
) -> dict[int, Wait]:
    """Return the ranks that have been waiting for other ranks for a while."""
    found, gpus = {}, _Gpus(ledger, samples)
    for rank, since in ledger.progress.items():
        if now - since < SETTLE_SECONDS:
            continue
        sample, horovod, wait = samples.get(rank), awaiting.get(rank), None
        if horovod and horovod.call:
            pending = ledger.pending(rank)
            calls = [
                entry for entry in pending if (entry.call.group, entry.call.stream) == horovod.call
            ]
            wait = Wait(horovod.site, tuple(calls), max(since, horovod.time))
        elif sample and sample.time - since >= SETTLE_SECONDS and sample.waits:
            if sample.asleep >= SETTLE_SECONDS:
                wait = _seen_waiting(ledger, gpus, rank, sample)
        elif sample and now - sample.time >= SETTLE_SECONDS:  # some call holds the GIL
            wait = Wait((), _calls_of(gpus.at_worst.get(rank)), max(since, sample.time), False)
        if wait and wait.calls and now - wait.since >= SETTLE_SECONDS:
            found[rank] = wait
    return found


def _seen_waiting(ledger: Ledger, gpus: _Gpus, rank: int, sample: StackSample) -> Wait:
    since = max(ledger.progress[rank], sample.time - sample.asleep)
    last, kind = ledger.last_on_main.get(rank), sample.waits
    if kind == "setup" and not (last and last.batch):
        kind = "last"
    if kind == "last" and last and last.on_gpu and last.operation == "barrier":
        kind = "stream"  # NCCL's barrier is an all-reduce, and then a wait for the stream
    if kind == "some":
        return Wait(sample.site, tuple(ledger.pending(rank)), since)
    if kind == "setup":  # the journal has only a part of the batch, which may look like a deadlock
        return Wait(sample.site, tuple(ledger.setting_up(rank)), since)
    if kind == "last":
        calls = [
            entry for entry in ledger.pending(rank) if last and start_together(entry.call, last)
        ]
        calls = calls or ledger.paired_in_vain(rank)
        connecting = any(
            call.call.on_gpu and (call.call.operation == "send" or call.partners) for call in calls
        )
        sure = not connecting or sample.time - since >= CONNECT_SECONDS
        if calls or not (last and last.on_gpu):
            return Wait(sample.site, tuple(calls), since, sure)
    stall = gpus.at_best.get(rank)
    if stall and (kind == "device" or (kind == "stream" and stall.held)):
        return Wait(sample.site, _calls_of(stall), since)
    return Wait(sample.site, _calls_of(stall or gpus.at_worst.get(rank)), since, sure=False)


def _calls_of(stall: streams.Stall | None) -> tuple[Pending, ...]:
    return tuple(
        Pending(
            entry.call,
            absent,
            partners={rank: entry.row[rank] for rank in absent & entry.row.keys()},
        )
        for entry, absent in (stall.calls if stall else ())
    )


def stuck(waiting: Mapping[int, Wait], finished: Set[int], helped: Set[int]) -> dict[int, Wait]:
    """Return the ranks that will never go on. Those in `helped` have threads that may answer."""
    left = {rank: wait for rank, wait in waiting.items() if wait.sure and rank not in finished}
    while True:
        silent = (finished | left.keys()) - helped
        still = {rank: wait for rank, wait in left.items() if wait.absent <= silent}
        if len(still) == len(left):
            return still
        left = still


def abandoned_on_gpu(ledger: Ledger, gone: Set[int], now: float) -> dict[int, Wait]:
    """Return the NCCL calls that only finished ranks could join. Python runs on past them."""
    found: dict[int, Wait] = {}
    for rank, since in ledger.progress.items():
        if gone and rank not in gone and now - since >= SETTLE_SECONDS:
            for entry in ledger.pending(rank):
                if entry.call.on_gpu and entry.absent <= gone:
                    found.setdefault(rank, Wait(entry.call.site, (entry,), since))
    return found


def left_on_gpu(ledger: Ledger, stopped: Mapping[int, float] | None) -> dict[int, Wait]:
    """Return the NCCL calls that never ran, once every rank has finished. See `streams.stalls`."""
    stalled = streams.stalls(ledger.gpu_queues, stopped)
    found = {}
    for rank in ledger.gpu_queues:
        unanswered = tuple(entry for entry in ledger.pending(rank) if entry.call.on_gpu)
        if calls := unanswered or _calls_of(stalled.get(rank)):
            found[rank] = Wait(calls[0].call.site, calls, 0.0)
    return found
