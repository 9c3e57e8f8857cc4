"""The one shape of a diagnosis, and the errors that carry one to the user."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from distlab.core.text import some_of, table


@dataclass(frozen=True)
class Location:
    """A line of the user's code on one rank. `file` is a path, or a notebook's "cell 7"."""

    rank: int | None = None
    file: str | None = None
    line: int | None = None
    source: str = ""
    activity: str = ""
    #: The rank's machine, in a job of several.
    host: str = ""


@dataclass(frozen=True)
class Finding:
    """What is wrong, where, and what to try. The first line of `message` is its headline.

    The words are for people. A program goes by `code`, and by the fields after `locations`.
    """

    code: str
    severity: Literal["error", "warning", "info"]
    message: str
    fix: str = ""
    locations: tuple[Location, ...] = ()
    #: The exception's class or the fatal signal, such as "IndexError" or "SIGSEGV", and its text.
    error_type: str = ""
    error_text: str = ""
    #: The collectives that the ranks are in, if they are in different ones.
    operations: tuple[str, ...] = ()
    #: The variable that a NameError did not find.
    missing_name: str = ""

    @property
    def headline(self) -> str:
        return f"{self.message.splitlines()[0]} ({self.code})"

    @property
    def evidence(self) -> list[str]:
        """The lines between the headline and the fix."""
        return [*self.message.splitlines()[1:], *location_rows(self.locations)]

    def __str__(self) -> str:
        lines = [self.headline, *(f"  {line}" for line in self.evidence)]
        return "\n".join([*lines, self.fix] if self.fix else lines)


def name_ranks(ranks: Iterable[int]) -> str:
    """Say "rank 1" or "ranks 0-3, 6"."""
    ordered = sorted(set(ranks))
    spans: list[str] = []
    for _, pairs in groupby(enumerate(ordered), key=lambda pair: pair[1] - pair[0]):
        run = [rank for _, rank in pairs]
        spans += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run)
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {', '.join(spans)}"


def by_rank(values: Mapping[int, str]) -> str:
    """Say "rank 0: a; ranks 1, 2: b", or nothing if all agree."""
    ranks: dict[str, list[int]] = {}
    for rank, value in values.items():
        ranks.setdefault(value, []).append(rank)
    said = "; ".join(f"{name_ranks(who)}: {value}" for value, who in ranks.items())
    return said if len(ranks) > 1 else ""


def location_rows(locations: Sequence[Location]) -> list[str]:
    """Return an aligned table, with one row for all the ranks that stand on the same line."""
    ranks_at: dict[tuple[str, str, str], list[int]] = {}
    two_columns = any(place.activity and place.file for place in locations)
    for place in locations:
        where = f"{place.file}, line {place.line}" if place.line else place.file or ""
        columns = (place.activity, where) if two_columns else ("", where or place.activity)
        ranks = ranks_at.setdefault((*columns, place.source), [])
        if place.rank is not None:
            ranks.append(place.rank)
    # A rank with nothing beside it would add nothing to the message.
    hosts = {place.rank: place.host for place in locations if place.host}

    def who(ranks: list[int]) -> str:
        names = some_of(list(dict.fromkeys(hosts[rank] for rank in ranks if rank in hosts)), 4)
        return f"{name_ranks(ranks)}{f' on {names}' if names else ''}" if ranks else ""

    rows = [(who(ranks), *row) for row, ranks in ranks_at.items() if any(row)]
    filled_columns = filter(any, zip(*rows, strict=True))
    return table(list(zip(*filled_columns, strict=True)))


def retell(error: BaseException, message: str) -> None:
    """Have IPython show this message in place of an error's traceback, unless it has one."""
    vars(error).setdefault("_render_traceback_", message.splitlines)


@contextmanager
def briefly_interrupted() -> Iterator[None]:
    """Keep our own frames out of what the stop button shows."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        retell(interrupt, str(interrupt) or "Interrupted.")
        raise


class Explained(Exception):
    """An error whose message is the whole story."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of a traceback through our own frames.
        return str(self).splitlines()


class BadInput(Explained, ValueError):
    """A request that can't be met as asked. On the command line this is exit code 2."""


class RunFailed(Explained, RuntimeError):
    """A launch failed. `findings` says why, and `details` holds every rank's full traceback."""

    def __init__(self, findings: Sequence[Finding], details: str = "") -> None:
        super().__init__(findings, details)
        self.findings = list(findings)
        self.details = details

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.findings))
