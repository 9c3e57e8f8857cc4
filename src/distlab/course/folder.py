"""Copy the course into a learner's folder, and upgrade it there without touching their work."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from filelock import FileLock

from distlab.core.findings import BadInput
from distlab.core.storage import STATE_FOLDER, write_aside
from distlab.course import contents, manifest
from distlab.course.manifest import Manifest
from distlab.course.syllabus import OURS, Course, course_root

UPDATES = "updates"
#: Marks the copy that an image is built with, until it is first served. No learner has had it yet.
UNSERVED = f"{STATE_FOLDER}/unserved"
SOLUTIONS = ("solutions/", f"{UPDATES}/solutions/")


@dataclass
class Changes:
    """Paths in the learner's folder. `kept` files have a newer version waiting under updates/.

    `stayed` are solutions that were to be withdrawn, and that the learner has changed.
    """

    added: list[str] = field(default_factory=list)
    upgraded: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    stayed: list[str] = field(default_factory=list)


def fingerprint(name: str, content: bytes) -> str:
    """Return a hash that ignores what Jupyter rewrites in a notebook that was only opened."""
    if name.endswith(".ipynb"):
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            notebook = json.loads(content)
            for key in ("language_info", "kernelspec"):
                notebook["metadata"].pop(key, None)
            for cell in notebook["cells"]:
                cell["metadata"].pop("trusted", None)
            content = json.dumps(notebook, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()


def install(folder: Path, course: Course = OURS, solutions: bool = True) -> Changes:
    """Bring `folder` up to date. A file is replaced, or a solution withdrawn, only if it is still
    as we last wrote it. Labs that are not in the course stay as they are."""
    for root in filter(None, (course_root(), course.folder)):
        if folder.resolve() in (root.resolve(), (root / "workspace").resolve()):
            raise BadInput(f"{folder} holds the course's own source. Choose another --workspace.")
    changes = Changes()
    try:
        (folder / STATE_FOLDER).mkdir(parents=True, exist_ok=True)
        with FileLock(folder / STATE_FOLDER / "course.lock"):
            files, written = contents.files(course), manifest.read(folder).files
            labs = [lab.name for lab in course.labs] if course != OURS else []
            try:
                for name, content in files.items():
                    if solutions or not name.startswith(SOLUTIONS):
                        _install_file(folder, name, content, written, changes)
                if not solutions:
                    withheld = [name for name in written if name.startswith(SOLUTIONS)]
                    changes.stayed = _withdraw(folder, withheld, written)
                if (folder / UNSERVED).exists():
                    _withdraw(folder, written.keys() - files.keys(), written)
                    (folder / UNSERVED).unlink()
            finally:
                manifest.write(folder, Manifest(written, str(course.folder or ""), labs))
    except OSError as error:
        raise BadInput(
            f"Can't write the course to {error.filename or folder}: {error.strerror}. "
            "Choose a writable folder with --workspace."
        ) from None
    return changes


def _install_file(
    folder: Path, name: str, content: bytes, written: dict[str, str], changes: Changes
) -> None:
    target, new = folder / name, fingerprint(name, content)
    if not target.exists() and not target.is_symlink():
        write_aside(target, content)
        changes.added.append(name)
    else:
        ordinary = target.is_file() and not target.is_symlink()
        present = fingerprint(name, target.read_bytes()) if ordinary else "not a plain file"
        if present != new and present == written.get(name):
            write_aside(target, content)
            changes.upgraded.append(name)
        elif new not in (present, written.get(name)) and not name.startswith(f"{UPDATES}/"):
            _install_file(folder, f"{UPDATES}/{name}", content, written, Changes())
            changes.kept.append(name)
    written[name] = new


def _withdraw(folder: Path, names: Iterable[str], written: dict[str, str]) -> list[str]:
    """Delete those of these files that are as we wrote them, and return the others."""
    stayed = []
    for name in (name for name in names if ".." not in name and not name.startswith("/")):
        path, ours = folder / name, written[name]
        # Jupyter makes this copy as soon as a notebook is opened, and again at each Ctrl-S.
        copy = path.parent / ".ipynb_checkpoints" / f"{path.stem}-checkpoint{path.suffix}"
        is_changed = path.is_file() and not _holds(path, name, ours)
        with suppress(FileNotFoundError, NotADirectoryError):
            if not is_changed or _holds(copy, name, ours):
                copy.unlink()
        with suppress(OSError):
            copy.parent.rmdir()
        if is_changed:
            stayed.append(name)
            continue
        if path.is_file():
            path.unlink()
        with suppress(OSError):  # it stops at the first folder that is not empty
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
    return stayed


def _holds(path: Path, name: str, expected: str) -> bool:
    return not path.is_symlink() and fingerprint(name, path.read_bytes()) == expected


def restore(folder: Path, name: str, course: Course = OURS) -> Path | None:
    """Put the course's own version of one file back. Return the copy of the learner's, if any."""
    if not (folder / manifest.FILE).exists():
        raise BadInput(f"{folder} does not hold the course. Name your folder with --workspace.")
    target, content, kept = folder / name, contents.files(course)[name], None
    try:
        if target.exists() and fingerprint(name, target.read_bytes()) != fingerprint(name, content):
            stem = f"{target.stem}-mine-{time.strftime('%Y-%m-%d')}"
            names = (
                target.with_stem(f"{stem}-{number}" if number > 1 else stem) for number in count(1)
            )
            kept = next(path for path in names if not os.path.lexists(path))
            write_aside(kept, target.read_bytes(), stat.S_IMODE(target.stat().st_mode))
        write_aside(target, content)
    except OSError as error:
        raise BadInput(f"Can't restore {target}: {error.strerror}.") from None
    return kept
