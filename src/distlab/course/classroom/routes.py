"""The folders and zips on the way to a file, and what their names say about its owner."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from distlab.course import hand_in
from distlab.course.classroom.entries import Entry

_MOODLE = re.compile(r"(?P<name>.+?)_(?P<id>\d+)_assignsubmission_")
_CANVAS = re.compile(r"(?P<name>[^_]*)_(?:LATE_|late_)?(?P<id>\d+)_\d{3,}_")
# Names that everybody's files have, perhaps with a browser's count of downloads.
_COMMON = re.compile(r"(distlab-(workspace|work|progress)|workspace|_data|labs)?( ?\(\d+\)|-\d)?")


@dataclass(frozen=True)
class Account:
    """A learner as Moodle or Canvas names them, in the name of a file or a folder."""

    name: str
    id: str


@dataclass(frozen=True)
class Route:
    """The `steps` from the path that the instructor gave down to one file or folder.

    `above` names the folders over that path, since one of them may be a learner's home.
    """

    steps: tuple[Entry, ...]
    above: tuple[str, ...]

    @property
    def end(self) -> Entry:
        return self.steps[-1]

    @property
    def is_top(self) -> bool:
        return len(self.steps) == 1

    @property
    def parent(self) -> "Route":
        return replace(self, steps=self.steps[:-1])

    def into(self, child: Entry) -> "Route":
        return replace(self, steps=(*self.steps, child))

    @property
    def account(self) -> Account | None:
        names = [step.name for step in reversed(self.steps)]
        for pattern in (_MOODLE, _CANVAS):
            if found := next(filter(None, map(pattern.match, names)), None):
                return Account(found["name"].replace("_", " "), found["id"])
        return None

    @property
    def innermost_zip(self) -> Entry | None:
        # A folder inside a zip has no time of its own.
        return next((step for step in reversed(self.steps) if step.zips and step.time), None)

    @property
    def own_folder(self) -> str:
        """Where the innermost folder or zip is whose name is not one that everybody has."""
        named = (step for step in reversed(self.steps) if not _COMMON.fullmatch(step.name))
        return next((step.source for step in named), "")

    def stems(self) -> list[str]:
        """Return the names on the way, innermost first, but not the instructor's own folder's."""
        steps = [step for index, step in enumerate(self.steps) if index or step.zips]
        return [stem(step) for step in reversed(steps)]


def stem(entry: Entry) -> str:
    """Return what a learner may have typed of a zip's or a folder's name."""
    name = re.sub(r"(?i)\.zip$", "", entry.name)
    return name if _COMMON.fullmatch(name) else name.removeprefix(f"{hand_in.PREFIX}-")


def first_personal(names: Iterable[str]) -> str:
    return next((name for name in names if not _COMMON.fullmatch(name)), "")
