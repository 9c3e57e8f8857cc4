"""Run one check, and turn whatever happens into a verdict."""

import difflib
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, cast

from distlab.course.labs import BLANK, CHECK_IDS
from distlab.findings import BadInput, RunFailed, location_rows
from distlab.ranks import launcher
from distlab.ranks.supervisor import Observer

if TYPE_CHECKING:
    from distlab.checks.exercise import Contest, Exercise, Mistake

#: Right answers take a second or two.
TIMEOUT_SECONDS = 15.0


@dataclass(frozen=True)
class Verdict:
    """The outcome of a check. It is true if the answer passed."""

    check_id: str
    status: Literal["passed", "failed", "not attempted"]
    ranks: tuple[int, ...] = ()
    mistake: str | None = None
    message: str = ""
    hint: str = ""
    score: float = 0.0
    #: On an answer that passed: what it would do wrong on GPUs.
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.status == "passed"

    def __str__(self) -> str:
        mark = {"passed": "✓", "failed": "✗", "not attempted": "○"}[self.status]
        *most, last = map(str, sorted(self.ranks) or (1,))
        where = f", on {', '.join(most)}{' and ' * bool(most)}{last} ranks" if last != "1" else ""
        lines = [*self.message.splitlines(), *self.hint.splitlines()]
        lines += [f"Note: {note}" for note in self.notes]
        return "\n".join([f"{mark} {self.check_id}{where}", *(f"  {line}" for line in lines)])

    def _ipython_display_(self) -> None:
        """`check` has shown it already."""


def require_known(check_id: str) -> None:
    if check_id not in CHECK_IDS:
        nearest = difflib.get_close_matches(str(check_id), CHECK_IDS, n=1, cutoff=0)
        raise BadInput(f"There is no check called {check_id!r}. Did you mean {nearest[0]!r}?")


def is_blank(failure: RunFailed) -> bool:
    """Whether a run stopped at an exercise that is not yet written."""
    return bool(re.search(f"raised NotImplementedError(: {BLANK})?$", failure.findings[0].message))


def find(check_id: str) -> "Exercise | Contest":
    topic, _, name = check_id.partition(".")
    return import_module(f"distlab.checks.{topic}").EXERCISES[name]


def assess(check_id: str, answer: Any, observer: Observer) -> Verdict:
    from distlab.checks import nccl
    from distlab.checks.exercise import Contest, Mistake

    require_known(check_id)
    if not callable(answer):
        name = check_id.partition(".")[2]
        raise BadInput(
            f"check needs your function itself, not a {type(answer).__name__}: write {name}, with "
            "no ()."
        )
    exercise = find(check_id)
    ranks, notes = exercise.ranks[0], list[str | None]()
    try:
        if isinstance(exercise, Contest):
            score = exercise.play(answer, observer)
            return Verdict(
                check_id, "passed", exercise.ranks, message=score.said, score=score.value
            )
        exercise.require()
        for ranks in exercise.ranks:
            options = launcher.Options(ranks, exercise.engine, "cpu", TIMEOUT_SECONDS, patient=True)
            arguments = check_id, answer, secrets.randbits(31)
            seen, _ = launcher.run(_observe, arguments, options, observer)
            for case in zip(*seen, strict=True):
                observed, conducts = zip(*case, strict=True)
                notes += [exercise.judge(list(observed)), *nccl.notes(conducts)]
    except Mistake as mistake:
        return Verdict(check_id, "failed", (ranks,), mistake.name, mistake.seen, mistake.hint)
    except RunFailed as failure:
        symptoms = None if isinstance(exercise, Contest) else exercise.symptoms
        return _from_failure(check_id, symptoms, ranks, failure)
    said = tuple(dict.fromkeys(filter(None, notes)))
    return Verdict(check_id, "passed", exercise.ranks, notes=said)


def _observe(check_id: str, answer: Any, seed: int) -> list[Any]:
    import torch

    from distlab.checks import nccl

    exercise, seen = cast("Exercise", find(check_id)), []
    for index, case in enumerate(exercise.cases):
        torch.manual_seed(seed + index)
        conduct = nccl.Conduct()
        tried = nccl.watched(answer, conduct) if exercise.on_nccl else answer
        seen.append((exercise.observe(tried, case), conduct))
    return seen


def _from_failure(
    check_id: str, symptoms: Mapping[str, "Mistake"] | None, ranks: int, failure: RunFailed
) -> Verdict:
    """A contest has no `symptoms`, and its answers are meant to take their time."""
    finding = failure.findings[0]
    if finding.code == "launcher-failed":  # no fault of the answer
        raise failure
    if is_blank(failure):
        message = (
            "Not attempted yet. Put your code in place of the `raise` line, and run the cell again."
        )
        return Verdict(check_id, "not attempted", message=message)
    rows = [f"  {row}" for row in location_rows(finding.locations)]
    for pattern, mistake in (symptoms or {}).items():
        if re.search(pattern, f"{finding.code}: {finding.message}"):
            message = "\n".join([mistake.seen, *rows])
            return Verdict(check_id, "failed", (ranks,), mistake.name, message, mistake.hint)
    hint = finding.fix
    if finding.code == "timeout" and symptoms is not None:
        hint = "A right answer takes under a second. Look for a loop that never ends."
    return Verdict(
        check_id, "failed", (ranks,), finding.code, "\n".join([finding.message, *rows]), hint
    )
