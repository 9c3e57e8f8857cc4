"""`distlab doctor`."""

import json

import typer

from distlab.cli.options import Json


def doctor(as_json: Json = False) -> None:
    """Say what this machine can run, and how to fix what it can't."""
    from distlab.course.doctor import examine
    from distlab.notebook.doctor import show_report
    from distlab.server import workspace

    report = examine(workspace.default())
    if as_json:
        print(json.dumps(report.as_json(), indent=1))
    else:
        show_report(report)
    raise typer.Exit(0 if report.ok else 1)
