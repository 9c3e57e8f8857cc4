"""Find what a class has handed in: in folders, zips and zips of zips. List whatever is left out."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from distlab.core.findings import BadInput
from distlab.course.classroom import entries, hand_ins
from distlab.course.classroom.hand_ins import HandIn
from distlab.course.classroom.routes import Account, Route
from distlab.course.syllabus import Course

#: How many folders down to look. In somebody's home, only for their course folder.
DEPTH, HOME_DEPTH = 8, 2
_NOT_HANDED_IN = (
    *("class-report.html", "class-report.csv", "grades.csv", "left-out.csv", "feedback"),
    "__MACOSX",
)
_SIGNS_OF_A_HOME = (".bashrc", ".profile", "distlab-workspace")


@dataclass(frozen=True)
class LeftOut:
    """A file or a folder that does not count. With an `account`, that learner handed it in."""

    source: str
    why: str
    account: Account | None


@dataclass
class Found:
    hand_ins: list[HandIn] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)


def search(paths: Sequence[Path], course: Course) -> Found:
    """Return each hand-in once, though the paths may overlap, and all that is left out."""
    everything: dict[str, HandIn | LeftOut] = {}
    for path in {os.path.realpath(path): path for path in paths}.values():
        *above, name = map(entries.as_text, ("", *path.resolve().parts[1:]))
        top = Route((replace(entries.on_disk(path), name=name),), tuple(above))
        everything |= {each.source: each for each in _visit(top, course)}
    return Found(
        [each for each in everything.values() if isinstance(each, HandIn)],
        [each for each in everything.values() if isinstance(each, LeftOut)],
    )


def _visit(route: Route, course: Course) -> list[HandIn | LeftOut]:
    entry = route.end
    try:
        if entry.lister:
            return _in_folder(route, course)
        if entry.name.lower().endswith((".json", ".ipynb")) or not entry.is_zip():
            return [hand_ins.from_file(route, course)]
        return _in_folder(route.parent.into(entry.unzipped()), course)
    except BadInput as error:
        return [LeftOut(entry.source, entries.as_text(error), route.account)]


def _in_folder(route: Route, course: Course) -> list[HandIn | LeftOut]:
    folder = route.end
    inside = folder.children()
    if hand_ins.is_course_folder(inside):
        return [hand_ins.from_folder(route, inside)]
    if len(route.steps) > DEPTH or "pyvenv.cfg" in inside:
        raise BadInput("It is too far down to be searched, or holds installed packages.")
    if not route.is_top and not folder.zips and not inside.keys().isdisjoint(_SIGNS_OF_A_HOME):
        return list(_in_home(route, HOME_DEPTH))
    found = [
        each
        for name, child in inside.items()
        if not name.startswith(".") and name not in _NOT_HANDED_IN
        for each in _visit(route.into(child), course)
    ]
    # A folder of other things gets one line in the list, and not one for each of its files.
    only_strays = all(isinstance(each, LeftOut) and not each.account for each in found)
    if only_strays and len(found) != 1 and (folder.zips or not route.is_top):
        raise BadInput("It holds no hand-in, lab notebook or progress file.")
    return found


def _in_home(route: Route, depth: int) -> Iterator[HandIn | LeftOut]:
    """Yield the course folders in somebody's home, whose other files are none of our business."""
    for name, child in route.end.children().items():
        try:
            inside = {} if name.startswith(".") else child.children()
            if hand_ins.is_course_folder(inside):
                yield hand_ins.from_folder(route.into(child), inside)
            elif inside and depth > 1:
                yield from _in_home(route.into(child), depth - 1)
        except BadInput as error:
            if name == "distlab-workspace":
                yield LeftOut(child.source, entries.as_text(error), route.account)
