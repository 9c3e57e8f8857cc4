"""Journals of jobs that never ran, written by the keeper's own code."""

from distlab.diagnosis.records import Group, Issued, StackSample
from distlab.journals import folder
from distlab.journals.tail import Tail


def call(size, operation="all_reduce", line=1, **more):
    world = Group("0", tuple(range(size)))
    return Issued(0.0, world, operation, (("train.py", line),), ((1000,),), "float32", **more)


def write(journals, rank, size, calls, waits="", clock=0.0, earlier=0, job="0" * 8, **state):
    """A rank makes its calls, after `earlier` ones like the first, and is seen 10 s later."""
    seat = folder.Seat(rank, size, f"n{rank // 8}", job)
    tail = Tail(seat, audit=False)
    for number, each in enumerate(calls):
        tail.add(each._replace(time=clock + number / 10))
        tail.state.counts[0][0] += 0 if number else earlier
    now = clock + len(calls) / 10 + 10
    tail.add(StackSample(now, calls[-1].site if calls else (), waits, 10.0, helpers=False))
    vars(tail.state).update({"waiting": bool(waits)} | state)
    attempt = folder.claim(journals, seat)
    folder.replace(folder.journal_of(attempt, rank), tail.encoded(now))
    return attempt
