"""Find samples that one rank holds out for validation, and another trains on.

A rank may also evaluate on the training set, and then it meets samples that only others have
trained on. But it meets its own as often. In a leak, it meets none of its own.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from distlab.core.findings import name_ranks
from distlab.diagnosis.audit.fault import Fault
from distlab.diagnosis.audit.records import Samples
from distlab.diagnosis.records import Site

#: How rarely an evaluation on the training set may look like a leak.
CHANCE = 0.002
ByRank = Mapping[int, Samples]


class Leaks:
    def __init__(self) -> None:
        self._trained: dict[str, dict[int, Samples]] = defaultdict(dict)
        self._evaluated: dict[tuple[str, Site], dict[int, Samples]] = defaultdict(dict)

    def add(self, rank: int, samples: Samples) -> None:
        if samples.use == "training":
            self._trained[samples.known_by][rank] = samples
        else:
            self._evaluated[samples.known_by, samples.site][rank] = samples

    def comparable(self, teams: Iterable[tuple[int, ...]]) -> Iterator[tuple[ByRank, ByRank]]:
        """Yield what each team trained on, beside each of its evaluations."""
        for team in sorted(teams):
            for (known_by, _), evaluated in self._evaluated.items():
                trained = self._trained[known_by]
                if trained.keys() >= set(team) and not evaluated.keys().isdisjoint(team):
                    yield (
                        {rank: trained[rank] for rank in team},
                        {rank: evaluated[rank] for rank in team if rank in evaluated},
                    )

    def fault(self, teams: Iterable[tuple[int, ...]]) -> Fault | None:
        return next(filter(None, (_leak(*pair) for pair in self.comparable(teams))), None)


def _leak(trained: ByRank, evaluated: ByRank) -> Fault | None:
    ceiling = min(samples.ceiling for samples in (*trained.values(), *evaluated.values()))
    held = {rank: {key for key in each.keys if key <= ceiling} for rank, each in evaluated.items()}
    anybodys = frozenset().union(*(samples.keys for samples in trained.values()))
    met = {rank: len(keys & anybodys) for rank, keys in held.items()}
    own = sum(len(keys & trained[rank].keys) for rank, keys in held.items())
    # Ranks that evaluate the same samples repeat one piece of evidence.
    total, share = len(set().union(*held.values()) & anybodys), 1 / len(trained)
    # A data set may have a few duplicates.
    if own > total * share / 20 or (1 - share) ** total > CHANCE:
        return None
    worst = max(met, key=met.__getitem__)
    trainers = [rank for rank in trained if rank != worst and held[worst] & trained[rank].keys]
    return Fault(
        "validation-leak",
        f"Rank {worst} validates on samples that {name_ranks(trainers)} "
        f"{'trains' if len(trainers) == 1 else 'train'} on\n"
        f"That is so for {met[worst] / len(held[worst]):.0%} of its validation samples. The ranks "
        "share one model, so the score is too good.",
        "Split the data in the same way on every rank: give `random_split` a generator with one "
        "fixed seed, or split before you seed each rank differently.",
        [(worst, evaluated[worst].site), *((rank, trained[rank].site) for rank in trainers)],
    )
