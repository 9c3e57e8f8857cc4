"""`distlab.check` and `distlab.solved`."""

import os
from pathlib import Path
from typing import Any

from distlab.api.reporting import Printer
from distlab.checks.verdict import Verdict, assess, require_known
from distlab.course import progress
from distlab.display.verdicts import notice
from distlab.findings import Explained
from distlab.storage import learner_folder

_passed_here: dict[str, bool] = {}


class CheckFailed(Explained, AssertionError):
    """Raised only when DISTLAB_STRICT is set, so that a flawed solution fails its test."""


def strict() -> bool:
    return bool(os.environ.get("DISTLAB_STRICT"))


def check(check_id: str, answer: Any) -> Verdict:
    """Try `answer` on real ranks, show the verdict with a hint, and save the learner's progress."""
    verdict = assess(check_id, answer, Printer())
    _passed_here[check_id] = bool(verdict)
    folder, note = learner_folder(), ""
    # Running a solution is not solving it.
    in_solutions = Path.cwd().is_relative_to((folder / "solutions").resolve())
    if verdict.status != "not attempted" and not in_solutions:
        note = progress.record(folder, check_id, verdict.mistake, verdict.score, verdict.hint)
    notice(f"{verdict}\n  {note}".rstrip(), verdict.status)
    if strict() and (not verdict or verdict.notes):
        raise CheckFailed(str(verdict))
    return verdict


def solved(*check_ids: str) -> bool:
    """Whether these checks last passed in this kernel. It guards a cell that builds on them."""
    for check_id in check_ids:
        require_known(check_id)
    missing = [
        check_id.partition(".")[2] for check_id in check_ids if not _passed_here.get(check_id)
    ]
    if missing:
        skipped(f"This cell needs {', '.join(missing)}. Run it again when the check above passes.")
    return not missing


def skipped(reason: str) -> None:
    if strict():
        raise CheckFailed(reason)
    notice(f"○ Skipped for now\n  {reason}", "not attempted")
