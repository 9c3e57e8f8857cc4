"""A finding, before it is given its file."""

from collections.abc import Iterable
from typing import Literal, NamedTuple


class Fault(NamedTuple):
    line: int
    code: str
    message: str
    fix: str
    severity: Literal["error", "warning", "info"] = "error"


def not_followed(line: int, why: str) -> Fault:
    """Say that a part of the file was not examined, so that silence is not taken for a pass."""
    fix = "This is no fault, but that part has not been checked."
    return Fault(line, "not-followed", f"Lint can't follow this: {why}", fix, "info")


def in_every_reading(readings: Iterable[Iterable[Fault]]) -> list[Fault]:
    """Return the faults that hold whichever branch is taken, and all that was not followed."""
    first, *others = found = [list(faults) for faults in readings]
    places = [{(fault.line, fault.code) for fault in faults} for faults in others]
    sure = [fault for fault in first if all((fault.line, fault.code) in each for each in places)]
    return sure + [fault for faults in found for fault in faults if fault.severity == "info"]
