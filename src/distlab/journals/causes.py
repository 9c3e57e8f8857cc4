"""What an attempt's journals mean. What they can't show is called unknown."""

import signal
from collections.abc import Iterable, Set
from dataclasses import replace

from distlab.core.findings import Finding, Location, name_ranks
from distlab.core.text import some_of
from distlab.diagnosis import endings
from distlab.diagnosis.evidence import RankState
from distlab.journals import stored
from distlab.journals.view import View

_LATE = "If the folder shows writes late, ask again in a minute."


def of_attempt(view: View) -> list[Finding]:
    """Explain an attempt on which the job itself has given no verdict."""
    return failures(view) or _ending(view) or view.case.mismatch() or _so_far(view)


def failures(view: View) -> list[Finding]:
    """Explain the first ranks that failed of themselves, and not because of another one."""
    failed = _failed(view)
    causes = [each for each in failed if not (each.raised and endings.is_echo(each.raised))]
    if unheard := [each.rank for each in causes if each.exit_code is None]:
        message = f"{name_ranks(unheard).capitalize()} ended without a word"
        fix = "That is a signal, such as the SIGKILL of the OOM killer. The job's log names it."
        killed = Finding("rank-killed", "error", message, fix, _places(view, unheard))
        return view.case.mismatch() or [killed]
    if not causes and not (failed and (view.finished or view.case.mismatch())):
        return []
    finished = [RankState(rank, finished=True) for rank in view.finished]
    unfinished = set(range(view.size)) - view.finished
    return view.case.first_cause([*failed, *finished], oom_kills=0, unfinished=unfinished)


def _failed(view: View) -> list[RankState]:
    def state(rank: int, seen: stored.State) -> RankState:
        if not seen.error:
            return RankState(rank, exit_code=seen.exit_code, last_seen=_places(view, [rank]))
        # With no common clock, the first to fail is the one that had made the fewest calls.
        calls = sum(view.journals[rank].counts.values())
        return RankState(
            rank, raised=replace(stored.error_from(seen.error), time=calls), exit_code=1
        )

    return [
        state(rank, seen)
        for rank, seen in view.states.items()
        if seen.ended and not seen.told and rank not in view.finished
    ]


def _ending(view: View) -> list[Finding]:
    """Explain ranks that were told to end, or that lost their peers."""
    states, cut_off = view.states, _failed(view)
    told = {rank: state.told for rank, state in states.items() if state.told}
    if (not told and not cut_off) or len(view.finished) == view.size:
        return []
    if silent := {rank for rank, state in states.items() if not state.ended and not state.told}:
        if cut_off or not _hosts(view, silent) & _hosts(view, told):
            return [_silent(view, silent, "The other ranks have ended, and it has said nothing.")]
    elif found := view.case.mismatch() or view.stuck():  # every journal is final
        return found
    if not told:
        return view.case.first_cause(cut_off, oom_kills=0, unfinished=set(range(view.size)))
    message = f"Stopped by {signal.Signals(min(told.values())).name}. This is where the ranks were"
    fix = "A time limit, a preemption and a cancelled job all end so."
    return [Finding("interrupted", "error", message, fix, _places(view, states))]


def _so_far(view: View) -> list[Finding]:
    silent = {
        rank
        for state in view.states.values()
        for rank, beat in state.unheard
        if (other := view.states.get(rank)) and other.beat == beat and not other.ended
    }
    if silent:
        return [_silent(view, silent, "Other ranks wait, and its journal has long stood still.")]
    if len(view.finished) == view.size:
        return view.case.left_on_gpu()
    note = view.case.slow(view.finished)
    return [replace(note, message=note.message.removesuffix(". The run goes on"))] if note else []


def unknown(view: View) -> list[Finding]:
    """Name the ranks of which nothing can be said."""
    found = []
    if missing := set(range(view.size)) - view.states.keys():
        message = f"{name_ranks(missing).capitalize()} never started, or left no readable journal"
        fix = f"Did the scheduler start every task, and do all nodes share this folder? {_LATE}"
        found.append(Finding("rank-unknown", "warning", message, fix))
    if uncounted := [rank for rank, state in view.states.items() if state.lost_count]:
        message = f"{name_ranks(uncounted).capitalize()} used too many groups and tags to follow"
        found.append(Finding("rank-unknown", "warning", message, "No hang can be explained."))
    return found


def _silent(view: View, ranks: Set[int], why: str) -> Finding:
    hosts = some_of(sorted(_hosts(view, ranks)), 8)
    fix = f"A node that has crashed, or has lost the network or the folder, looks so. {_LATE}"
    message = f"{hosts} went silent, with {name_ranks(ranks)}\n{why}"
    return Finding("node-silent", "warning", message, fix, _places(view, ranks))


def _hosts(view: View, ranks: Iterable[int]) -> set[str]:
    return {view.states[rank].host for rank in ranks}


def _places(view: View, ranks: Iterable[int]) -> tuple[Location, ...]:
    def place(rank: int) -> Location:
        if rank in view.finished:
            return Location(rank, activity="finished")
        lines = view.locate(rank, view.case.last_site(rank)[:1])
        if not lines:
            return Location(rank, activity="no call yet")
        return replace(lines[0], activity=view.case.activity(rank) or "last seen at")

    return tuple(map(place, sorted(ranks)))
