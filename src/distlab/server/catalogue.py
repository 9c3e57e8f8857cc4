"""What is in the runs folder. Links are never followed, so nothing here leads out of it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from distlab.core import runs
from distlab.profiling import files


@dataclass(frozen=True)
class Entry:
    """A run's folder, a folder of traces, or one loose trace. `traces` go by their own names."""

    path: Path
    started: float
    record: runs.RunRecord | None
    problem: str
    traces: dict[str, Path]
    size: int
    fingerprint: tuple[object, ...]
    has_scalars: bool

    @property
    def name(self) -> str:
        return files.shown_name(self.path.name)

    @property
    def title(self) -> str:
        return files.shown_name(self.record.name) if self.record else self.name

    @property
    def url(self) -> str:
        return f"runs/{quote(self.name, safe='')}/"


def entries(folder: Path) -> list[Entry]:
    """Return the runs, newest first."""
    found = filter(None, map(_entry, _listing(folder)))
    return sorted(found, key=lambda entry: (entry.started, entry.name), reverse=True)


def find(folder: Path, name: str) -> Entry | None:
    """Find a run by comparing names, so that a name from a URL is never made into a path."""
    return next(
        (_entry(path) for path in _listing(folder) if files.shown_name(path.name) == name), None
    )


def _listing(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [path for path in folder.iterdir() if not path.name.startswith(".")]
    return []


def _entry(path: Path) -> Entry | None:
    with suppress(OSError):  # it may go while we look
        if path.is_dir() and not path.is_symlink():
            return _describe(path, path, files.find(path, follow_links=False))
        if files.is_plain_file(path):
            return _describe(path, path.parent, [path])
    return None


def _describe(path: Path, base: Path, traces: list[Path]) -> Entry:
    record, problem = None, ""
    if files.is_plain_file(path / "run.json"):
        try:
            record = runs.read_record(path)
        except ValueError as error:
            problem = files.shown_name(error)
    states = [trace.lstat() for trace in traces]
    return Entry(
        path,
        started=(record and record.started) or path.lstat().st_mtime,
        record=record,
        problem=problem,
        traces={files.shown_name(trace.relative_to(base)): trace for trace in traces},
        size=sum(state.st_size for state in states),
        fingerprint=(*traces, *((state.st_size, state.st_mtime_ns) for state in states)),
        has_scalars=bool(scalar_folders(path)),
    )


def scalar_folders(folder: Path) -> list[Path]:
    """Return the folders that TensorBoard may read. It would follow any link in them."""
    found = []
    for parent, _, names in os.walk(folder):
        events = [Path(parent, name) for name in names if "tfevents" in name]
        if events and all(map(files.is_plain_file, events)):
            found.append(Path(parent))
    return found
