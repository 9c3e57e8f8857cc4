"""Words of a command, with marks for the values that are known only by their kind."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Mark(StrEnum):
    """One private character each, so that a mark survives being read by a second shell."""

    UNKNOWN = "\ue000"
    #: This node's number, or this task's.
    RANK = "\ue001"
    #: The same variable where it is 0 for every node: in the batch shell, or a local number.
    BATCH_RANK = "\ue002"
    LOCAL_RANK = "\ue003"
    #: A pod's index, in a Job that gives none.
    NO_INDEX = "\ue004"
    #: These differ from node to node.
    OWN_HOST = "\ue005"
    RANDOM = "\ue006"
    #: Slurm's list of nodes, such as n[01-04], and a piece that was cut out of it.
    NODE_LIST = "\ue007"
    CUT_LIST = "\ue008"
    #: Nothing, since the outer shell did not export the variable.
    UNEXPORTED = "\ue009"


_MARKED = re.compile(f"[{''.join(Mark)}]")


@dataclass(frozen=True)
class Word:
    """Text that begins on `line` of the file. If from several, `lines` has each letter's."""

    text: str
    line: int
    lines: tuple[int, ...] = ()

    @classmethod
    def block(cls, text: str, first_line: int) -> "Word":
        """Return text whose lines follow each other in the file."""
        numbered = enumerate(text.split("\n"), first_line)
        lines = [number for number, line in numbered for _ in range(len(line) + 1)]
        return cls(text, first_line, tuple(lines[:-1]))

    @classmethod
    def of(cls, letters: Iterable[tuple[str, int]], line: int) -> "Word":
        pairs = list(letters)
        lines = tuple(number for _, number in pairs)
        return cls("".join(letter for letter, _ in pairs), lines[0] if lines else line, lines)

    def line_at(self, index: int) -> int:
        return self.lines[min(index, len(self.lines) - 1)] if self.lines else self.line

    def letters(self, default_line: int) -> list[tuple[str, int]]:
        """A value from outside the file has line 0, and takes the line where it is used."""
        return [(letter, self.line_at(n) or default_line) for n, letter in enumerate(self.text)]

    @property
    def known(self) -> bool:
        return not _MARKED.search(self.text)

    @property
    def program(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def number(self) -> int | None:
        return int(self.text) if re.fullmatch("[0-9]{1,9}", self.text) else None
