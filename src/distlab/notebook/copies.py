"""Ranks work on copies. Say so when a `%%ranks` cell seems to count on an earlier one's changes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from distlab.core.findings import BadInput
from distlab.notebook import cells
from distlab.notebook.notices import notice


@dataclass(frozen=True)
class _Change:
    """A cell changed its copy of a variable, and the notebook's stayed in `state`."""

    cell: cells.Cell
    state: tuple[int, int]


_changes: dict[str, _Change] = {}


def remember(cell: cells.Cell, changed: set[str], namespace: Mapping[str, Any]) -> None:
    for name in changed & namespace.keys():
        _changes[name] = _Change(cell, cells.state_of(namespace[name]))


def warn_of_stale(cell: cells.Cell, namespace: Mapping[str, Any]) -> None:
    """Show a notice for each variable that this cell gets as it was before such a change."""
    for name in sorted(cell.needs(namespace) & _changes.keys()):
        earlier = _changes[name]
        assigned_again = cell.bindings(name) & earlier.cell.bindings(name)
        repeated = cell.source == earlier.cell.source or assigned_again
        if earlier.state == cells.state_of(namespace[name]) and not repeated:
            headline = (
                f"This cell gets the notebook's `{name}`, not the one from {earlier.cell.name}"
            )
            fix = (
                "What that cell did to it ended with its ranks. Do it again in this cell, "
                "bring the result back with `--out`, or keep the ranks with `--keep`."
            )
            notice("warning", headline, [fix])


class NoRun:
    """Takes an earlier run's name while its cell runs again, and keeps it if the cell fails."""

    def __init__(self, name: str, cell: str, previous: Any) -> None:
        self._why = (
            f"`{name}` has no results, since {cell} did not finish. The run before it is "
            f"`{name}.previous`."
        )
        self.previous = previous

    def __repr__(self) -> str:
        return self._why

    def __getattr__(self, attribute: str) -> Any:
        if attribute in ("results", "findings", "profiles"):
            raise BadInput(self._why)
        raise AttributeError(attribute)
