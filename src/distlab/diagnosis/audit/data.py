"""Compare what the ranks and their loaders' workers train on, and in which order."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from distlab.core.findings import name_ranks
from distlab.diagnosis.audit.fault import Fault
from distlab.diagnosis.audit.records import SKETCH, Epoch, Trained, WorkerShare
from distlab.diagnosis.records import Site

# Fewer samples than this could come in the same order, or on two ranks, by chance.
FEWEST = 8
_ALIKE = 0.8


class Data:
    def __init__(self) -> None:
        #: Sets of ranks that should train on different samples.
        self.teams: set[tuple[int, ...]] = set()
        self.trained: dict[int, dict[int, Trained]] = defaultdict(dict)
        self.epochs: dict[int, list[Epoch]] = defaultdict(list)

    def passes(self, use: str) -> list[tuple[int, Epoch]]:
        every = ((rank, epoch) for rank in sorted(self.epochs) for epoch in self.epochs[rank])
        return [(rank, epoch) for rank, epoch in every if epoch.use == use]

    @property
    def compared_ranks(self) -> bool:
        seen = {rank for rank, batches in self.trained.items() if batches}
        return any(len(seen.intersection(team)) > 1 for team in self.teams)

    @property
    def compared_epochs(self) -> bool:
        return any(self._successive())

    @property
    def compared_streams(self) -> bool:
        streams = (epoch for _, epoch in self.passes("training") if epoch.stream)
        return any(epoch.shares or self.compared_ranks for epoch in streams)

    @property
    def compared_shards(self) -> bool:
        return bool(self._evaluated_shards())

    def faults(self) -> Iterator[Fault]:
        same = self._not_sharded()
        yield from filter(None, [self._replayed(same), same, self._same_order(), self._padded()])

    def _not_sharded(self) -> Fault | None:
        sites: dict[int, Site] = {}
        how = ""
        for team in sorted(self.teams):
            for pair in combinations(team, 2):
                if alike := self._same_epoch(*pair) or self.same_batches(*pair):
                    how, *both = alike
                    sites.update(zip(pair, both, strict=True))
        if not sites:
            return None
        fix = (
            " Give the DataLoader a DistributedSampler, with the same seed on every rank. If you "
            "draw batches at random, seed each rank differently."
        )
        if all(epoch.stream for _, epoch in self.passes("training")) and self.passes("training"):
            fix = ""  # a stream takes no sampler
        return Fault(
            "data-not-sharded",
            f"{name_ranks(sites).capitalize()} train on the same samples\n{how}",
            f"The extra ranks only repeat work.{fix}",
            sorted(sites.items()),
        )

    def _replayed(self, same_on_ranks: Fault | None) -> Fault | None:
        streams = [(rank, epoch) for rank, epoch in self.passes("training") if epoch.stream]
        by_workers = {rank: epoch for rank, epoch in streams if _is_replay(epoch.shares)}
        alike = dict(same_on_ranks.sites) if same_on_ranks else {}
        by_ranks = {rank: epoch for rank, epoch in streams if rank in alike}
        if not (found := by_workers | by_ranks):
            return None
        workers = max((epoch.workers or 1 for epoch in by_workers.values()), default=1)
        who = ["each rank"] * bool(by_ranks) + ["each loader worker"] * bool(by_workers)
        return Fault(
            "samples-repeated",
            f"The whole stream is replayed by {', and by '.join(who)}\n"
            f"Each sample is trained on {workers * max(len(by_ranks), 1)} times in one epoch.",
            "Every rank and every worker runs an IterableDataset's `__iter__` from the start. "
            "There, keep one sample in `world_size * num_workers`, from number "
            "`rank * num_workers + id`. `torch.utils.data.get_worker_info()` has the last two.",
            [(rank, epoch.site) for rank, epoch in found.items()],
        )

    def same_batches(self, first: int, second: int) -> tuple[str, Site, Site] | None:
        theirs = self.trained[second]
        pairs = [(mine, theirs[n]) for n, mine in self.trained[first].items() if n in theirs]
        same = [(a, b) for a, b in pairs if (a.inputs, a.loss) == (b.inputs, b.loss)]
        if not same or len(same) < 0.9 * len(pairs):
            return None
        said = f"The model got identical inputs in {len(same)} of the first {len(pairs)} batches."
        return said, same[0][0].site, same[0][1].site

    def _same_epoch(self, *ranks: int) -> tuple[str, Site, Site] | None:
        firsts = [
            next((epoch for epoch in self.epochs[rank] if epoch.sketch), None) for rank in ranks
        ]
        a, b = firsts
        if not a or not b or min(len(a.sketch), len(b.sketch)) < FEWEST:
            return None
        shared = _overlap(a.sketch, b.sketch)
        if a.shard is None or a.shard == b.shard:
            if shared > _ALIKE:
                return "In one epoch, each of them goes through the same data.", a.site, b.site
        elif a.shuffles and a.seed != b.seed and shared > 0:
            return (
                "Their samplers shuffle with different seeds, so the shards overlap.",
                a.site,
                b.site,
            )
        return None

    def _successive(self) -> Iterator[tuple[int, Epoch, Epoch]]:
        """Yield each shuffled epoch of training, with its rank and the epoch before it."""
        previous: dict[tuple[int, int], Epoch] = {}
        for rank, epoch in self.passes("training"):
            before, previous[rank, epoch.dataset] = previous.get((rank, epoch.dataset)), epoch
            # Another optimizer means another experiment, which may rightly use the same seed.
            goes_on = before and before.optimizer == epoch.optimizer
            if before and goes_on and epoch.shuffles and epoch.drawn >= FEWEST:
                yield rank, before, epoch

    def _same_order(self) -> Fault | None:
        repeats = {
            rank: epoch for rank, before, epoch in self._successive() if before.order == epoch.order
        }
        if not repeats:
            return None
        epoch = next(iter(repeats.values()))
        fix = "Call `sampler.set_epoch(epoch)` before each epoch, with a number that changes."
        if epoch.shard is None:
            fix = "Seed once, before the loop over epochs, and not inside it."
        return Fault(
            "same-order-every-epoch",
            f"The {epoch.sampler} shuffles, but two epochs in a row had the same order\nThe model "
            "sees the same batches again, which slows learning.",
            fix,
            [(rank, repeat.site) for rank, repeat in repeats.items()],
        )

    def _evaluated_shards(self) -> dict[tuple[int, Site], dict[int, tuple[int, int]]]:
        """Return each shard's rank and number of samples, by the data set's length and line."""
        trains = self.passes("training") or any(self.trained.values())
        passes: dict[tuple[int, Site], dict[int, tuple[int, int]]] = defaultdict(dict)
        # With no training, a loader is taken to evaluate. A bare sampler may only be looked at.
        unknown = [pair for pair in self.passes("unknown") if pair[1].workers is not None]
        for rank, epoch in self.passes("evaluation") + ([] if trains else unknown):
            if epoch.shard is not None:
                passes[epoch.length, epoch.site].setdefault(epoch.shard, (rank, epoch.drawn))
        return passes

    def _padded(self) -> Fault | None:
        for (length, site), shards in self._evaluated_shards().items():
            if (drawn := sum(count for _, count in shards.values())) > length:
                return Fault(
                    "evaluation-padded",
                    f"The sampler padded the evaluation data from {length} samples to {drawn}\n"
                    "Some samples count twice, unless your code trims them.",
                    "Give each rank `range(rank, len(data), world_size)` as its sampler, and "
                    "all-reduce the sum and the count.",
                    [(rank, site) for rank, _ in shards.values()],
                    severity="warning",
                )
        return None


def _overlap(first: frozenset[int], second: frozenset[int]) -> float:
    """Estimate, from two sketches, what share of all their samples is in both."""
    sample = sorted(first | second)[:SKETCH]
    return sum(checksum in first and checksum in second for checksum in sample) / len(sample)


def _is_replay(workers: tuple[WorkerShare, ...]) -> bool:
    if len(workers) < 2:
        return False
    first, second = workers
    pairs = list(zip(first.batches, second.batches, strict=False))
    if len(set(first.batches)) > 1 and sum(a == b for a, b in pairs) >= max(2, 0.9 * len(pairs)):
        return True
    enough = min(len(first.sketch), len(second.sketch)) >= FEWEST
    return enough and _overlap(first.sketch, second.sketch) > _ALIKE
