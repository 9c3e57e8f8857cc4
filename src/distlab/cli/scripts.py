"""What the commands that run a user's script share: their options, and how they say the outcome."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from distlab.cli import json_output
from distlab.core.findings import BadInput, Finding

Script = Annotated[str, typer.Argument(help="Any script that torchrun can run.")]
Arguments = Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...")]
Ranks = Annotated[
    int, typer.Option("-n", "--nproc-per-node", "--nproc_per_node", help="How many ranks.")
]
Report = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the findings as JSON.")]
Timeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Stop, and show where each rank is.")
]
Module = Annotated[bool, typer.Option("-m", "--module", help="As with python -m.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show full tracebacks.")]


def require_runnable(script: str, arguments: list[str], module: bool, report: Path | None) -> None:
    """Refuse, before any rank starts, a script that can't run or a report that can't be written."""
    try:
        if not module:
            compile(Path(script).read_bytes(), script, "exec", dont_inherit=True)
    except OSError as error:
        raise BadInput(f"{script} can't be read: {error.strerror}.") from None
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"{script} is not valid Python: {error}") from None
    if report:
        values = (word.rpartition("=")[2] for word in arguments)
        json_output.check(report, "--report", [script, *arguments, *values])


def say_findings(findings: list[Finding], details: str, verbose: bool) -> None:
    parts = [details.rstrip()] if details and verbose else []
    parts += map(str, findings)
    if details and not verbose:
        parts.append("--verbose shows every rank's full traceback.")
    if parts:
        print("", *parts, sep="\n\n", file=sys.stderr)


def say_summary(cleared: bool, headline: str, lines: list[str]) -> None:
    print(f"\n{'✓' if cleared else 'i'} {headline}", *lines, sep="\n  ", file=sys.stderr)


def conclude(
    findings: list[Finding], report: Path | None, more: dict[str, Any], signals: list[int]
) -> NoReturn:
    """Write the report, with `more` beside its findings, and exit."""
    ok = all(finding.severity != "error" for finding in findings)
    if report:
        json_output.write(report, {"ok": ok, "findings": list(map(asdict, findings)), **more})
    if signals and findings and findings[0].code == "interrupted":
        from distlab.ranks.supervisor import ENDING_SIGNALS

        raise typer.Exit(128 + next(number for number in signals if number in ENDING_SIGNALS))
    raise typer.Exit(0 if ok else 1)
