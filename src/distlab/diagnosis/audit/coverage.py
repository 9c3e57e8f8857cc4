"""What an audit looked for, and what this run gave it no chance to see."""

from collections.abc import Sequence
from dataclasses import dataclass

from distlab.core.findings import Finding
from distlab.core.text import plural


@dataclass(frozen=True)
class Coverage:
    """The most `steps` that a rank took. Faults go by their codes, and `unseen` says why."""

    steps: int
    checked: tuple[str, ...]
    unseen: dict[str, str]

    def summary(self, findings: Sequence[Finding]) -> tuple[bool, str, list[str]]:
        """Return whether the run has earned a tick, a headline, and the lines under it."""
        by_reason: dict[str, list[str]] = {}
        for code, why in self.unseen.items():
            by_reason.setdefault(why, []).append(code)
        lines = [f"Looked for: {', '.join(self.checked)}."] * bool(self.checked)
        unseen = "; ".join(f"{', '.join(codes)} ({why})" for why, codes in by_reason.items())
        lines += [f"No chance to see: {unseen}."] * bool(unseen)
        if not self.steps:
            return False, "The audit saw no optimizer step, so it can't clear this run", lines
        found = plural(len(findings), "finding") if findings else "nothing"
        verb = "has" if findings else "found"
        return not findings, f"The audit {verb} {found}, in {plural(self.steps, 'step')}", lines
