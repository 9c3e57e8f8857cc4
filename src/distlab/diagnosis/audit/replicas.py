"""Compare the ranks' weights and learning rates, step by step."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from distlab.core.findings import by_rank, name_ranks
from distlab.core.text import some_of
from distlab.diagnosis.audit.fault import Fault
from distlab.diagnosis.audit.records import Basis, Weights
from distlab.diagnosis.records import Group

#: One model at one moment, by rank.
Row = dict[int, Weights]
_KEPT_MOMENTS = 2000
_ALONE = ("alone", "sampled")
_LEFT_OUT = {
    "inside": "Nothing averages the gradients of a parameter that is unfrozen, replaced or added "
    "after wrapping. Change the model first, or wrap it again afterwards.",
    "outside": "These are trained with the wrapped model, but lie outside its wrapper, so nothing "
    "averages their gradients. Unless each rank should have its own, put them in the module that "
    "you wrap.",
}


@dataclass
class _Copies:
    """One model on the ranks of one group."""

    moments: dict[tuple[int, ...], Row] = field(default_factory=dict)
    first: Row | None = None
    apart: Row | None = None
    other_rates: Row | None = None
    has_rates: bool = False
    trained_apart: bool = False
    on_purpose: bool = False

    @property
    def basis(self) -> Basis | None:
        return _any(self.first).basis if self.first else None

    def add(self, rank: int, weights: Weights) -> None:
        row = self.moments.setdefault(weights.moment, {})
        row[rank] = weights
        if len(row) == len(weights.group.ranks):
            self._compare(dict(sorted(self.moments.pop(weights.moment).items())))
        elif len(self.moments) > _KEPT_MOMENTS:  # a rank that has joined takes no more steps
            del self.moments[next(iter(self.moments))]

    def _compare(self, row: Row) -> None:
        first, self.first = _any(row), self.first or row
        self.has_rates |= bool(first.rates)
        if not self.other_rates and _with_other_rates(row):
            self.other_rates = row
        if not _differing(row):
            # Local SGD and its kin let the copies drift, and then bring them together.
            self.on_purpose |= self.trained_apart
            self.apart = None
        # After training, one rank may well load other weights to evaluate.
        elif first.moment or len({bool(weights.step) for weights in row.values()}) > 1:
            self.apart = self.apart or row
            self.trained_apart |= not first.updated


def _any(row: Row) -> Weights:
    return next(iter(row.values()))


def _is_one_model(row: Row) -> bool:
    return all(weights.sums.keys() == _any(row).sums.keys() for weights in row.values())


def _differing(row: Row) -> list[str]:
    first, *others = (weights.sums for weights in row.values())
    names = first if _is_one_model(row) else ()
    return [name for name in names if any(sums[name] != first[name] for sums in others)]


def _with_other_rates(row: Row) -> dict[int, float]:
    """Return each rank's learning rate for the first parameter on which they disagree."""
    first, *others = (weights.rates for weights in row.values())
    if all(rates == first for rates in others):
        return {}
    for name in first:
        rates = {rank: each.rates[name] for rank, each in row.items() if name in each.rates}
        if len(set(rates.values())) > 1:
            return rates
    return {}


class Replicas:
    def __init__(self) -> None:
        self._copies: dict[tuple[Group, str], _Copies] = defaultdict(_Copies)
        self.retracted: set[str] = set()

    def add(self, rank: int, weights: Weights) -> None:
        self._copies[weights.group, weights.model].add(rank, weights)

    def _models(self, *bases: str) -> list[_Copies]:
        return [
            copies
            for (_, name), copies in self._copies.items()
            if copies.basis in bases and name not in self.retracted
        ]

    @property
    def compared_weights(self) -> bool:
        return bool(self._models("synchronised", "sampled", *_LEFT_OUT))

    @property
    def compared_rates(self) -> bool:
        return any(copies.has_rates for copies in self._copies.values() if _shares_rates(copies))

    def faults(self, same_batches: Callable[[int, int], object]) -> Iterator[Fault]:
        """Yield at most one fault of each kind, causes first."""
        for copies in filter(_shares_rates, self._copies.values()):
            if copies.other_rates:
                yield _rates_differ(copies.other_rates)
                break
        for copies in self._models(*_ALONE):
            # Copies that stay equal on different data are combined in a way that we can't see.
            if _began_as_copies(copies) and (copies.apart or same_batches(0, 1)):
                yield _not_exchanged(copies.first or {})
                break
        apart = [
            _diverged(copies.apart, copies.other_rates)
            for basis in ("synchronised", "sampled", *_LEFT_OUT)
            for copies in self._models(basis)
            if copies.apart and not copies.on_purpose
        ]
        yield from apart[:1]


