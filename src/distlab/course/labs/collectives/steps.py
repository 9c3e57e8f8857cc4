"""What each collective does, step by step, on four ranks: the data behind the stepper's pictures.

Rank r starts with 10**r times (1, 2, 3, 4), so each digit of a sum shows one rank's part in it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

RANKS = 4
Grid = tuple[tuple[int, ...], ...]  # by rank, then by slot; 0 is an empty slot
START: Grid = tuple(tuple(10**rank * (slot + 1) for slot in range(RANKS)) for rank in range(RANKS))
_ALL = range(RANKS)


@dataclass(frozen=True)
class Step:
    caption: str
    left: Grid
    right: Grid
    arrows: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Collective:
    """A collective. `moves(rank)` lists each (slot, destination rank, destination slot)."""

    meaning: str
    moves: Callable[[int], Iterable[tuple[int, int, int]]]


COLLECTIVES = {
    "broadcast": Collective(
        "every rank gets rank 0's tensor",
        lambda r: [(s, to, s) for to in _ALL for s in _ALL if r == 0],
    ),
    "scatter": Collective(
        "rank 0 deals one piece to each rank", lambda r: [(to, to, 0) for to in _ALL if r == 0]
    ),
    "gather": Collective("rank 0 collects one piece from each rank", lambda r: [(0, 0, r)]),
    "all_gather": Collective(
        "every rank collects one piece from each rank", lambda r: [(0, to, r) for to in _ALL]
    ),
    "reduce": Collective("rank 0 gets the sum", lambda r: [(s, 0, s) for s in _ALL]),
    "all_reduce": Collective(
        "every rank gets the sum", lambda r: [(s, to, s) for to in _ALL for s in _ALL]
    ),
    "reduce_scatter": Collective(
        "rank r gets piece r of the sum", lambda r: [(to, to, 0) for to in _ALL]
    ),
    "all_to_all": Collective(
        "rank r gets piece r of every rank", lambda r: [(to, to, r) for to in _ALL]
    ),
}


def _frozen(grid: list[list[int]]) -> Grid:
    return tuple(map(tuple, grid))


def collective_steps(name: str) -> list[Step]:
    """Return the output filling up, one rank's contribution at a time."""
    moves = [list(COLLECTIVES[name].moves(rank)) for rank in _ALL]
    used = [{slot for slot, _, _ in mine} for mine in moves]
    inputs = _frozen([[START[rank][slot] * (slot in used[rank]) for slot in _ALL] for rank in _ALL])
    outputs = [[0] * RANKS for _ in _ALL]
    steps = [Step(f"{name}: before the call", inputs, _frozen(outputs))]
    for rank in (rank for rank in _ALL if moves[rank]):
        for slot, to, place in moves[rank]:
            outputs[to][place] += START[rank][slot]
        arrows = tuple({(rank, to) for _, to, _ in moves[rank]})
        steps.append(
            Step(f"{name}: where rank {rank}'s values go", inputs, _frozen(outputs), arrows)
        )
    return [*steps, Step(f"{name}: {COLLECTIVES[name].meaning}", inputs, _frozen(outputs))]


def ring_steps() -> list[Step]:
    """Return a ring all-reduce, with each step's state before and after."""
    state, steps = START, []
    arrows = tuple((rank, (rank + 1) % RANKS) for rank in _ALL)
    for adding, phase in ((True, "Reduce-scatter"), (False, "All-gather")):
        for step in range(RANKS - 1):
            after = [list(row) for row in state]
            for rank, right in arrows:
                chunk = (rank - step - adding) % RANKS
                after[right][chunk] = state[rank][chunk] + adding * state[right][chunk]
            caption = (
                f"{phase}, step {step}: rank r sends chunk r - {step + adding}, and its neighbour "
            )
            caption = caption.replace(" - 0", "") + ("adds it" if adding else "keeps it")
            steps.append(Step(caption, state, _frozen(after), arrows))
            state = steps[-1].right
    return steps
