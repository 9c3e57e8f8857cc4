"""`distlab trace summary`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from distlab.cli.options import Json
from distlab.core.findings import BadInput


def summary(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Files or folders, plain or gzipped.")
    ],
    as_json: Json = False,
) -> None:
    """Say where each rank's time went, and what to try."""

    from distlab.profiling import summarize
    from distlab.profiling.wording import as_text

    found = summarize(*paths)
    print(json.dumps(asdict(found), indent=1) if as_json else as_text(found))
    if found.problems:
        raise BadInput("\ndistlab: ".join(found.problems))
