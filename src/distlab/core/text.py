"""Put text into shape for a terminal: plurals, tables, and no control characters."""

import io
import unicodedata
from collections.abc import Iterable, Sequence


def plural(count: int, noun: str) -> str:
    """Return "1 rank" or "2 ranks"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some_of(names: Sequence[str], most: int) -> str:
    """Return "a, b and 3 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def printable(text: str, keep: str = "") -> str:
    """Replace control characters, which a terminal would obey, with spaces, but for `keep`."""
    return "".join(
        " " if unicodedata.category(char) in ("Cc", "Cs") and char not in keep else char
        for char in text
    )


def table(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> list[str]:
    """Return the lines of a table. The columns whose indices are in `right` are right-aligned."""
    if not rows:
        return []
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    for index in right:
        grid.columns[index].justify = "right"
    plain = Console(
        file=(page := io.StringIO()), width=10**6, color_system=None, force_jupyter=False
    )
    plain.print(grid)
    return [line.rstrip() for line in page.getvalue().splitlines()]
