"""From files to a summary of the run that they record."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from distlab.core.findings import BadInput, Finding
from distlab.profiling import advice, breakdown, chrome, files
from distlab.profiling.breakdown import RankSummary


@dataclass(frozen=True)
class Summary:
    """A run's breakdown and advice. `problems` has a line for each file that could not be read.
    Horovod's `timelines` can be looked at, but hold nothing to break down."""

    ranks: list[RankSummary] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    timelines: list[str] = field(default_factory=list)

    @property
    def kernels_missing(self) -> bool:
        """Whether a GPU's trace has no kernels, so that its times are those of launching them."""
        return any(rank.kernels_missing for rank in self.ranks)

    @property
    def step_us(self) -> float:
        """The mean step, over all ranks."""
        return fmean(rank.step_us for rank in self.ranks)


def summarize(*paths: str | os.PathLike[str]) -> Summary:
    """Break down the traces in these files and folders, plain or gzipped, and give advice.

    Raises a ValueError, which names the files, if none of them is a trace.
    """
    named: dict[Path, str] = {}
    problems = []
    for path in map(Path, paths):
        found = files.find(path) if os.path.isdir(path) else [path]  # noqa: PTH112 (never raises)
        if not found:
            problems.append(f"{files.shown_name(path)}: it has no trace (.json or .json.gz) in it.")
        for file in found:
            named.setdefault(Path(os.path.realpath(file)), files.shown_name(file))
    summary = summarize_named({name: path for path, name in named.items()})
    summary.problems.extend(problems)
    if not summary.ranks:
        timelines = [str(chrome.HorovodTimeline(name)) for name in summary.timelines]
        raise BadInput("\n".join(summary.problems + timelines) or "Name a trace, or a folder.")
    return summary


def summarize_named(paths: Mapping[str, Path]) -> Summary:
    """Summarize the files one at a time. One that can't be read does not stop the others."""
    summary = Summary()
    for name, path in paths.items():
        try:
            summary.ranks.append(breakdown.break_down(chrome.read(path, name), name))
        except chrome.HorovodTimeline:
            summary.timelines.append(name)
        except files.Unreadable as error:
            summary.problems.append(str(error))
        except MemoryError:
            summary.problems.append(f"{name}: there is not enough memory to read it.")
    summary.ranks.sort(key=lambda rank: rank.rank)
    for run in _runs(summary.ranks):
        for finding in advice.advise(run):
            source = "" if len(run) == len(summary.ranks) else f"\nFrom {_files(run)}."
            summary.findings.append(replace(finding, message=finding.message + source))
    return summary


def _runs(ranks: list[RankSummary]) -> list[list[RankSummary]]:
    """Group the traces that can be of one run and the same steps."""
    if (
        len({rank.rank for rank in ranks}) == len(ranks)
        and len({rank.world_size for rank in ranks}) == 1
    ):
        return [ranks]
    alike = defaultdict(list)
    for rank in ranks:
        alike[Path(rank.file).parent, rank.world_size, rank.steps[0].step].append(rank)
    return [
        run
        for group in alike.values()
        for run in (
            [group]
            if len({rank.rank for rank in group}) == len(group)
            else [[rank] for rank in group]
        )
    ]


def _files(run: list[RankSummary]) -> str:
    return run[0].file + (f" and {len(run) - 1} more" if len(run) > 1 else "")
