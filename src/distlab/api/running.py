"""`distlab run`: a torchrun script under our launcher, with its signals and its report."""

import sys
from dataclasses import asdict
from pathlib import Path

from distlab.api import reports
from distlab.api.signals import Relay
from distlab.findings import BadInput, Finding, RunFailed
from distlab.ranks import launcher
from distlab.ranks.supervisor import ENDING_SIGNALS


def run_script(
    script: launcher.Script, options: launcher.Options, report: Path | None, verbose: bool
) -> int:
    """Gives the exit code: 1 for an error, or 128 plus the signal that ended the run."""
    if not script.as_module:
        _require_source(Path(script.target))
    if report:
        values = (word.rpartition("=")[2] for word in script.arguments)
        reports.check(report, "--report", [script.target, *script.arguments, *values])
    relay = Relay(Path(script.target).stem, int(options.ranks))
    outcome, details = "failed", ""
    try:
        findings = launcher.run_script(script, options, relay)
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
        reports.write(report, {"ok": ok, "findings": list(map(asdict, findings))})
    if outcome == "interrupted":
        return 128 + next(it for it in relay.received if it in ENDING_SIGNALS)
    return 0 if ok else 1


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
