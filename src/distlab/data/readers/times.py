"""The time column of a table: which it is, and the step from one row to the next."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

from dateutil import parser

from distlab.core.findings import BadInput
from distlab.data.readers.table import Row

MONTH = timedelta(days=30)
_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d)?( ?[ap]m)?", re.IGNORECASE)
_LIKE_A_DATE = re.compile(r".*(\d+([-/.] ?)\d+\2\d+|[^\W\d]{3}.*\d\d|^\d{4}[-/]\d\d?$|^\d{8}T).*")
_QUARTER = re.compile(r"(?=.*\b(\d{4}))(?=.*Q([1-4]))(\d{4}[- ]?Q\d|Q\d[- ]\d{4})")
#: Excel writes both January 2001 and the first of January as Jan-01.
_MONTH_AND_NUMBER = re.compile(r"([A-Za-z]{3})[A-Za-z]*[- ]'?(\d\d)")
_READINGS = ("month first", "day first", "a month and a year")


def parse(cell: str, reading: str = _READINGS[0]) -> datetime | None:
    """Return the time in UTC, or None if this reading of the cell gives none."""
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        if reading == _READINGS[2]:
            named = _MONTH_AND_NUMBER.fullmatch(cell)
            return datetime.strptime(f"{named[1]} {named[2]}", "%b %y") if named else None
        if re.fullmatch(r"1[0-9]{9}(000)?", cell):  # Unix time
            return datetime.fromtimestamp(int(cell[:10]), UTC).replace(tzinfo=None)
        if re.fullmatch(r"[12]\d{3}", cell):
            return datetime(int(cell), 1, 1)
        if quarter := _QUARTER.fullmatch(cell):
            return datetime(int(quarter[1]), 3 * int(quarter[2]) - 2, 1)
        if _LIKE_A_DATE.fullmatch(cell) or re.fullmatch(r"(19|20)\d{6}", cell):
            cell, midnight = re.subn(r"(?<=[ T])24:00", "00:00", cell)
            day_first = reading == "day first" and not re.match(r"\d{4}", cell)
            time = parser.parse(cell, default=datetime(2000, 1, 1), dayfirst=day_first)
            time = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
            return time + timedelta(days=midnight)
    return None


def is_time(cell: str) -> bool:
    return bool(_CLOCK.fullmatch(cell) or any(parse(cell, reading) for reading in _READINGS))


def is_dated(row: Row, column: int) -> bool:
    return any(parse(_text(row, column), reading) for reading in _READINGS)


def column_of(typical: Row, header: Row) -> int | None:
    """Return the time column. A bare number may be a value, so a written date comes first."""
    dated = [place for place in range(len(typical.cells)) if is_dated(typical, place)]
    written = [place for place in dated if not typical.cells[place].isdigit()]
    named = [place for place in dated if re.search("(?i)date|time|year", header.cell(place))]
    long = [place for place in dated if len(typical.cells[place]) > 4]
    return next(iter(written or named or long), None)


def _text(row: Row, column: int) -> str:
    """Return the date's cell, and the next one too if that is its time of day."""
    date, clock = row.cell(column), row.cell(column + 1)
    return f"{date} {clock}" if _CLOCK.fullmatch(clock) and ":" not in date else date


def _in_months(earlier: datetime, later: datetime) -> timedelta:
    """Return the gap as whole calendar months, if it is about that long."""
    months = 12 * (later.year - earlier.year) + later.month - earlier.month
    return (
        months * MONTH
        if months and abs((later - earlier).days - 30.44 * months) < 4
        else (later - earlier)
    )


def step(path: Path, body: Sequence[Row], column: int) -> timedelta:
    """Read the dates in each way. A right reading is evenly spaced, by clock or calendar."""
    faults, steps = [], dict[timedelta, str]()
    for reading in _READINGS:
        times = [time for row in body if (time := parse(_text(row, column), reading))]
        if len(times) < len(body):
            continue
        for gap_between in (_in_months, lambda earlier, later: later - earlier):
            gaps = [gap_between(*pair) for pair in pairwise(times)]
            usual = Counter(gaps).most_common(1)[0][0]
            pairs = zip(body[1:], gaps, strict=True)
            faults.append((usual, [(row, gap) for row, gap in pairs if gap != usual or not gap]))
            if not faults[-1][1]:
                steps.setdefault(usual, reading)
                break
    if len(steps) == 1:
        return next(iter(steps))
    if steps:
        either = " or ".join(sorted(steps.values(), key=_READINGS[::-1].index))
        raise BadInput(
            f"{path}, line {body[1].line}: is {_text(body[1], column)} {either}? "
            "Save the dates as YYYY-MM-DD."
        )
    if not faults:
        undated = (row for row in body if not is_dated(row, column))
        row = next(undated, None) or next(row for row in body if not parse(_text(row, column)))
        raise BadInput(f"{path}, line {row.line}: {_text(row, column)!r} is not a date.")
    usual, ((row, gap), *_) = min(faults, key=lambda fault: len(fault[1]))
    said = f"comes {abs(gap)} {'after' if gap > timedelta() else 'before'}" if gap else "repeats"
    raise BadInput(
        f"{path}, line {row.line}: {_text(row, column)} {said} the time above it, and the "
        f"usual step is {abs(usual)}. Times must be in order and evenly spaced: fill gaps, "
        "and use UTC if the clocks change."
    )