def _shares_rates(copies: _Copies) -> bool:
    return copies.basis in ("synchronised", "sharded")


def _began_as_copies(copies: _Copies) -> bool:
    """Ranks with other weights or settings from the start are an ensemble, or a search."""
    if not (row := copies.first) or copies.on_purpose or not _any(row).moment:
        return False
    alike = len({weights.settings for weights in row.values()}) == 1
    return alike and _is_one_model(row) and not _differing(row)


def _rates_differ(row: Row) -> Fault:
    rates = _with_other_rates(row)
    said = by_rank({rank: f"{rate:.6g}" for rank, rate in rates.items()})
    return Fault(
        "learning-rates-differ",
        f"The ranks step one model with different learning rates, from step {_any(row).step}\n"
        + (said or by_rank({rank: repr(rate) for rank, rate in rates.items()})),
        "Step the scheduler on every rank, and give it only numbers that all ranks share: "
        "all-reduce a loss before ReduceLROnPlateau sees it. After a resume, load the scheduler's "
        "and the optimizer's state on every rank.",
        [(rank, weights.site) for rank, weights in row.items()],
    )


def _not_exchanged(row: Row) -> Fault:
    return Fault(
        "gradients-not-exchanged",
        f"{name_ranks(row).capitalize()} train copies of one model, and never combine them\n"
        "They start from the same weights, and exchange neither gradients nor weights.",
        "Each learns from its own batches alone. Unless you mean that, wrap the model in "
        "DistributedDataParallel, or all-reduce the gradients before each step.",
        [(rank, weights.site) for rank, weights in row.items()],
        "warning",
    )


def _diverged(row: Row, other_rates: Row | None) -> Fault:
    basis = _any(row).basis
    usual = Counter(str(weights.sums) for weights in row.values()).most_common(1)[0][0]
    odd = [rank for rank, weights in row.items() if str(weights.sums) != usual]
    when, fix = _onset(row)
    if other_rates and _any(other_rates).step == _any(row).step and _any(row).updated:
        fix = "This follows from the learning rates."
    what = (
        "Parameters that nothing synchronises" if basis in _LEFT_OUT else "The copies of the model"
    )
    return Fault(
        "replicas-diverged",
        f"{what} differ {when}\nOn {name_ranks(odd)}, these are not as on "
        f"{name_ranks(row.keys() - odd)}: {some_of(_differing(row), 5)}",
        _LEFT_OUT.get(basis, fix),
        [(rank, weights.site) for rank, weights in row.items()],
        "warning" if basis == "outside" else "error",
    )


def _onset(row: Row) -> tuple[str, str]:
    """Say when the copies parted, and what to do about that."""
    first = _any(row)
    if len(steps := {weights.step for weights in row.values()}) > 1:
        return (
            f"from step {min(steps) or 1}, which not every rank took",
            "Every rank must call `optimizer.step()`, or none. To skip a step, decide from a "
            "number that all ranks share.",
        )
    if first.updated:
        return (
            f"from step {first.step}",
            "The ranks took different steps. Are the gradients averaged? With DDP, wrap the "
            "model, call the wrapper and not `.module`, and end accumulation outside `no_sync`. "
            "After you move the model or change its dtype, wrap it again. "
            "The learning rate and the optimizer's state must be the same on every rank too.",
        )
    if first.step == 1:
        return (
            "from the start, before step 1",
            "Start from the same weights: wrap the model in DDP after you load or initialise it, "
            "or broadcast the parameters from rank 0.",
        )
    return (
        f"from step {first.step}, having been changed just before it",
        "Whatever loads or edits the weights between steps must do so on every rank.",
    )
