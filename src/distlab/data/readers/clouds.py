"""A point cloud, from an .xyz or an .npy file."""

import io
import re
from pathlib import Path

import numpy

from distlab.core.findings import BadInput
from distlab.core.reading import read_bytes
from distlab.core.text import plural
from distlab.data.readers import table
from distlab.data.readers.table import Row
from distlab.data.readers.text import read_text

_MISSING = re.compile(r"[-+]?(nan|inf(inity)?)|#?n/?a|null|none", re.IGNORECASE)
_UNIT = re.compile(r"[\s_]*([(\[].*[)\]]|(?<=_)c?m|(?<=_)mm)$")


def read_cloud(path: Path) -> numpy.ndarray:
    """Return x, y and z, in float64: map coordinates need all its digits."""
    if path.suffix.lower() not in (".npy", ".xyz"):
        raise BadInput(f"{path} is neither .xyz nor .npy. Convert it or move it out.")
    points = _read_array(path) if path.suffix.lower() == ".npy" else _read_xyz(path)
    if points.ndim != 2 or points.shape[1] < 3 or len(points) <= max(3, points.shape[1]):
        raise BadInput(
            f"{path} has the shape {points.shape}. It needs a row for each point: x y z."
        )
    if points.shape[1] > 3 and (points[:, 0] == numpy.arange(len(points))).all():
        raise BadInput(f"{path}: the first column numbers the points. Save x, y and z alone.")
    for row in numpy.flatnonzero(~numpy.isfinite(points[:, :3]).all(1)):
        raise BadInput(f"{path}, point {row + 1}: a coordinate is not a finite number.")
    return points[:, :3]


def _read_array(path: Path) -> numpy.ndarray:
    try:
        return numpy.lib.format.read_array(io.BytesIO(read_bytes(path))).astype(numpy.float64)
    except (ValueError, TypeError, EOFError):
        raise BadInput(f"{path} is not a plain NumPy array of numbers.") from None


def _read_xyz(path: Path) -> numpy.ndarray:
    text = read_text(path)
    spaced = not re.search(r"\d, +[-\d]", text) and re.search(r"(?m)^\s*[-\d]\S* +\S+ +\S", text)
    delimiter = table.delimiter_of(text, "\t;" + (" " if spaced else ","))
    rows = table.rows(text, path, delimiter)
    plain = [row for row in rows if not row.cells[0].startswith(("#", "//"))]
    if not plain:
        raise BadInput(f"{path} holds no point.")
    width = len(plain[len(plain) // 2].cells)
    first = next((row for row in plain if _is_point(row, width)), plain[-1])
    body = [row for row in plain if row.line >= first.line]
    for row in body:
        if len(row.cells) != width or width < 3:
            raise BadInput(
                f"{path}, line {row.line}: this has {plural(len(row.cells), 'value')}, and a "
                f"point needs {max(3, width)}."
            )
    places = _axes(path, [row for row in rows if row.line < first.line], body)
    cells = [(row.line, row.cells[place]) for row in body for place in places]
    try:
        points = numpy.array([cell for _, cell in cells], numpy.float64)  # the usual case
    except ValueError:
        pointed = [(line, cell.replace(",", ".")) for line, cell in cells]  # none has thousands
        points = numpy.array(table.numbers(pointed, path, " "))
    for line, cell in (cells[index] for index in numpy.flatnonzero(~numpy.isfinite(points))):
        raise BadInput(f"{path}, line {line}: {cell} is not a finite number.")
    return points.reshape(-1, 3)


def _is_point(row: Row, width: int) -> bool:
    """Tell a point, even a damaged one, from a title, a header or the number of points."""
    values = [bool(table.is_number(cell) or _MISSING.fullmatch(cell)) for cell in row.cells]
    return len(values) > 1 and (
        values[0] or all(values[1:]) or (any(values) and len(values) == width)
    )


def _axes(path: Path, above: list[Row], body: list[Row]) -> list[int]:
    """Return the places of x, y and z: where the header has them, or else the first three."""
    width, numbered = len(body[0].cells), table.counts_rows(row.cells[0] for row in body)
    for row in reversed(above):
        names = [_UNIT.sub("", cell.lstrip("#/ ")).lower() for cell in row.cells]
        # A mark that stands alone, as in "# x y z", and a unit that does, are no columns.
        names = [name for name, cell in zip(names, row.cells, strict=True) if name or not cell]
        if all(names.count(axis) == 1 for axis in "xyz"):
            if numbered and len(names) == width - 1:  # an index that has no name
                names.insert(0, "")
            if len(names) == width or (len(names) < width and names[:3] == list("xyz")):
                return [names.index(axis) for axis in "xyz"]
            raise BadInput(
                f"{path}, line {row.line}: this names {len(names)} columns, and there are {width}."
            )
    has_header = (
        above and len(above[-1].cells) == width and above[-1].cells[0][:1] not in ("#", "/")
    )
    if width > 3 and (numbered or has_header):
        raise BadInput(
            f"{path}, line {(above[-1] if has_header else body[0]).line}: which of these {width} "
            "columns are the coordinates? Give a header that calls them x, y and z."
        )
    return [0, 1, 2]
