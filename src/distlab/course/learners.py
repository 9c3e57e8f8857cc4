"""Find the progress of a class: in learners' folders, in their zip files, or in bare files."""

import os
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from distlab.core.findings import BadInput
from distlab.core.storage import STATE_FOLDER
from distlab.course import hand_in, progress

#: How many folders down to look: enough to get from /home to a learner's distlab-workspace.
DEPTH = 3
LARGEST = 2 << 20
_NOBODYS = ("distlab-workspace", "workspace", "_data", hand_in.PREFIX, Path(progress.FILE).stem)
# zipfile has no one error: the last three are for a password, an unknown method and a bad name.
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    NotImplementedError,
    ValueError,
)


@dataclass(frozen=True)
class Learner:
    name: str
    source: str
    standings: dict[str, progress.Standing]


def gather(paths: Sequence[Path]) -> tuple[list[Learner], dict[str, str]]:
    """Return the learners, by name, and what is wrong with each file that could not be read."""
    learners, problems, found = [], dict[str, str](), dict[str, Path]()
    for path in paths:
        for file in _search(path, 0, problems):
            found.setdefault(os.path.realpath(file), file)
    for file in found.values():
        try:
            name, standings = _read(file)
            learners.append(Learner(_text(name), _text(file), standings))
        except OSError as error:
            problems[_text(file)] = f"It can't be read: {error.strerror}."
        except BadInput as error:
            problems[_text(file)] = _text(error)
        except _UNREADABLE as error:
            problems[_text(file)] = f"It is not a sound zip file: {_text(error)}."
    times = Counter(learner.name for learner in learners)
    named = (
        replace(learner, name=f"{learner.name} ({learner.source})")
        if times[learner.name] > 1
        else learner
        for learner in learners
    )
    return sorted(named, key=lambda learner: learner.name.casefold()), problems


def _text(name: object) -> str:
    """Return a file's name as valid text, with the accents that macOS splits off put back."""
    return unicodedata.normalize("NFC", str(name).encode(errors="replace").decode())


def _search(path: Path, depth: int, problems: dict[str, str]) -> Iterator[Path]:
    try:
        if not path.is_dir():
            yield path
        elif (path / STATE_FOLDER / "course.json").exists():
            yield path / progress.FILE
        else:
            # Further down, as in somebody's home, other JSON and zip files are none of ours.
            patterns = (
                ("*.json", "*.zip")
                if depth == 0
                else ("distlab-progress*.json", "distlab-work*.zip")
            )
            for entry in sorted(
                entry for entry in path.iterdir() if not entry.name.startswith(".")
            ):
                if entry.is_dir() and depth < DEPTH and entry.name != "__MACOSX":
                    yield from _search(entry, depth + 1, problems)
                elif any(PurePosixPath(entry.name.lower()).match(each) for each in patterns):
                    yield entry
    except OSError as error:
        problems[_text(path)] = f"It can't be read: {error.strerror}."


def _read(file: Path) -> tuple[str, dict[str, progress.Standing]]:
    parts = [file.stem, *(parent.name for parent in file.resolve().parents)]
    if not os.path.lexists(file) and (file.parent / STATE_FOLDER).exists():
        return _name(parts), {}  # they have yet to try an exercise
    if file.exists() and not file.is_file():  # a pipe would hold the report up for ever
        raise BadInput("It is not a plain file.")
    if file.suffix.lower() != ".zip":
        with file.open("rb") as opened:
            return _name(parts), _parse(opened.read(LARGEST + 1), file.name)
    with zipfile.ZipFile(file) as archive:
        members = sorted(
            map(PurePosixPath, archive.namelist()), key=lambda member: len(member.parts)
        )
        ours = [member for member in members if member.name == progress.FILE]
        if len(ours) > 1 and len(ours[0].parts) == len(ours[1].parts):
            raise BadInput("It holds the work of several learners. Unpack it first.")
        if ours:
            with archive.open(str(ours[0])) as member:
                standings = _parse(member.read(LARGEST + 1), progress.FILE)
            return _name([ours[0].parent.name, *parts]), standings
        if start := [member for member in members if member.name == "Start_Here.ipynb"]:
            return _name([start[0].parent.name, *parts]), {}
    raise BadInput(f"It holds no {progress.FILE}.")


def _parse(content: bytes, name: str) -> dict[str, progress.Standing]:
    if len(content) > LARGEST:
        raise BadInput("It is too large to be a progress file.")
    return progress.parse(content, name)


def _name(candidates: Sequence[str]) -> str:
    """Return the first name that is the learner's own, unlike "workspace", which all have."""
    return next(
        (candidate for candidate in candidates if candidate and candidate not in _NOBODYS),
        candidates[0],
    )
