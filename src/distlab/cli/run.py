"""`distlab run`: a torchrun script under our launcher, with its signals and its report."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from distlab.cli import json_output
from distlab.core.findings import BadInput, Finding, RunFailed


def run(
    script: Annotated[str, typer.Argument(help="Any script that torchrun can run.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...")] = None,
    ranks: Annotated[
        int, typer.Option("-n", "--nproc-per-node", "--nproc_per_node", help="How many ranks.")
    ] = 2,
    audit: Annotated[bool, typer.Option("--audit", help="Also look for silent faults.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the findings as JSON.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop, and show where each rank is.")
    ] = None,
    module: Annotated[bool, typer.Option("-m", "--module", help="As with python -m.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show full tracebacks.")] = False,
    standalone: Annotated[bool, typer.Option("--standalone", hidden=True)] = True,
) -> None:
    """Run an unmodified torchrun script on this machine, with failures explained."""
    from distlab.cli.signals import SignalRelay
    from distlab.ranks import launcher
    from distlab.ranks.supervisor import ENDING_SIGNALS

    options, arguments = launcher.Options(ranks, timeout=timeout, audit=audit), arguments or []
    if not module:
        _require_source(Path(script))
    if report:
        values = (word.rpartition("=")[2] for word in arguments)
        json_output.check(report, "--report", [script, *arguments, *values])
    relay = SignalRelay(Path(script).stem, ranks)
    outcome, details = "failed", ""
    try:
        findings = launcher.run_script(launcher.Script(script, arguments, module), options, relay)
        outcome = "finished"
    except RunFailed as failure:
        findings, details = failure.findings, failure.details
        outcome = "interrupted" if findings[0].code == "interrupted" else outcome
    finally:
        relay.close(outcome)
    ok = all(finding.severity != "error" for finding in findings)
    _say(findings, details, verbose)
    if options.audit and not findings:
        print("✓ The audit found nothing", file=sys.stderr)
    if report:
        json_output.write(report, {"ok": ok, "findings": list(map(asdict, findings))})
    if outcome == "interrupted":
        raise typer.Exit(
            128 + next(number for number in relay.received if number in ENDING_SIGNALS)
        )
    raise typer.Exit(0 if ok else 1)


def _require_source(path: Path) -> None:
    try:
        compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    except OSError as error:
        raise BadInput(f"{path} can't be read: {error.strerror}.") from None
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"{path} is not valid Python: {error}") from None


def _say(findings: list[Finding], details: str, verbose: bool) -> None:
    parts = [details.rstrip()] if details and verbose else []
    parts += map(str, findings)
    if details and not verbose:
        parts.append("--verbose shows every rank's full traceback.")
    if parts:
        print("", *parts, sep="\n\n", file=sys.stderr)
