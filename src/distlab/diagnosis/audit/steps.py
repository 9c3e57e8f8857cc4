"""Judge the optimizer's steps: whether they change anything, and where NaN first appears."""

from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

from distlab.core.findings import name_ranks
from distlab.diagnosis.audit.fault import Fault
from distlab.diagnosis.audit.records import Idle, NonFinite, Stage

_STAGES = {
    "input": ("the model's input", "Find the sample, and clean it or leave it out."),
    "loss": (
        "the loss",
        "Look in this batch for a log or a root of zero, a division by zero, or a mean of nothing. "
        "If the loss grew first, lower the learning rate.",
    ),
    "sent": (
        "a tensor, before it went to the other ranks",
        "The loss was finite until then. Look for a root or a norm of zero, whose gradient is "
        "not finite: `torch.autograd.detect_anomaly()` names the line. In float16, use a "
        "GradScaler.",
    ),
    "gradient": (
        "the gradients",
        "Look at what happens to them before the step, such as a division by their norm. "
        "`torch.autograd.detect_anomaly()` names a line that backward fails on.",
    ),
    "weights": (
        "the weights",
        "The gradients were finite, so the optimizer made it. Is the learning rate too high? In "
        "float16, Adam's `eps` is zero: keep the weights in float32.",
    ),
}
_IDLE = {
    "others": (
        "The optimizer changes nothing, from step {}\nIt holds none of the parameters that get "
        "gradients.",
        "Build the optimizer last: after `fully_shard` or FSDP, and after you copy the model, "
        "replace a layer, or load with `assign=True`. Each of those makes new parameters.",
    ),
    "gathered": (
        "Some parameters never change, from step {}\nThe optimizer holds the whole copies that "
        "FSDP gathered for a forward pass, and not the shards that get gradients.",
        "Build the optimizer before the first forward pass, or call `model.reshard()` first.",
    ),
    "cleared": (
        "The optimizer changes nothing, from step {}\nIts parameters get gradients, but those are "
        "gone when it steps.",
        "Call `zero_grad()` before `backward()` or after `step()`, and not between them.",
    ),
}
_OUTCOMES = {
    "spoiled": "That step put it into the weights of {}.",
    "applied": "The gradients were finite, so this spoils only a mean of the losses.",
    "skipped": "From then on the loss stayed NaN, so nothing more was learnt.",
}


class Steps:
    def __init__(self) -> None:
        #: For each rank that has taken any.
        self.counts: dict[int, int] = {}
        self.idle: dict[int, Idle] = {}
        self._non_finite: dict[int, dict[int, NonFinite]] = defaultdict(dict)

    def add(self, rank: int, seen: NonFinite) -> None:
        self._non_finite[seen.step][rank] = seen

    def faults(self) -> Iterator[Fault]:
        yield from filter(None, [self._nothing_learns(), self._first_non_finite()])

    def _nothing_learns(self) -> Fault | None:
        # One rank alone may have nothing to learn, as when its expert gets no tokens.
        if not self.idle or self.counts.keys() - self.idle.keys():
            return None
        idle = dict(sorted(self.idle.items()))
        first = next(iter(idle.values()))
        why, fix = _IDLE[first.cause]
        return Fault(
            "nothing-learns",
            why.format(first.step),
            fix,
            [(rank, each.site) for rank, each in idle.items()],
        )

    def _first_non_finite(self) -> Fault | None:
        for outcome in ("spoiled", "skipped", "applied"):
            for _, row in sorted(self._non_finite.items()):
                if any(seen.outcome == outcome for seen in row.values()):
                    return _non_finite(dict(sorted(row.items())), outcome)
        return None


def _non_finite(row: dict[int, NonFinite], outcome: str) -> Fault:
    def order(seen: NonFinite) -> tuple[int, int]:
        return seen.calls, get_args(Stage).index(seen.stage)

    first = min(row.values(), key=order)
    origins = {rank: seen.site for rank, seen in row.items() if order(seen) == order(first)}
    where, fix = _STAGES[first.stage]
    harmed = name_ranks(rank for rank, seen in row.items() if seen.outcome == outcome)
    return Fault(
        "non-finite",
        f"NaN or infinity first appears on {name_ranks(origins)}, at step {first.step}, in "
        f"{where}\n{_OUTCOMES[outcome].format(harmed)}",
        fix,
        origins.items(),
        "warning" if outcome == "applied" else "error",
    )
