"""Show the doctor's report."""

from distlab.core.text import table
from distlab.health.advice import Report
from distlab.notebook.frontend import render, show
from distlab.notebook.notices import show_finding


def show_report(report: Report) -> None:
    show("\n".join(table(list(report.rows.items()))), render("facts.html", facts=report.rows))
    for finding in report.findings:
        show_finding(finding)
