"""`distlab train`, `evaluate`, `suite` and `data fetch`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from distlab.findings import BadInput
from distlab.workloads.settings import NAMES, Settings

Json = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
Quick = Annotated[bool, typer.Option("--quick", help="A small run, of seconds.")]
Data = Annotated[
    str | None, typer.Option(metavar="PATH", help="Your own data, or stand-in: see docs/data.md.")
]
Checkpoint = Annotated[
    str | None, typer.Option(metavar="TARGET", help="A folder, s3://... or gs://...")
]
Device = Annotated[
    str | None,
    typer.Option(help="auto, cpu or cuda. Default: auto, or cuda in a job that asked for GPUs."),
]
ResultFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the result as JSON.")]


def train(
    workload: Annotated[str, typer.Argument(help=", ".join(NAMES))],
    ranks: Annotated[
        int | None, typer.Option(help="Default: one a GPU, or 2. A launcher decides by itself.")
    ] = None,
    engine: Annotated[str | None, typer.Option(help="torch (the default) or horovod.")] = None,
    device: Device = None,
    epochs: Annotated[int | None, typer.Option(help="Stop after this many in all.")] = None,
    max_steps: Annotated[int | None, typer.Option(help="Stop after this many in all.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Of all ranks together.")] = None,
    seed: int = 0,
    quick: Quick = False,
    size: Annotated[str, typer.Option(help="small, or for GPUs medium or large.")] = "small",
    data: Data = None,
    column: Annotated[str | None, typer.Option(help="forecast: the column of --data.")] = None,
    time_to_target: Annotated[
        bool, typer.Option("--time-to-target", help="Time how soon it beats its baseline.")
    ] = False,
    checkpoint: Checkpoint = None,
    checkpoint_every: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Default: 100.")
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Trace a few steps.")] = False,
    result: ResultFile = None,
) -> None:
    """Train a workload, on ranks of its own or as a worker under torchrun or horovodrun."""
    plan = epochs, max_steps, batch_size, seed, quick, checkpoint, checkpoint_every
    settings = Settings(workload, *plan, size, data, column, time_to_target)
    from distlab.api import training

    code = training.train(
        settings, ranks=ranks, engine=engine, device=device, profile=profile, report=result
    )
    raise typer.Exit(code)


def evaluate(
    what: Annotated[
        str | None,
        typer.Argument(metavar="[CHECKPOINT]", help="Or, with --checkpoint, the workload's name."),
    ] = None,
    checkpoint: Checkpoint = None,
    data: Data = None,
    device: Device = None,
    result: ResultFile = None,
    as_json: Json = False,
) -> None:
    """Score a checkpoint on held-out data, in one process."""
    target, workload = (what, None) if checkpoint is None else (checkpoint, what)
    if target is None:
        raise BadInput("Say which checkpoint: distlab evaluate FOLDER.")
    from distlab.api import training

    options = {"data": data, "device": device}
    raise typer.Exit(training.evaluate(target, workload, report=result, as_json=as_json, **options))


def suite(
    workloads: Annotated[
        list[str] | None, typer.Argument(help="Names, or job files. Default: all.")
    ] = None,
    quick: Quick = False,
    ranks: Annotated[str, typer.Option(metavar="LIST", help="Each is a run of its own.")] = "1,2",
    device: Annotated[
        str, typer.Option(help="cpu or cuda. auto takes GPUs if the largest run can have them.")
    ] = "auto",
    size: Annotated[str | None, typer.Option(help="In place of the job's own --size.")] = None,
    slurm: Annotated[
        str | None, typer.Option(metavar="SITE", help="Submit to Slurm, with this site profile.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the JSON, the plot and the logs.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run the workloads from their job files, and compare them."""
    from distlab.api.suite import run_suite

    report = run_suite(
        workloads or NAMES, ranks, quick=quick, device=device, size=size, slurm=slurm, out=out
    )
    print(json.dumps(report.as_json(), indent=1) if as_json else report)
    raise typer.Exit(0 if report.ok else 1)


def fetch(
    names: Annotated[list[str] | None, typer.Argument(help="Workloads. Default: all.")] = None,
    into: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Put a copy there, for DISTLAB_DATA.")
    ] = None,
) -> None:
    """Fill the data cache ahead of time."""
    from distlab.data import fashion, sources

    wanted = [
        {"fashion-mnist": "fashion", "segmentation": "fashion"}.get(it, it) for it in names or ()
    ]
    for name in set(wanted) - set(NAMES):
        raise BadInput(f"There is no data set called {name!r}. Choose from: {', '.join(NAMES)}.")
    failed = False
    for name in dict.fromkeys(wanted or ("fashion", *sources.MAKERS)):
        if name != "fashion" and name not in sources.MAKERS:
            why = "part of Python" if name == "gpt" else "generated"
            print(f"{name}: {why}, so there is nothing to fetch")
            continue
        try:
            fashion.provide(into) if name == "fashion" else sources.fetch(name, into)
            print(f"{name}: ready{f' in {into}' if into else ''}")
        except OSError as error:
            print(f"distlab: the data for {name} could not be fetched: {error}.", file=sys.stderr)
            failed = True
    raise typer.Exit(int(failed))
