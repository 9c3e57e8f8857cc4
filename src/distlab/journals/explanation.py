"""What `distlab explain` says of a folder. It only reads."""

import re
from dataclasses import dataclass
from pathlib import Path

from distlab.core.findings import BadInput, Finding, name_ranks
from distlab.core.text import plural, some_of
from distlab.diagnosis.audit.coverage import Coverage
from distlab.journals import causes, folder, judge
from distlab.journals.view import View

_NOTHING = (
    "has no journal. Is it the folder that --journal named? torchrun starts no rank until all "
    "nodes have come, so if the job is running, look for a node that is missing from its log."
)


@dataclass(frozen=True)
class Explanation:
    """Of the latest attempt. It has `finished` if every rank has, and `ranks` says which have."""

    attempt: str
    ranks: list[str]
    finished: bool
    findings: list[Finding]
    tracebacks: str
    coverage: Coverage | None


def explain(journals: Path) -> Explanation:
    try:
        attempts = folder.attempts(journals) or [journals]  # it may be one attempt's own folder
        names = (
            re.fullmatch(r"rank-([0-9]+)\.jsonl", path.name) for path in attempts[-1].iterdir()
        )
        view = View(attempts[-1], sorted(int(name[1]) for name in names if name))
    except OSError as error:
        raise BadInput(f"{journals} can't be read: {error.strerror}.") from None
    if not view.states:
        raise BadInput(f"{attempts[-1]} {_NOTHING}")
    finished = len(view.finished) == view.size
    found = [] if finished else judge.verdict_in(attempts[-1])
    found = found or view.with_hosts(causes.of_attempt(view))
    coverage = None
    if audited := [rank for rank, state in view.states.items() if state.audit]:
        from distlab.journals import audit_file

        for rank in audited:
            for record in audit_file.read(folder.audit_of(attempts[-1], rank)):
                view.case.add(rank, record)
        found += view.with_hosts(view.case.audited())
        coverage = view.case.coverage() if finished else None
    errors = ((rank, state.error) for rank, state in view.states.items())
    hosts = some_of(list(dict.fromkeys(state.host for state in view.states.values())), 4)
    return Explanation(
        f"Attempt {len(attempts)}, of {plural(view.size, 'rank')} on {hosts}",
        _ranks_by_state(view),
        finished,
        [*found, *causes.unknown(view)],
        "\n".join(f"Rank {rank}\n{error['traceback']}" for rank, error in errors if error),
        coverage,
    )


def _ranks_by_state(view: View) -> list[str]:
    ranks: dict[str, list[int]] = {}
    for rank in range(view.size):
        if not (state := view.states.get(rank)):
            said = "unknown"
        elif rank in view.finished:
            said = "finished"
        elif state.told or state.ended:
            said = "told to end" if state.told else "failed"
        else:
            said = f"{'waiting' if state.waiting else 'running'}, when last heard from"
        ranks.setdefault(said, []).append(rank)
    return [f"{name_ranks(who)}: {said}" for said, who in ranks.items()]
