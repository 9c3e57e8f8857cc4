"""Turn the bytes that ranks write into lines, and cap a flood before it freezes the browser."""

import codecs
import re
from collections import deque
from dataclasses import dataclass
from typing import Literal

Stream = Literal["stdout", "stderr"]

LINE_LIMIT = 5_000
LAUNCH_LINES = 2_000
CHARACTERS_PER_LINE = 100
TAIL_LINES = 5
LAUNCH_OUTPUTS = 200
REDRAW_SECONDS = 0.5
# torch's warning that it got no name for loopback from DNS, which engine_torch.py sees to.
# The others are what its profiler says in every run.
_NOISE = re.compile(
    r"\[c10d\] The hostname of the client socket cannot be retrieved"
    r"|^USDT:.* profiler_(start|stop)$|Memory block of unknown size was allocated before"
)


@dataclass(frozen=True)
class Line:
    rank: int
    stream: Stream
    text: str


class LineSplitter:
    """Whole lines from one stream. A line that is redrawn with "\\r" gives its last form."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished = ""
        self._waited = False

    def feed(self, data: bytes) -> list[str]:
        *lines, rest = (self._unfinished + self._decoder.decode(data)).split("\n")
        # Keep a final "\r": the next byte decides whether it ends the line or redraws it.
        self._unfinished = _last_form(rest)[: LINE_LIMIT + 1] + (
            "\r" if rest.endswith("\r") else ""
        )
        self._waited &= not lines
        return [_shorten(_last_form(line)) for line in lines]

    def overdue(self) -> list[str]:
        """Return an unfinished line, such as a progress bar, if the last call saw it too."""
        lines = self.flush() if self._waited else []
        self._waited = bool(self._unfinished)
        return lines

    def flush(self) -> list[str]:
        line, self._unfinished = _last_form(self._unfinished), ""
        return [_shorten(line)] if line else []


def _last_form(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]


def _shorten(line: str) -> str:
    return line if len(line) <= LINE_LIMIT else f"{line[:LINE_LIMIT]} [line cut]"


class FloodGate:
    """Lets one rank's share of a launch's output through, then keeps only the last lines."""

    def __init__(self, rank: int, ranks: int) -> None:
        self._rank = rank
        self._lines = max(100, LAUNCH_LINES // ranks)
        self._characters = self._lines * CHARACTERS_PER_LINE
        self._held = 0
        self._most_outputs, self._outputs_left_out = max(20, LAUNCH_OUTPUTS // ranks), 0
        self._outputs: set[str] = set()
        self._tail: deque[Line] = deque(maxlen=TAIL_LINES)

    def admit(self, line: Line) -> list[Line]:
        if _NOISE.search(line.text):
            return []
        if self._lines > 0 and self._characters > 0:
            self._lines -= 1
            self._characters -= len(line.text)
            return [line]
        self._held += 1
        self._tail.append(line)
        if self._held == 1:
            return [self._note("too much output; the last lines will follow when the run ends")]
        return []

    def admit_output(self, key: str) -> bool:
        """Return whether to show a picture or a table. One that replaces another always is."""
        if len(self._outputs) < self._most_outputs:
            self._outputs.add(key)
        self._outputs_left_out += key not in self._outputs
        return key in self._outputs

    def close(self) -> list[Line]:
        counts = {"lines": self._held - len(self._tail), "displays": self._outputs_left_out}
        notes = (
            self._note(f"{count:,} {what} left out") for what, count in counts.items() if count
        )
        return [*notes, *self._tail]

    def _note(self, text: str) -> Line:
        return Line(self._rank, "stderr", f"[distlab: {text}]")
