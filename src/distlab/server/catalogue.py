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
        return files.printable(self.path.name)

    @property
    def title(self) -> str:
        return files.printable(self.record.name) if self.record else self.name

    @property
    def url(self) -> str:
        return f"runs/{quote(self.name, safe='')}/"


def entries(folder: Path) -> list[Entry]:
    """Newest first."""
    found = filter(None, map(_entry, _listing(folder)))
    return sorted(found, key=lambda it: (it.started, it.name), reverse=True)


def find(folder: Path, name: str) -> Entry | None:
    """A name from an address is only compared with the listing, and never made into a path."""
    return next((_entry(it) for it in _listing(folder) if files.printable(it.name) == name), None)


def _listing(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [it for it in folder.iterdir() if not it.name.startswith(".")]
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
            problem = files.printable(error)
    states = [it.lstat() for it in traces]
    return Entry(
        path,
        (record and record.started) or path.lstat().st_mtime,
        record,
        problem,
        {files.printable(it.relative_to(base)): it for it in traces},
        sum(it.st_size for it in states),
        (*traces, *((it.st_size, it.st_mtime_ns) for it in states)),
        bool(scalar_folders(path)),
    )


def scalar_folders(folder: Path) -> list[Path]:
    """The folders that TensorBoard may read: it opens every event file in one, linked or not."""
    found = []
    for parent, _, names in os.walk(folder):
        events = [Path(parent, name) for name in names if "tfevents" in name]
        if events and all(map(files.is_plain_file, events)):
            found.append(Path(parent))
    return found
