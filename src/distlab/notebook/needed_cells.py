"""After a restart, a kernel has forgotten every name. Say which cell of the notebook makes one."""

import json
import os
import re
import symtable
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from distlab.core.ipython import kernel_shell

_RUN_ABOVE = "Or select this cell, and choose Run > Run All Above Selected Cell."


def advice(name: str) -> str:
    """Return what to run to get `name`, or "" if no cell above this one defines it."""
    if not name or not (cell := _above(lambda source: name in defined_by(source))):
        return ""
    return (
        f"This cell needs `{name}`, which comes from {cell}.\n"
        "That cell has not run to its end since the kernel started. Run it, and then this one "
        f"again.\n{_RUN_ABOVE}"
    )


def with_text(text: str) -> str:
    """Describe the nearest cell above that holds this text, or return ""."""
    return _above(lambda source: text in source)


def defined_by(source: str) -> set[str]:
    """Return the names that a cell leaves in the notebook."""
    if magic := re.match(r"(?:\s*#.*\n)*\s*%%ranks(.*)", source):
        return set(re.findall(r"--(?:out|keep)[= ]+(\w+)", magic[1]))
    with suppress(SyntaxError, ValueError):
        # A function's own variables are in tables of their own.
        table = symtable.symtable(kernel_shell().transform_cell(source), "cell", "exec")
        return {symbol.get_name() for symbol in table.get_symbols() if symbol.is_local()}
    return set()


def _above(matches: Callable[[str], bool]) -> str:
    cells, this = _saved_cells(), _this_cell_id()
    ids = [cell.get("id") for cell in cells]
    heading, found = "", ""
    for cell in cells[: ids.index(this)] if this and this in ids else cells:
        source = "".join(cell["source"])
        if cell["cell_type"] == "markdown":
            heading = [heading, *re.findall(r"(?m)^#{1,4} (.+)", source)][-1]
        elif cell["cell_type"] == "code" and matches(source):
            under = f', under "{heading}"' if heading else ""
            found = f"the cell that begins `{source.strip().splitlines()[0][:60]}`{under}"
    return found


def _this_cell_id() -> str | None:
    shell = kernel_shell()
    return shell and shell.kernel.get_parent().get("metadata", {}).get("cellId")


def _saved_cells() -> list[dict[str, Any]]:
    """Return this kernel's notebook as last saved."""
    with suppress(OSError, ValueError, KeyError):
        if kernel_shell():
            return json.loads(Path(os.environ["JPY_SESSION_NAME"]).read_bytes())["cells"]
    return []
