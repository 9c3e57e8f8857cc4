"""`distlab explain`: the findings of a job that runs, or ran, under `distlab.watch`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from distlab.cli import json_output, scripts


def explain(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The job's --journal folder.")],
    report: scripts.Report = None,
    verbose: scripts.Verbose = False,
) -> None:
    """Say why a job of several nodes hangs or has failed, from its journals."""
    from distlab.journals import explanation

    if report:
        json_output.check(report, "--report", [])
    found = explanation.explain(folder)
    mark = "✓" if found.finished and not found.findings else "i"
    print(f"{mark} {found.attempt}", *found.ranks, sep="\n  ", file=sys.stderr)
    scripts.say_findings(found.findings, found.tracebacks, verbose)
    more: dict[str, object] = {"finished": found.finished}
    if found.coverage:
        scripts.say_summary(*found.coverage.summary(found.findings))
        more["audit"] = asdict(found.coverage)
    scripts.conclude(found.findings, report, more, [])
