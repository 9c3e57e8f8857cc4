"""A CSV file with a time column, as one evenly spaced series."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from distlab.core.findings import BadInput
from distlab.core.text import plural
from distlab.data.readers import table, times
from distlab.data.readers.table import Row
from distlab.data.readers.text import read_text

_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|idx|index|no|nr|row|key)\.?|#|unnamed: \d+)|.*[a-z]I[dD]"
)
_AMOUNT = re.compile(r"([-+−]?)([$€£¥₹]?) ?([^$€£¥₹%]*?)\s?([$€£¥₹%]?)")


@dataclass(frozen=True)
class Series:
    values: list[float]
    #: A multiple of times.MONTH stands for that many calendar months.
    step: timedelta


@dataclass(frozen=True)
class _Column:
    """A column of a table. `labels` are the cells above it: its name, and perhaps its unit."""

    place: int
    labels: list[str]
    cells: list[tuple[int, str]]

    @property
    def name(self) -> str:
        return self.labels[0] if self.labels else str(self.place + 1)

    @property
    def only_names_rows(self) -> bool:
        return any(map(_IDENTIFIER.fullmatch, self.labels))

    @property
    def may_hold_values(self) -> bool:
        """Return false for words, for one label repeated, and for more times."""
        texts = {text for _, text in self.cells}
        if any(map(_is_amount, texts)):
            return True
        numbered = (text for text in texts if re.search(r"\d", text))
        return len(texts) > 1 and not all(map(times.is_time, numbered))


def read_series(path: Path, name: str | None = None) -> Series:
    """Read a time series. `name` chooses the column, where several hold numbers."""
    text = read_text(path)
    rows = table.rows(text, path, delimiter := table.delimiter_of(text))
    if len(rows) < 4:
        raise BadInput(f"{path} has only {plural(len(rows), 'row')}.")
    typical = rows[len(rows) // 2]
    when = times.column_of(typical, rows[0])
    if when is None:
        raise BadInput(f"{path}, line {typical.line}: no cell here is a date.")
    headers, body = _split(path, rows, when)
    width = max(len(row.cells) for row in headers or [typical])
    for row in (row for row in body if len(row.cells) > width):
        raise BadInput(
            f"{path}, line {row.line}: this has {len(row.cells)} cells, not {width}. With decimal "
            "commas, separate the cells with semicolons."
        )
    columns = [
        _Column(
            place,
            [label for row in headers if (label := row.cell(place))],
            [(row.line, row.cell(place)) for row in body],
        )
        for place in range(width)
        if place != when
    ]
    if headers and columns and not columns[0].labels and columns[0].place == 0:
        columns = columns[1:] or columns  # the index that pandas writes
    chosen = _only_series(path, columns, body[0]) if name is None else _named(path, columns, name)
    step = times.step(path, body, when)
    values = table.numbers(_without_unit(chosen.cells), path, delimiter)
    return Series(values[:: -1 if step < timedelta() else 1], abs(step))


def _split(path: Path, rows: list[Row], when: int) -> tuple[list[Row], list[Row]]:
    """Return the header's rows, and the body. What is above them is a title."""
    dated = (place for place, row in enumerate(rows) if times.is_dated(row, when))
    first = next(dated)
    if len(rows[first].cells) == 1 and not times.is_dated(rows[first + 1], when):
        first = next(dated, first)  # a title may be a date too
    if not first or len(rows[first - 1].cells) == 1:
        return [], rows[first:]
    last = rows[first - 1]
    labels = last.cells[when + 1 :]
    from_pandas = first == 1 and labels == [str(number) for number in range(len(labels))]
    if any(map(_is_amount, labels)) and not from_pandas:
        raise BadInput(f"{path}, line {last.line}: {last.cell(when)!r} is not a date.")
    # The last may be a row of units, under the names.
    above = rows[first - 2] if first > 1 else last
    two = above is not last and len(above.cells) >= max(len(last.cells), len(rows[first].cells))
    return [above, last] if two else [last], rows[first:]


def _only_series(path: Path, columns: Sequence[_Column], first: Row) -> _Column:
    possible = [column for column in columns if column.may_hold_values]
    if not possible:
        raise BadInput(f"{path}, line {first.line}: no cell here is a plain number.")
    if len(possible) > 1:
        held = " and ".join(repr(column.cells[0][1][:40]) for column in possible)
        raise BadInput(
            f"{path} has several columns of numbers: line {first.line} holds {held}. "
            f"Choose one with --column: {', '.join(column.name for column in possible)}."
        )
    (only,) = possible
    if only.only_names_rows or (len(columns) > 1 and table.counts_rows(dict(only.cells).values())):
        others = (f"{other.name} holds {other.cells[0][1][:40]!r}" for other in columns)
        raise BadInput(
            f"{path}, line {first.line}: {', '.join(others)}. Only {only.name} has numbers, and "
            f"they seem to number the rows. To forecast them all the same: --column {only.name}"
        )
    return only


def _named(path: Path, columns: Sequence[_Column], name: str) -> _Column:
    found = [column for column in columns if name in (column.name, *column.labels)] or [
        column
        for column in columns
        if name.casefold() in (label.casefold() for label in column.labels)
    ]
    if len(found) > 1:
        raise BadInput(f"{path} has {len(found)} columns called {name!r}. Rename all but one.")
    if not found:
        offer = ", ".join(column.name for column in columns if column.may_hold_values)
        raise BadInput(f"{path} has no column {name!r}. Choose one with --column: {offer}.")
    return found[0]


def _is_amount(cell: str) -> bool:
    return bool((parts := _AMOUNT.fullmatch(cell)) and table.is_number(parts[1] + parts[3]))


def _without_unit(cells: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Drop the first cell's currency or percent sign from each cell that has the same."""
    parsed = [_AMOUNT.fullmatch(text) for _, text in cells]
    unit = parsed[0] and parsed[0].group(2, 4)
    return [
        (line, parts[1] + parts[3] if parts and parts.group(2, 4) == unit else text)
        for (line, text), parts in zip(cells, parsed, strict=True)
    ]
