"""The waiting rank with the lowest number finds out, for all of them, whether they are stuck."""

import json
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from distlab.core.findings import Finding, Location
from distlab.journals import causes, folder, view
from distlab.journals.stored import State

#: For how long a journal may stand still before its rank loses its turn to judge; and before it is
#: called silent, which is longer than NFS keeps anything in its cache by default.
TURN_SECONDS, SILENT_SECONDS = 10.0, 90.0


class Judge:
    def __init__(self, rank: int, size: int) -> None:
        self._rank, self._size = rank, size
        self._beats: dict[int, tuple[int, float]] = {}
        self.unheard: list[list[int]] = []

    def examine(self, attempt: Path) -> list[Finding]:
        """Look once. Return the findings if they are certain, and no other rank has given them."""
        for rank in range(self._rank):
            journal = view.read(attempt, rank)
            if journal and journal.state.waiting and self._unchanged(journal.state) < TURN_SECONDS:
                return []
        seen = view.View(attempt, range(self._size))
        self.unheard = [
            [rank, state.beat]
            for rank, state in seen.states.items()
            if self._unchanged(state) > SILENT_SECONDS and not state.ended
        ]
        found = seen.case.mismatch() or _lost_peers(seen) or self._confirmed(attempt, seen)
        return found if found and _pronounce(attempt, found := seen.with_hosts(found)) else []

    def _unchanged(self, state: State) -> float:
        """Return for how long, by our own clock, we have seen the same journal."""
        if self._beats.get(state.rank, (None,))[0] != state.beat:
            self._beats[state.rank] = state.beat, time.monotonic()
        return time.monotonic() - self._beats[state.rank][1]

    def _confirmed(self, attempt: Path, seen: view.View) -> list[Finding]:
        if not (found := seen.stuck()):
            return []
        question = seen.question()
        if all(seen.states[rank].echo == question for rank in seen.waiting):
            return found
        if question_in(attempt) != question:
            folder.replace(attempt / folder.ASKING, question.encode())
        return []


def _lost_peers(seen: view.View) -> list[Finding]:
    """Explain a wait for ranks that have failed, as under NCCL with no torchrun to end the rest."""
    awaited = {rank for wait in seen.case.waiting().values() for rank in wait.absent}
    # One that only began to meet the others may be of an earlier attempt.
    failed = (rank for rank in awaited - seen.finished if rank in seen.states)
    calls = (seen.case.ledger.last.get(rank) for rank in failed if seen.states[rank].ended)
    is_lost = any(call and call.operation != "new_group" for call in calls)
    return causes.failures(seen) if is_lost else []


def question_in(attempt: Path) -> str:
    with suppress(OSError, ValueError):
        return (attempt / folder.ASKING).read_text()
    return ""


def _pronounce(attempt: Path, findings: list[Finding]) -> bool:
    with suppress(FileExistsError), (attempt / folder.VERDICT).open("x") as file:
        json.dump({"findings": list(map(asdict, findings))}, file)
        return True
    return False


def verdict_in(attempt: Path) -> list[Finding]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return [
            Finding(**each | {"locations": tuple(Location(**at) for at in each["locations"])})
            for each in json.loads((attempt / folder.VERDICT).read_bytes())["findings"]
        ]
    return []
