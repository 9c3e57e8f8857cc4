"""From what the audit saw on each rank to the faults of a run that ends without complaint."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal

from distlab.core.findings import Finding, Location, name_ranks
from distlab.diagnosis.disagreements import Locate
from distlab.diagnosis.records import (
    Audited,
    AuditStopped,
    DataParallel,
    Epoch,
    Group,
    Retracted,
    Site,
    Trained,
    Weights,
)

SKETCH = 256
# Fewer samples than this could come in the same order, or on two ranks, by chance.
FEWEST = 8
_KEPT_MOMENTS = 2000


@dataclass
class _Copies:
    """One model on the ranks of one group."""

    moments: dict[tuple[int, ...], dict[int, Weights]] = field(default_factory=dict)
    apart: dict[int, Weights] | None = None
    trained_apart: bool = False
    on_purpose: bool = False

    def add(self, rank: int, weights: Weights) -> None:
        row = self.moments.setdefault(weights.moment, {})
        row[rank] = weights
        if len(row) == len(weights.group.ranks):
            self._compare(self.moments.pop(weights.moment))
        elif len(self.moments) > _KEPT_MOMENTS:  # a rank that has joined takes no more steps
            del self.moments[next(iter(self.moments))]

    def _compare(self, row: dict[int, Weights]) -> None:
        first = next(iter(row.values()))
        if not _differing(row):
            # Local SGD and its kin let the copies drift, and then bring them together.
            self.on_purpose |= self.trained_apart
            self.apart = None
        # After training, one rank may well load other weights to evaluate.
        elif first.moment or len({bool(weights.step) for weights in row.values()}) > 1:
            self.apart = self.apart or row
            self.trained_apart |= not first.updated


def _differing(row: dict[int, Weights]) -> list[str]:
    first, *others = (weights.sums for weights in row.values())
    if any(sums.keys() != first.keys() for sums in others):
        return []  # these are not the same model
    return [name for name in first if any(sums[name] != first[name] for sums in others)]


class Audit:
    def __init__(self) -> None:
        self._copies: dict[tuple[Group, str], _Copies] = defaultdict(_Copies)
        self._stopped: dict[int, str] = {}
        self._retracted: set[str] = set()
        self._teams: set[tuple[int, ...]] = set()
        self._trained: dict[int, dict[int, Trained]] = defaultdict(dict)
        self._epochs: dict[int, list[Epoch]] = defaultdict(list)

    def add(self, rank: int, record: Audited) -> None:
        match record:
            case AuditStopped():
                self._stopped[rank] = record.reason
            case Weights():
                self._copies[record.group, record.model].add(rank, record)
            case Retracted():
                self._retracted.add(record.model)
            case DataParallel():
                self._teams.add(record.ranks)
            case Trained():
                self._trained[rank][record.number] = record
            case Epoch():
                self._epochs[rank].append(record)

    def findings(self, locate: Locate) -> list[Finding]:
        def lines(sites: Iterable[tuple[int, Site]]) -> tuple[Location, ...]:
            return tuple(
                place
                for rank, site in sites
                for place in locate(rank, site[:1]) or [Location(rank)]
            )

        found = [self._diverged(), self._not_sharded(), self._same_order(), self._padded()]
        faults = filter(None, [*found, self._incomplete()])
        return [
            Finding(fault.code, fault.severity, fault.message, fault.fix, lines(fault.sites))
            for fault in faults
        ]

    def _incomplete(self) -> "_Fault | None":
        if not self._stopped:
            return None
        message = f"The audit did not examine the whole run, on {name_ranks(self._stopped)}"
        fix = "The run itself was not affected, but it may have faults that are not listed."
        return _Fault(
            "audit-incomplete", f"{message}\n{max(self._stopped.values())}", fix, [], "warning"
        )

    def _diverged(self) -> "_Fault | None":
        for (_, model), copies in self._copies.items():
            if not copies.apart or copies.on_purpose or model in self._retracted:
                continue
            row = dict(sorted(copies.apart.items()))
            first, names = next(iter(row.values())), _differing(row)
            usual = Counter(str(weights.sums) for weights in row.values()).most_common(1)[0][0]
            odd = [rank for rank, weights in row.items() if str(weights.sums) != usual]
            if len(steps := {weights.step for weights in row.values()}) > 1:
                when = f"from step {min(steps) or 1}, which not every rank took"
                fix = (
                    "Every rank must call `optimizer.step()`, or none. To skip a step, decide "
                    "from a number that all ranks share."
                )
            elif first.updated:
                when = f"from step {first.step}"
                fix = (
                    "The ranks took different steps. Are the gradients averaged? With DDP, wrap "
                    "the model, call the wrapper and not `.module`, and end accumulation outside "
                    "`no_sync`. The learning rate and the optimizer's state must be the same on "
                    "every rank too."
                )
            elif first.step == 1:
                when = "from the start, before step 1"
                fix = (
                    "Start from the same weights: wrap the model in DDP after you load or "
                    "initialise it, or broadcast the parameters from rank 0."
                )
            else:
                when = f"from step {first.step}, having been changed just before it"
                fix = "Whatever loads or edits the weights between steps must do so on every rank."
            listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
            message = (
                f"The copies of the model differ {when}\nOn {name_ranks(odd)}, these are not as on "
                f"{name_ranks(row.keys() - odd)}: {listed}"
            )
            return _Fault(
                "replicas-diverged", message, fix, [(r, weights.site) for r, weights in row.items()]
            )
        return None

    def _not_sharded(self) -> "_Fault | None":
        sites: dict[int, Site] = {}
        how = ""
        for team in sorted(self._teams):
            for pair in combinations(team, 2):
                if alike := self._same_epoch(*pair) or self._same_batches(*pair):
                    how, *both = alike
                    sites.update(zip(pair, both, strict=True))
        if not sites:
            return None
        return _Fault(
            "data-not-sharded",
            f"{name_ranks(sites).capitalize()} train on the same samples\n{how}",
            "The extra ranks only repeat work. Give the DataLoader a DistributedSampler, with the "
            "same seed on every rank. If you draw batches at random, seed each rank "
            "differently. An IterableDataset must skip the other ranks' samples itself.",
            sorted(sites.items()),
        )

    def _same_batches(self, first: int, second: int) -> tuple[str, Site, Site] | None:
        theirs = self._trained[second]
        pairs = [(mine, theirs[n]) for n, mine in self._trained[first].items() if n in theirs]
        same = [(a, b) for a, b in pairs if (a.inputs, a.loss) == (b.inputs, b.loss)]
        if not same or len(same) < 0.9 * len(pairs):
            return None
        said = f"The model got identical inputs in {len(same)} of the first {len(pairs)} batches."
        return said, same[0][0].site, same[0][1].site

    def _same_epoch(self, *ranks: int) -> tuple[str, Site, Site] | None:
        firsts = [
            next((epoch for epoch in self._epochs[rank] if epoch.sketch), None) for rank in ranks
        ]
        a, b = firsts
        if not a or not b or min(len(a.sketch), len(b.sketch)) < FEWEST:
            return None
        sample = sorted(a.sketch | b.sketch)[:SKETCH]
        shared = sum(checksum in a.sketch and checksum in b.sketch for checksum in sample) / len(
            sample
        )
        if a.shard is None or a.shard == b.shard:
            if shared > 0.8:
                return "In one epoch, each of them goes through the same data.", a.site, b.site
        elif a.shuffles and a.seed != b.seed and shared > 0:
            return (
                "Their samplers shuffle with different seeds, so the shards overlap.",
                a.site,
                b.site,
            )
        return None

    def _repeats(self) -> Iterator[tuple[int, Epoch]]:
        for rank, epochs in sorted(self._epochs.items()):
            previous: dict[int, Epoch] = {}
            for epoch in (epoch for epoch in epochs if epoch.use == "training"):
                before, previous[epoch.dataset] = previous.get(epoch.dataset), epoch
                # Another optimizer means another experiment, which may rightly use the same seed.
                if (
                    before
                    and epoch.shuffles
                    and epoch.drawn >= FEWEST
                    and (before.order, before.optimizer) == (epoch.order, epoch.optimizer)
                ):
                    yield rank, epoch
                    break

    def _same_order(self) -> "_Fault | None":
        if not (repeats := list(self._repeats())):
            return None
        epoch = repeats[0][1]
        fix = "Call `sampler.set_epoch(epoch)` before each epoch, with a number that changes."
        if epoch.shard is None:
            fix = "Seed once, before the loop over epochs, and not inside it."
        return _Fault(
            "same-order-every-epoch",
            f"The {epoch.sampler} shuffles, but two epochs in a row had the same order\nThe model "
            "sees the same batches again, which slows learning.",
            fix,
            [(rank, repeat.site) for rank, repeat in repeats],
        )

    def _padded(self) -> "_Fault | None":
        trains = any(
            epoch.use == "training" for epochs in self._epochs.values() for epoch in epochs
        )
        trains |= bool(self._trained)
        passes: dict[tuple[int, Site], dict[int, tuple[int, int]]] = defaultdict(dict)
        for rank, epochs in sorted(self._epochs.items()):
            for epoch in epochs:
                scored = epoch.use == "evaluation" or (epoch.use == "unknown" and not trains)
                if scored and epoch.shard is not None:
                    passes[epoch.length, epoch.site].setdefault(epoch.shard, (rank, epoch.drawn))
        for (length, site), shards in passes.items():
            if (drawn := sum(count for _, count in shards.values())) > length:
                return _Fault(
                    "evaluation-padded",
                    f"The sampler padded the evaluation data from {length} samples to "
                    f"{drawn}\nSome "
                    "samples count twice, unless your code trims them.",
                    "Give each rank `range(rank, len(data), world_size)` as its sampler, and "
                    "all-reduce the sum and the count.",
                    [(rank, site) for rank, _ in shards.values()],
                    severity="warning",
                )
        return None


@dataclass(frozen=True)
class _Fault:
    code: str
    message: str
    fix: str
    sites: list[tuple[int, Site]]
    severity: Literal["error", "warning"] = "error"
