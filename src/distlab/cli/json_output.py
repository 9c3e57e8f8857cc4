"""The JSON file that a command is asked to leave. An earlier one stays until this one is whole."""

import json
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from distlab.core.findings import BadInput
from distlab.core.storage import write_aside

_LARGEST = 16 << 20


def check(path: Path, flag: str, inputs: Iterable[str]) -> None:
    """Refuse now, and touch nothing, if `path` can't be written or holds something else.

    `inputs` are the files and folders that the command may read.
    """
    if _is_stream(path):
        return
    target = Path(os.path.realpath(path))
    try:
        if target.exists():
            if _is_input(target, inputs) or not _may_be_a_report(target):
                raise BadInput(
                    f"{flag} would overwrite {path}. Give it a new name, ending in .json."
                )
            target.open("r+b").close()
        folder = next(parent for parent in target.parents if parent.exists())
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BadInput(f"{path} can't be written: {error.strerror}.") from None


def read(path: Path) -> dict[str, Any]:
    """Return the earlier report, or nothing if there is none."""
    with suppress(OSError, ValueError, RecursionError):
        if not _is_stream(path) and path.stat().st_size < _LARGEST:
            return stored if isinstance(stored := json.loads(path.read_bytes()), dict) else {}
    return {}


def write(path: Path, content: object) -> None:
    text = f"{json.dumps(content, indent=1, allow_nan=False)}\n"
    try:
        if _is_stream(path):
            with path.open("a") as stream:  # standard output may be a log with earlier lines
                stream.write(text)
        else:
            write_aside(Path(os.path.realpath(path)), text.encode())
    except OSError as error:
        raise BadInput(f"{path} can't be written: {error.strerror}.") from None


def _is_stream(path: Path) -> bool:
    """Return true for such as /dev/stdout or a pipe, which is written to and not replaced."""
    if path.absolute().parent in (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd")):
        return os.path.lexists(path)
    return os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110


def _is_input(target: Path, inputs: Iterable[str]) -> bool:
    for name in inputs:
        with suppress(OSError, ValueError, RuntimeError):
            if target.samefile(Path(name).expanduser()):
                return True
    return False


def _may_be_a_report(target: Path) -> bool:
    if target.parent.name.startswith("step-") and (target.parent / ".metadata").exists():
        return False  # part of a checkpoint
    stored = read(target)
    if {"version", "exercises"} <= stored.keys():
        return False  # a learner's progress
    ours = "weights_sha256" in stored or "findings" in stored
    return ours or target.suffix == ".json" or not target.stat().st_size or target.is_dir()
