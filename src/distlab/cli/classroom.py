"""`distlab class report` and `slides`: the instructor's commands."""

import os
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from distlab.core.findings import BadInput
from distlab.core.storage import write_aside
from distlab.core.text import plural, printable

if TYPE_CHECKING:
    from distlab.course.learners import Learner


WATCH_SECONDS = 3.0


def report(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="DIR...",
            readable=False,
            help="Learners' folders, files that they handed in, or folders of those.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the two files go.")] = Path(),
    watch: Annotated[bool, typer.Option("--watch", help="Keep them fresh, until Ctrl-C.")] = False,
) -> None:
    """Write a class's progress as an HTML page and a CSV file."""
    from distlab.course import learners

    if missing := [str(path) for path in paths if not os.path.lexists(path)]:
        raise BadInput(f"There is no {', '.join(missing)}.")
    found = learners.gather(paths)
    if not any(found) and not watch:
        raise BadInput(
            f"{', '.join(map(str, paths))}: no learner's folder, progress file or zip file."
        )
    _publish(*found, out, watch)
    if not watch:
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Watching for changes. Ctrl-C stops.", flush=True)
    try:
        while True:
            time.sleep(WATCH_SECONDS)
            if (latest := learners.gather(paths)) != found:
                try:
                    _publish(*latest, out, watch)
                    found = latest
                except BadInput as error:  # a spreadsheet program may have the file open
                    print(f"distlab: {error}", file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        _publish(*learners.gather(paths), out, watch=False)


def _publish(found: list["Learner"], problems: dict[str, str], out: Path, watch: bool) -> None:
    from distlab.course import class_report

    page, sheet = out / "class-report.html", out / "class-report.csv"
    text = class_report.page(found, problems, WATCH_SECONDS if watch else None)
    _write(page, text.encode(errors="replace"))
    _write(sheet, class_report.spreadsheet(found))
    for source, why in problems.items():
        print(printable(f"Left out {source}: {why}"), file=sys.stderr)
    print(f"{plural(len(found), 'learner')}: {page} and {sheet}", flush=True)


def slides(
    labs: Annotated[
        list[str] | None, typer.Argument(metavar="[LAB]...", help="Such as 03. Default: all.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where they go.")] = Path("slides"),
) -> None:
    """Write each lab's slides as one HTML file that needs no network."""
    from distlab.course import folder, syllabus
    from distlab.course.slides import deck

    for lab in list(map(syllabus.find, labs)) if labs else syllabus.LABS:
        target = out / Path(lab.solution).with_suffix(".html").name
        _write(target, deck(folder.course_root() / lab.solution).encode())
        print(target)


def _write(path: Path, content: bytes) -> None:
    try:
        write_aside(path, content)
    except OSError as error:
        raise BadInput(
            f"Can't write {path}: {error.strerror}. Choose a folder with --out."
        ) from None
