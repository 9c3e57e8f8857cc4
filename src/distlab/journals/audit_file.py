"""The audit's records, in JSON lines beside a rank's journal."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from distlab.diagnosis.audit import records
from distlab.diagnosis.records import Audited

#: Half of it is for the run's start, and the rest for what a rank says at a fault or at its end.
LARGEST = 16 << 20
_ROUTINE = (records.Weights, records.Epoch)
_FULL = records.AuditStopped(f"Its file is limited to {LARGEST >> 20} MB.")


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(getattr(records, name))


class Writer:
    """Collects lines, for somebody else to append."""

    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self._size, self._is_full = 0, False

    def add(self, record: Audited) -> None:
        if self._size > (LARGEST // 2 if isinstance(record, _ROUTINE) else LARGEST):
            if self._is_full:
                return
            record, self._is_full = _FULL, True
        name = type(record).__name__
        fields = _adapter(name).dump_python(record, mode="json", warnings=False)
        self.lines.append(f"{json.dumps([name, fields])}\n".encode())
        self._size += len(self.lines[-1])


def read(path: Path) -> Iterator[Audited]:
    """Yield a rank's records, as far as they are whole."""
    with suppress(OSError, ValueError, AttributeError, TypeError), path.open("rb") as file:
        for name, fields in map(json.loads, file):
            yield _adapter(name).validate_python(fields)
        return
    yield records.AuditStopped("Its file is missing, or not whole.")
