"""Judge the ranks' learning rates beside one process's.

One process keeps the program's own settings for a world size of 1, though it gets the joined batch.
So a program may rightly give it other learning rates, and the evidence decides.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from distlab.core.findings import name_ranks
from distlab.core.text import table
from distlab.diagnosis.audit.fault import Fault
from distlab.diagnosis.compare.records import Observed

_SHOWN_STEPS = 10
_SAME_ON_ALL = "Step the scheduler on every rank, and give it only numbers that all ranks share."
_SAME_BATCH = (
    "The global batch is the same in both runs, so the learning rate and its schedule should not "
    "depend on the world size."
)
_LENGTH = (
    "Is the schedule's length divided by the world size twice, or not at all? With a "
    "DistributedSampler, `len(loader)` is already one rank's number of steps."
)
_UNSURE = (
    "The schedule depends on the world size. That is right if it only allows for an epoch's having "
    "fewer steps on more ranks. To have that checked, take its length from `len(loader)`."
)


def judge(ranks: Sequence[Observed], alone: Observed) -> tuple[Fault | None, str]:
    """Return a fault, or else perhaps a note on a difference that is meant."""
    if not (found := _first_difference(ranks, alone)):
        return None, ""
    number, name = found
    ours = {rank: _schedule(each, name) for rank, each in enumerate(ranks)}
    theirs, size = _schedule(alone, name), len(ranks)
    ours = {rank: rates[: len(theirs)] for rank, rates in ours.items() if {*rates} - {None}}
    rank, rates = next(iter(ours.items()))
    last = min(len(rates), len(theirs)) - 1
    often, seldom = ranks[rank].steps[last].scheduled, alone.steps[last].scheduled
    if any(not all(map(_same, rates, other)) for other in ours.values()):
        fix = _SAME_ON_ALL
    elif often != seldom:
        fix = (
            f"Before step {last + 1}, the ranks stepped the scheduler {often} times, and one "
            f"process {seldom}. Step it once for each optimizer step, whatever the world size."
        )
    elif alone.accumulates_more or (alone.batch_size or 0) > (ranks[rank].batch_size or math.inf):
        fix = _SAME_BATCH
    elif _is_scaled_up(rates, theirs, size):
        return None, (
            "The ranks' learning rate is higher than one process's, by at most the number of "
            "ranks. That is taken to be on purpose, for the larger batch."
        )
    else:
        fix = _LENGTH if alone.counts_batches else _UNSURE
    by_schedule: dict[tuple[str, ...], list[int]] = {}
    start = max(0, min(number - 2, len(theirs) - _SHOWN_STEPS))
    shown = range(start, min(start + _SHOWN_STEPS, len(theirs)))
    for each, schedule in ours.items():
        by_schedule.setdefault(_cells(schedule, shown), []).append(each)
    rows = [
        ("step", *(str(index + 1) for index in shown)),
        *((name_ranks(who), *cells) for cells, who in by_schedule.items()),
        ("one process", *_cells(theirs, shown)),
    ]
    headline = f"The learning rate differs from one process's, from step {number}"
    sites = [(each, ranks[each].steps[min(number, len(ours[each])) - 1].site) for each in ours]
    message = "\n".join([headline, *table(rows)])
    return Fault(
        "learning-rates-differ", message, fix, sites, "warning" if fix == _UNSURE else "error"
    ), ""


def _first_difference(ranks: Sequence[Observed], alone: Observed) -> tuple[int, str] | None:
    for index, step in enumerate(alone.steps):
        for other in (rank.steps[index] for rank in ranks if rank.steps[index:]):
            for name, rate in other.rates.items():
                if not _same(rate, step.rates.get(name)):
                    return index + 1, name
    return None


def _schedule(run: Observed, name: str) -> list[float | None]:
    """Return a parameter's learning rates. A step of another optimizer has none."""
    return [step.rates.get(name) for step in run.steps]


def _same(first: float | None, second: float | None) -> bool:
    return first is None or second is None or math.isclose(first, second, rel_tol=1e-6)


def _is_scaled_up(ours: list[float | None], theirs: list[float | None], size: int) -> bool:
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=False) if a is not None and b is not None]
    ratios = [a / b for a, b in pairs if b]
    within = all(b * (1 - 1e-6) <= a <= b * size * (1 + 1e-6) for a, b in pairs)
    # A decay that is merely slower than one process's also gives a ratio above 1.
    warms_up = all(a <= b for (a, _), (b, _) in pairwise(pairs))
    return within and (warms_up or all(_same(ratio, ratios[0]) for ratio in ratios))


def _cells(rates: list[float | None], shown: range) -> tuple[str, ...]:
    padded = [*rates, *[None] * shown.stop]
    return tuple("" if padded[index] is None else f"{padded[index]:.4g}" for index in shown)
