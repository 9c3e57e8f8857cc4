"""What is known about each rank when a launch fails."""

import re
import sysconfig
from dataclasses import dataclass
from functools import cache

from distlab.core.findings import Location
from distlab.core.storage import PACKAGE

_NOT_THE_USERS = (
    sysconfig.get_path("stdlib"),
    f"{PACKAGE}/",
    "<frozen",
    "<string>",
)
_INSTALLED = re.compile("/(site|dist)-packages/")


@cache
def is_user_code(file: str) -> bool:
    """Return whether a file is the user's, as against a library's or ours."""
    return not file.startswith(_NOT_THE_USERS) and not _INSTALLED.search(file)


@dataclass(frozen=True)
class Frame:
    """One line of a stack. `in_user_code` is false for a library's code, and for ours."""

    file: str
    line: int
    function: str
    source: str = ""
    in_user_code: bool = False


@dataclass(frozen=True)
class Raised:
    """An exception that left a rank's function. Frames run from the outermost inwards.

    If it is DDP's complaint about parameters with no gradient, `unused` has their names.
    If it is a NameError, `missing_name` has the variable's.
    """

    kind: str
    text: str
    frames: tuple[Frame, ...]
    traceback: str
    time: float
    unused: tuple[str, ...] = ()
    missing_name: str = ""


@dataclass(frozen=True)
class RankState:
    """A rank at the moment of failure. `exit_code` is set only if its process ended unasked."""

    rank: int
    finished: bool = False
    raised: Raised | None = None
    exit_code: int | None = None
    stack: tuple[Frame, ...] = ()
    activity: str = ""
    last_seen: tuple[Location, ...] = ()


def user_lines(rank: int, frames: tuple[Frame, ...], most: int) -> list[Location]:
    """Return the innermost `most` lines that the user wrote."""
    lines = dict.fromkeys(frame for frame in frames if frame.in_user_code)  # recursion repeats them
    return [Location(rank, frame.file, frame.line, frame.source) for frame in lines][-most:]
