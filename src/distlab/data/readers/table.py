"""Rows and numbers, as spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from distlab.core.findings import BadInput

_NUMBER = re.compile(r"[-+−]?[0-9.,' \xa0\u202f]*[0-9][.,]?([eE][-+]?[0-9]+)?")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, place: int) -> str:
        """Return an empty one past the row's end."""
        return "".join(self.cells[place : place + 1])


def rows(text: str, path: Path, delimiter: str) -> list[Row]:
    """Return the rows that are not empty, without spaces around cells or empty cells at the end."""
    reader, found = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), []
    line = 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            found += [Row(line, cells)] if cells else []
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {line}: {error}. Is a quote left open?") from None
    return found


def delimiter_of(text: str, candidates: str = "\t;|,") -> str:
    """Return the first delimiter that most lines hold. Commas come last: numbers have them too."""
    lines = [re.sub(r'"[^"]*"', "", line) for line in text.split("\n")[:2000] if line.strip()]
    common = (
        candidate
        for candidate in candidates
        if 2 * sum(candidate in line for line in lines) > len(lines)
    )
    return next(common, candidates[-1])


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def counts_rows(cells: Iterable[str]) -> bool:
    """Return whether a column holds 0, 1, 2... or 1, 2, 3..., as an index does."""
    texts = list(cells)
    return any(texts == list(map(str, range(first, first + len(texts)))) for first in (0, 1))


def _read(cell: str, point: str) -> float | None:
    groups = "' \xa0\u202f" + ",."[point == ","]
    whole = rf"([0-9]*|[1-9][0-9]{{0,2}}([{groups}][0-9]{{3}})+)"
    if is_number(cell) and re.fullmatch(rf"[-+−]?{whole}(\{point}[0-9]*)?([eE].*)?", cell):
        value = float(re.sub(f"[{groups}]", "", cell).replace(",", ".").replace("−", "-"))
        return value if math.isfinite(value) else None
    return None


def numbers(cells: Sequence[tuple[int, str]], path: Path, delimiter: str) -> list[float]:
    """Read (line, text) pairs as numbers. All must use a decimal point, or all a decimal comma."""
    readings = [[_read(cell, point) for _, cell in cells] for point in ".,"]
    best = min(readings, key=lambda reading: reading.count(None))
    either = all(None not in reading for reading in readings)
    for (line, cell), value, *both in zip(cells, best, *readings, strict=True):
        if value is None:
            why = f"{cell[:40]!r} is not a number like the others" if cell else "a value is missing"
            raise BadInput(f"{path}, line {line}: {why}.")
        # Only where commas may be decimal could a point stand for thousands.
        if either and both[0] != both[1] and ("," in cell or delimiter == ";"):
            raise BadInput(
                f"{path}, line {line}: {cell} could be {both[0]:g} or {both[1]:g}. Save the "
                "numbers with a decimal point and no thousands separator, and commas between."
            )
    return [value for value in best if value is not None]
