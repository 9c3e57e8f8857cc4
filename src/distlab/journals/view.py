"""One attempt's journals, each as it was last seen, paired off as `distlab run` pairs off calls."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from distlab.core.findings import BadInput, Finding, Location
from distlab.diagnosis.case import Case
from distlab.diagnosis.ledger import Ledger
from distlab.diagnosis.records import Issued, Site
from distlab.journals import folder, stored
from distlab.journals.stored import Channel, Journal

#: How many calls that have their partners are compared, among all ranks; and the least for each.
COMPARED, LEAST_COMPARED = 2048, 2
_LARGEST = 8 << 20
_DAMAGED = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


def read(attempt: Path, rank: int) -> Journal | None:
    """Return a rank's journal, unless it is missing, empty or damaged."""
    try:
        with open(folder.journal_of(attempt, rank), "rb", buffering=0) as file:  # noqa: PTH123
            content = file.read()
        journal = Journal(content) if len(content) < _LARGEST else None
        return journal if journal and journal.state.rank == rank < journal.state.size else None
    except BadInput:
        raise
    except _DAMAGED:
        return None


class View:
    """No rank's time is compared with another's: each journal's last moment counts as now."""

    def __init__(self, attempt: Path, ranks: Iterable[int]) -> None:
        self.journals = {rank: journal for rank in ranks if (journal := read(attempt, rank))}
        self.size = max((journal.state.size for journal in self.journals.values()), default=0)
        self.case = Case(self.size, self.locate, lambda: stored.NOW, Ledger(one_clock=False))
        self._replay()
        self.states = {rank: journal.state for rank, journal in self.journals.items()}
        self.finished = {rank for rank, state in self.states.items() if state.exit_code == 0}
        self.waiting = {rank for rank in self.case.waiting() if rank not in self.finished}

    def locate(self, rank: int, site: Site) -> list[Location]:
        try:
            sources = self.journals[rank].sources if site else {}
        except _DAMAGED:
            sources = {}
        found = ((line[1], *sources.get(line, (line[0], ""))) for line in dict.fromkeys(site))
        return [Location(rank, file, line, text) for line, file, text in found]

    def with_hosts(self, findings: Iterable[Finding]) -> list[Finding]:
        hosts: Mapping[int | None, str] = {rank: each.host for rank, each in self.states.items()}
        return [
            replace(
                finding,
                locations=tuple(
                    Location(
                        at.rank, at.file, at.line, at.source, at.activity, hosts.get(at.rank, "")
                    )
                    for at in finding.locations
                ),
            )
            for finding in findings
        ]

    def stuck(self) -> list[Finding]:
        """Explain the ranks that would never go on, if no journal is stale. See `question`."""
        return self.case.stuck(self.finished, self.finished)

    def question(self) -> str:
        """Name the calls that the waiting and the ended ranks have made.

        A stale journal may show a rank in a wait that has since been answered. But if each is seen
        to wait on after it has read this name, it does so although all of those calls were made.
        """
        ranks = self.waiting | {rank for rank, state in self.states.items() if state.ended}
        calls = [(rank, sum(self.journals[rank].counts.values())) for rank in sorted(ranks)]
        return hashlib.sha256(ascii(calls).encode()).hexdigest()[:16]

    def _replay(self) -> None:
        counted = {rank: each for rank, each in self.journals.items() if not each.state.lost_count}
        met = _met_by_all(counted)
        # All ranks must begin a channel at the same call, so at the one that none has forgotten.
        entries, starts = {}, defaultdict[Channel, int](int)
        for rank, journal in counted.items():
            try:
                entries[rank], oldest = _latest(journal, met, COMPARED // self.size)
            except _DAMAGED:
                del self.journals[rank]
                continue
            for channel, number in oldest.items():
                starts[channel] = max(starts[channel], number)
        forgotten = [channel for channel, start in starts.items() if start > met[channel]]
        for rank, latest in entries.items():
            for record, channel, number in reversed(latest):
                if isinstance(record, Issued) and number < starts[channel]:
                    self.case.ledger.saw(rank, record)
                else:
                    self.case.add(rank, record)
            counts, sample = counted[rank].counts, counted[rank].sample
            # We can't say what a rank waits for, if one of its open calls is no longer known.
            if sample and any(counts.get(channel, 0) > met[channel] for channel in forgotten):
                sample = sample._replace(waits="")
            if sample:
                self.case.add(rank, sample)


def _met_by_all(journals: Mapping[int, Journal]) -> dict[Channel, int]:
    """Return how many calls of each channel have been made by all its ranks that have a journal."""
    counts: dict[Channel, list[int]] = defaultdict(list)
    for journal in journals.values():
        for channel, count in journal.counts.items():
            counts[channel].append(count)
    met = {}
    for channel, each in counts.items():
        members = journals.keys() & (channel[4:] or stored.group_of(*channel[:2]).ranks)
        met[channel] = min(each) if len(each) >= len(members) else 0
    return met


def _latest(
    journal: Journal, met: Mapping[Channel, int], wanted: int
) -> tuple[list[stored.Read], dict[Channel, int]]:
    """Return a rank's latest records and all its open calls, and each channel's oldest of them."""
    latest, oldest = [], dict(journal.counts)
    still_open = sum(count - met[channel] for channel, count in oldest.items())
    for entry in journal.entries():
        latest.append(entry)
        if channel := entry[1]:
            oldest[channel] = entry[2]
            still_open -= entry[2] >= met[channel]
            wanted -= 1
            if still_open <= 0 and wanted <= 0 and len(latest) >= LEAST_COMPARED:
                break
    return latest, oldest
