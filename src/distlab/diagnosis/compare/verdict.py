"""Decide whether two runs could be compared, and what the comparison shows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from distlab.core.findings import BadInput, Finding
from distlab.core.text import plural
from distlab.diagnosis.compare import gradients, rates
from distlab.diagnosis.compare.records import Observed
from distlab.diagnosis.disagreements import Locate

SPLIT_MODEL = (
    "the ranks hold different parts of the model, as in tensor, pipeline or expert parallelism. "
    "Compare your layers' outputs and gradients with one process by hand"
)


class NotComparable(BadInput):
    def __init__(self, why: str) -> None:
        super().__init__(f"This can't be compared with one process: {why}.")


@dataclass(frozen=True)
class Comparison:
    """N ranks beside one process. It is true if nothing differs in the `steps` that were compared.

    `gap` is the largest relative difference of the gradients, and more than `tolerance` is a fault.
    """

    findings: list[Finding]
    ranks: int
    steps: int
    gap: float | None
    tolerance: float
    neutralised: tuple[str, ...]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.findings

    def summary(self) -> tuple[bool, str, list[str]]:
        """Return whether it has earned a tick, a headline, and the lines under it."""
        lines = [f"Neutralised in both runs: {', '.join(self.neutralised)}."] * bool(
            self.neutralised
        )
        steps = plural(self.steps, "step")
        if self.findings:
            return (
                False,
                f"Compared {steps} on {self.ranks} ranks and on one",
                [*lines, *self.notes],
            )
        gap = (
            f"The largest gap in the gradients is {self.gap:.0e}, and the limit {self.tolerance:g}."
        )
        headline = f"{self.ranks} ranks compute what one process does, in {steps}"
        return True, headline, [gap, *lines, *self.notes]


def require_comparable(ranks: Sequence[Observed]) -> None:
    """Raise NotComparable if the run on N ranks already shows that."""
    if why := next((rank.refusal for rank in ranks if rank.refusal), ""):
        raise NotComparable(why)
    if not ranks[0].steps:
        raise NotComparable("rank 0 took no step with a torch.optim optimizer")
    if ranks[0].combines_activations and gradients.differ_at_the_start(ranks):
        raise NotComparable(SPLIT_MODEL)


def decide(ranks: Sequence[Observed], alone: Observed, locate: Locate) -> Comparison:
    if alone.refusal:
        raise NotComparable(alone.refusal)
    if not (compared := [step for step in alone.steps if step.gaps]):
        raise NotComparable("no step had finite gradients, other than zero, in both runs")
    runs = [*ranks, alone]
    is_rough = any(run.low_precision for run in runs)
    tolerance = gradients.LOW_PRECISION_TOLERANCE if is_rough else gradients.TOLERANCE
    in_gradients = gradients.fault(ranks, alone, tolerance)
    if in_gradients and any(run.other_randomness for run in runs):
        raise NotComparable(
            "its steps draw random numbers that one process can't be given, and the gradients "
            "differ. Turn off what is random between the batch and the step, such as mixup"
        )
    in_rates, on_rates = rates.judge(ranks, alone)
    save = next((run.save for run in runs if run.save), "")
    notes = {
        on_rates: on_rates,
        f"It stopped before the program wrote {save}.": save,
        "Some numbers have 16 bits, so only a large gap shows.": is_rough,
        "Every rank loaded the same batches. The audit shows whether they then split them.": (
            alone.same_batches
        ),
        "One process accumulates more, so it took the batches in turn.": alone.accumulates_more,
        f"{plural(len(alone.steps) - len(compared), 'step')} could not be compared.": (
            len(alone.steps) > len(compared)
        ),
    }
    gap = max(gradients.relative(gaps) for step in compared for gaps in step.gaps.values())
    return Comparison(
        [fault.located(locate) for fault in (in_gradients, in_rates) if fault],
        ranks=len(ranks),
        steps=len(compared),
        gap=gap if math.isfinite(gap) else None,
        tolerance=tolerance,
        neutralised=tuple(sorted(set().union(*(run.neutralised for run in runs)))),
        notes=tuple(note for note, applies in notes.items() if applies),
    )
