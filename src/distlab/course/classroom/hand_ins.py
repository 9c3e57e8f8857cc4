"""Recognise one hand-in, and read whose it is, when it was made and what it claims."""

import re
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from distlab.core.findings import BadInput
from distlab.core.storage import STATE_FOLDER
from distlab.course import hand_in, manifest, progress
from distlab.course.classroom import entries, notebooks, routes
from distlab.course.classroom.entries import Entry
from distlab.course.classroom.routes import Account, Route
from distlab.course.syllabus import Course

LARGEST_JSON = 2 << 20


@dataclass(frozen=True)
class HandIn:
    """A learner's folder, a zip of it, a bare notebook or a bare progress file.

    `group` is the same for bare files that belong together. `made` is when it was last changed.
    """

    entry: Entry
    source: str
    name: str
    account: Account | None
    made: float
    standings: dict[str, progress.Standing] | None = None
    id: str = ""
    labs: tuple[str, ...] | None = None
    group: str = ""
    problem: str = ""


def is_course_folder(inside: dict[str, Entry]) -> bool:
    if hand_in.COVER in inside or (STATE_FOLDER in inside and progress.FILE in inside):
        return True
    if "course.json" in _state(inside):
        return True
    return "labs" in inside and not inside.keys().isdisjoint(["Start_Here.ipynb", progress.FILE])


def from_file(route: Route, course: Course) -> HandIn:
    """Describe a bare notebook or progress file. Raise BadInput for any other file."""
    file = route.end
    stem, standings = PurePosixPath(file.name).stem, None
    if file.name.lower().endswith(".json"):
        standings = progress.parse(file.read(LARGEST_JSON), file.name)
    elif not file.name.lower().endswith((".ipynb", ".ipynb.txt")):
        raise BadInput("It is not a zip file, a notebook or a progress file.")
    elif lab := notebooks.lab_of(file.name, notebooks.read(file), course):
        stem = re.sub(rf"(?i){notebooks.stem_of(lab)}(\.ipynb|-mine.*|-Copy\d+)?", "", stem)
    else:
        raise BadInput("It is no lab of this course. For a lab of your own, give --course.")
    name = routes.first_personal([stem.strip(" _-."), *route.parent.stems()])
    group = f"{route.parent.own_folder}/{name}"
    return HandIn(file, file.source, name, route.account, file.time, standings, group=group)


def from_folder(route: Route, inside: dict[str, Entry]) -> HandIn:
    """Describe a learner's folder, or the same in a zip."""
    folder, state, names = route.end, _state(inside), route.stems()
    packed = route.innermost_zip or folder
    labs = inside["labs"].children() if "labs" in inside else {}
    made = max(each.time for each in (*inside.values(), *labs.values()))
    found = HandIn(folder, packed.source, "", route.account, made, standings={})
    if hand_in.COVER in inside:  # from "download my work"
        cover = hand_in.read_cover(inside[hand_in.COVER].read(LARGEST_JSON))
        names = [entries.as_text(cover.name), routes.stem(packed)]
        found = replace(found, id=cover.id, made=cover.made, labs=tuple(cover.labs))
    elif "course.json" in state:  # the very folder that was served
        if not folder.zips:
            names = [*(step.name for step in reversed(route.steps)), *reversed(route.above)]
        served = manifest.parse(state["course.json"].read(LARGEST_JSON), manifest.FILE)
        own_id = state["id"].read(LARGEST_JSON) if "id" in state else b""
        found = replace(found, id=own_id.decode(errors="replace").strip(), labs=tuple(served.labs))
    elif route.is_top:
        names = [routes.stem(folder)]
    return _with_progress(replace(found, name=routes.first_personal(names)), inside)


def _with_progress(found: HandIn, inside: dict[str, Entry]) -> HandIn:
    if progress.FILE not in inside:
        return found
    try:
        content = inside[progress.FILE].read(LARGEST_JSON)
        return replace(found, standings=progress.parse(content, progress.FILE))
    except BadInput as error:  # the notebooks can still be graded
        return replace(found, problem=entries.as_text(error))


def _state(inside: dict[str, Entry]) -> dict[str, Entry]:
    return inside[STATE_FOLDER].children() if STATE_FOLDER in inside else {}
