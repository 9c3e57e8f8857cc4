"""Judge the gaps between the ranks' gradients and one process's."""

import math
from collections.abc import Mapping, Sequence

from distlab.core.findings import name_ranks
from distlab.diagnosis.audit.fault import Fault
from distlab.diagnosis.compare.records import Gap, Observed

#: Rounding gives about 1e-7 in float32, and more where it tips a ReLU or a maximum over.
TOLERANCE, LOW_PRECISION_TOLERANCE = 0.002, 0.03

_TOO_LARGE = (
    "That factor is the number of ranks. all_reduce adds, so divide by the world size, or pass "
    "`op=ReduceOp.AVG`. If DDP averages already, do not also multiply the loss."
)
_TOO_SMALL = (
    "That factor is one over the number of ranks. Usually it has one of these causes:\n"
    "- The gradients are divided twice, by DDP and by you.\n"
    "- The loss is a sum over samples, and DDP then takes the mean over ranks.\n"
    "- The loss uses `all_gather`, which passes no gradient back to the other ranks.\n"
    "- The loss is divided by a fixed batch size. Use `len(batch)`: one process gets all the "
    "ranks' samples in one batch."
)
_SCALED = "Look for a factor in the loss or the gradients that depends on the world size."
_NOT_AVERAGED = (
    "The ranks' gradients also differ from each other, so they are not all averaged. Call the DDP "
    "wrapper and not `.module`, put every parameter inside it, and end accumulation outside "
    "`no_sync`. By hand, all-reduce every gradient."
)
_OTHER_STARTS = (
    "The ranks start from different weights. Wrap the model in DDP, or broadcast its parameters "
    "from rank 0."
)
_ARITHMETIC = (
    "Does each rank take a mean over its own number of samples or tokens? Divide each sum by the "
    "count over all ranks. Does a rank clip before the average? Clip after it. Does the loss "
    "compare a batch's samples with each other? Then each rank needs the others' too."
)


def relative(gaps: Sequence[Gap]) -> float:
    """Return the length of the difference, over that of one process's gradient."""
    apart, reference = sum(gap.apart for gap in gaps), sum(gap.rr for gap in gaps)
    if not math.isfinite(apart) or (apart and not reference):
        return math.inf
    return math.sqrt(apart / reference) if apart else 0.0


def wrong(gaps: Sequence[Gap], tolerance: float) -> list[Gap]:
    """Return the parameters that are off, worst first.

    A small parameter can be wrong while the whole is nearly right. But a gradient that is zero in
    theory, as of a bias before a norm, is all rounding.
    """
    floor = (tolerance / 100) ** 2 * sum(gap.rr for gap in gaps)
    limit = tolerance if relative(gaps) > tolerance else 10 * tolerance
    found = [gap for gap in gaps if not gap.apart <= floor and relative([gap]) > limit]
    return sorted(found, key=lambda gap: -relative([gap]))


def factor(gaps: Sequence[Gap], tolerance: float) -> float | None:
    """Return the number that turns one process's gradient into the rank's, if there is one."""
    gg, rr, gr = (sum(getattr(gap, name) for gap in gaps) for name in ("gg", "rr", "gr"))
    return gr / rr if gg > 0 and rr > 0 and 1 - gr * gr / (gg * rr) <= tolerance**2 else None


def fault(ranks: Sequence[Observed], alone: Observed, tolerance: float) -> Fault | None:
    for number, step in enumerate(alone.steps, 1):
        if off := {
            rank: bad for rank, gaps in step.gaps.items() if (bad := wrong(gaps, tolerance))
        }:
            worst = max(off, key=lambda rank: relative(step.gaps[rank]))
            who = "" if len(off) == len(step.gaps) else f" on {name_ranks(off)}"
            lines = [f"The gradients{who} differ from one process's, from step {number}"]
            scale, fix = _cause(ranks, alone, number, worst, tolerance)
            listed = ", ".join(f"{gap.name} {_percent([gap])}" for gap in off[worst][:3])
            lines += [scale] * bool(scale)
            size = _percent(step.gaps[worst])
            lines.append(f"The difference is {size} of the right gradient. Largest in: {listed}")
            sites = [(rank, ranks[rank].steps[number - 1].site) for rank in off]
            return Fault("gradients-differ", "\n".join(lines), fix, sites)
    return None


def _cause(
    ranks: Sequence[Observed], alone: Observed, number: int, rank: int, tolerance: float
) -> tuple[str, str]:
    """Return a line on a constant factor, if there is one, and the likely fix."""
    first = alone.steps[number - 1].gaps
    names = {gap.name for gap in wrong(first[rank], tolerance)}
    later = [
        [gap for gap in step.gaps.get(rank, ()) if gap.name in names]
        for step in alone.steps[number - 1 :]
    ]
    factors = [factor(gaps, tolerance) for gaps in later if gaps]
    if (found := factors[0]) and all(each and _near(each, found, tolerance) for each in factors):
        whole = sum(gap.rr for gap in later[0]) > 0.99 * sum(gap.rr for gap in first[rank])
        said = f"{'They' if whole else 'Those that differ'} are {found:.3g} times as large"
        causes = {len(ranks): _TOO_LARGE, 1 / len(ranks): _TOO_SMALL}
        fix = next((fix for size, fix in causes.items() if _near(found, size, tolerance)), _SCALED)
        return f"{said}, a constant factor in every step.", fix
    if differ_at_the_start(ranks):
        return "", _OTHER_STARTS
    return "", _NOT_AVERAGED if _disagree(first, tolerance) else _ARITHMETIC


def differ_at_the_start(ranks: Sequence[Observed]) -> bool:
    first, *others = (rank.starts for rank in ranks)
    return any(first.get(name, own) != own for starts in others for name, own in starts.items())


def _disagree(by_rank: Mapping[int, Sequence[Gap]], tolerance: float) -> bool:
    lengths: dict[str, float] = {}
    gaps = (gap for each in by_rank.values() for gap in each)
    return any(not _near(lengths.setdefault(gap.name, gap.gg), gap.gg, tolerance) for gap in gaps)


def _near(first: float, second: float, tolerance: float) -> bool:
    return math.isclose(first, second, rel_tol=tolerance)


def _percent(gaps: Sequence[Gap]) -> str:
    size = relative(gaps)
    if math.isinf(size):
        return "beyond measure"
    return f"{size:.0%}" if size >= 0.1 else f"{100 * size:.2g}%"
