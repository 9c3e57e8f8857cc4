"""`distlab topology`."""

import json
from typing import Annotated

import typer

from distlab.cli.options import Json


def topology(
    source: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="FILE", help="Saved `nvidia-smi topo -m` output; - is stdin."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Draw this machine's cores, NUMA nodes and GPU links."""
    from distlab import topology
    from distlab.topology.wording import as_text

    machine = topology.this_machine() if source is None else topology.from_file(source)
    print(json.dumps(machine.as_json(), indent=1) if as_json else as_text(machine))
