"""Where a rehearsal writes, so that nothing of the real job's is replaced or added to."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from distlab.core.findings import BadInput
from distlab.jobs import outputs
from distlab.jobs.spec import Job, is_inside

MOST_BYTES, MOST_FILES = 2 * 10**9, 20_000
#: These write only where their options say.
_OURS = (["distlab", "train"], ["distlab", "evaluate"], ["distlab", "data"])


class Redirection:
    """Gives each real place a temporary one, and the same one each time."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.places: dict[str, str] = {}

    def __call__(self, real: str) -> str:
        if real.startswith(("/dev/std", str(self._scratch))):
            return real
        name = Path(real).name if "://" not in real and Path(real).suffix else "checkpoints"
        taken = {Path(place).name for place in self.places.values()}
        name = f"{len(self.places)}-{name}" if name in taken else name
        return self.places.setdefault(os.path.normpath(real), str(self._scratch / name))


def redirected(job: Job, scratch: Path, in_a_copy: bool = False) -> Job:
    """Return the job with its results and checkpoints in `scratch`."""
    move, saving = Redirection(scratch), job.checkpoints
    changes: dict[str, object] = {}
    if saving and saving.flag:
        changes["checkpoints"] = saving.model_copy(update={"to": move(saving.to)})
    elif saving and not (in_a_copy and is_inside(saving.to)):
        job = _with_place_replaced(job, saving.to, move(saving.to))

    def away(place: str) -> str:
        # In a copy it can stay, as it must if it is something to read.
        copied = is_inside(place) and Path(place).resolve().is_relative_to(Path.cwd())
        return place if in_a_copy and copied else move(place)

    changes["command"] = outputs.rewritten(job.command, outputs.FLAGS, away)
    if job.infer:
        # It may also read a checkpoint that the job did not make.
        def follow(place: str) -> str:
            return move.places.get(os.path.normpath(place), place)

        infer = outputs.rewritten(job.infer, ["--checkpoint", "evaluate"], follow)
        changes["infer"] = outputs.rewritten(infer, ["--result"], away)
    return job.model_copy(update=changes)


def _with_place_replaced(job: Job, real: str, temporary: str) -> Job:
    """Replace the checkpoints' place in a command that has no flag for it."""

    def swap(text: str) -> str:
        name, equals, value = text.rpartition("=")
        return f"{name}{equals}{temporary}" if value == real else text

    changed = job.model_copy(
        update={
            "command": list(map(swap, job.command)),
            "infer": job.infer and list(map(swap, job.infer)),
            "env": {name: swap(value) for name, value in job.env.items()},
        }
    )
    if (changed.command, changed.env) == (job.command, job.env) and real not in (".", "./"):
        raise BadInput(
            "checkpoints: the rehearsal would save among the real job's checkpoints. Give the "
            "place in the command or in env, so that it can be replaced."
        )
    return changed


def needs_a_copy(job: Job) -> bool:
    """Return whether a job runs a program that may write anywhere in its folder."""
    commands = (job.stage, job.command, job.infer)
    in_the_way = job.checkpoints and not job.checkpoints.flag
    return bool(in_the_way) or any(command and command[:2] not in _OURS for command in commands)


def copy_of(folder: Path, scratch: Path, without: Collection[str]) -> Path:
    """Copy `folder`, but for the paths in `without`, and return the copy.

    It stands among links to the folder's neighbours, so that a path such as ../data still works.
    """
    left_out = {folder / os.path.normpath(path) for path in without} | {scratch}
    copy = scratch / "copy" / folder.relative_to(folder.anchor)
    try:
        folders, files, links = _contents(folder, left_out)
        for path in folders:
            (copy / path.relative_to(folder)).mkdir(parents=True, exist_ok=True)
        for path in (path for path in left_out - {scratch} if path.parent in folders):
            if path.is_dir():  # the program may count on finding it
                (copy / path.relative_to(folder)).mkdir()
        for path in files:
            shutil.copy2(path, copy / path.relative_to(folder))
        for path in links:
            real = Path(os.path.realpath(path))
            inside = real != path and real.is_relative_to(folder)
            target = copy / real.relative_to(folder) if inside else real
            (copy / path.relative_to(folder)).symlink_to(target)
    except OSError as error:
        raise BadInput(
            f"{error.filename} can't be copied to rehearse in: {error.strerror}."
        ) from None
    for real, mirror in zip(folder.parents, copy.parents, strict=False):
        for neighbour in real.iterdir() if os.access(real, os.R_OK) else ():
            if not os.path.lexists(mirror / neighbour.name):
                (mirror / neighbour.name).symlink_to(neighbour)
    return copy


def _contents(folder: Path, left_out: set[Path]) -> tuple[list[Path], list[Path], list[Path]]:
    """Return the folders, the files, and what is only linked to. Stop as soon as it is too much."""
    folders, files, links, size = [folder], [], [], 0
    for parent in folders:
        for path in (path for path in parent.iterdir() if path not in left_out):
            if path.is_symlink() or not os.access(path, os.R_OK) or _is_tooling(path):
                links.append(path)
            elif path.is_dir():
                folders.append(path)
            elif path.is_file():
                files.append(path)
                size += path.stat().st_size
            if size > MOST_BYTES or len(folders) + len(files) > MOST_FILES:
                raise BadInput(
                    f"A rehearsal runs in a copy of {folder}, which holds over "
                    f"{MOST_BYTES // 10**9} GB or {MOST_FILES:,} files. Keep large data elsewhere, "
                    "with a link to it here. Or add --in-place, and let the job write here."
                )
    return folders, files, links


def _is_tooling(path: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    named = path.name in (".git", ".cache", ".local", ".ssh", "node_modules")
    return path.is_dir() and (named or any(os.path.lexists(path / mark) for mark in marks))
