"""Show the doctor's report."""

from distlab.display.notebook import render, show
from distlab.display.verdicts import notice
from distlab.health.advice import Report

_MARKS = {"error": ("✗", "failed"), "warning": ("!", "warning"), "info": ("i", "note")}


def show_report(report: Report) -> None:
    facts = report.facts
    cards = ", ".join(f"{card.name} ({card.total / 1e9:.0f} GB)" for card in facts.cards)
    fetching = facts.fetches["fashion"].progress if "fashion" in facts.fetches else ""
    rows = {
        "Software": f"Python {facts.python}, torch {facts.torch}",
        "Cores": str(facts.cores),
        "Free memory": f"{facts.memory / 1e9:.1f} GB",
        "GPUs": f"{facts.usable_gpus} usable: {cards}" if cards else "none",
        "Fashion-MNIST": "✓ ready" if facts.has_data else fetching or "not here",
    }
    for engine, trial in facts.engines.items():
        outcome = (facts.horovod_build.progress or "not installed") if trial.missing else "✗ failed"
        rows[f"Engine {engine}"] = (
            f"✓ two ranks all-reduced on the {trial.where}" if trial.where else outcome
        )
    show(
        "\n".join(f"{name:15} {value}" for name, value in rows.items()),
        render("facts.html", facts=rows),
    )
    for finding in report.findings:
        mark, status = _MARKS[finding.severity]
        headline, *rest = finding.message.splitlines()
        notice("\n  ".join([f"{mark} {headline} ({finding.code})", *rest, finding.fix]), status)
