"""Show a verdict, a finding or another short notice, with a mark and a colour for its status."""

import os
from collections.abc import Iterable

from distlab.core.findings import Explained, Finding
from distlab.grading.verdict import MARKS
from distlab.notebook.frontend import render, show

_MARKS = {**MARKS, "warning": "!", "note": "i"}
_STATUSES = {"error": "failed", "warning": "warning", "info": "note"}


class CheckFailed(Explained, AssertionError):
    """Raised only when DISTLAB_STRICT is set, so that a flawed solution fails its test."""


def is_strict() -> bool:
    return bool(os.environ.get("DISTLAB_STRICT"))


def notice(status: str, headline: str, lines: Iterable[str] = ()) -> None:
    """Show a headline, and lines under it. A line that is indented is shown as code."""
    headline, lines = f"{_MARKS[status]} {headline}", [line for line in lines if line]
    html = render("verdict.html", headline=headline, lines=lines, status=status)
    show("\n  ".join([headline, *lines]), html)


def skip_cell(reason: str) -> None:
    if is_strict():
        raise CheckFailed(reason)
    notice("not attempted", "Skipped for now", [reason])


def show_finding(finding: Finding) -> None:
    lines = [*finding.evidence, *finding.fix.splitlines()]
    notice(_STATUSES[finding.severity], finding.headline, lines)


def show_report(findings: list[Finding], cleared: bool, headline: str, lines: list[str]) -> None:
    """Show the findings of an audit or a comparison, and then its summary."""
    for finding in findings:
        show_finding(finding)
    notice("passed" if cleared else "note", headline, lines)
