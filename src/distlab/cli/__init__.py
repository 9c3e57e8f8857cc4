"""The `distlab` command. Each subcommand imports what it needs, so that `--help` stays quick."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from distlab.cli import clusters, teaching, training
from distlab.cli.training import Json
from distlab.findings import BadInput
from distlab.storage import shorten_tmpdir

app = typer.Typer(
    help="A hands-on course in distributed deep learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
data = typer.Typer(help="The course's data sets.", no_args_is_help=True)
app.add_typer(data, name="data")
install = typer.Typer(help="Parts that must be built on this machine.", no_args_is_help=True)
app.add_typer(install, name="install")
trace = typer.Typer(help="Traces from PyTorch's profiler.", no_args_is_help=True)
app.add_typer(trace, name="trace")
app.add_typer(clusters.job, name="job")
app.add_typer(clusters.slurm, name="slurm")
app.add_typer(teaching.classroom, name="class")
for command in (training.train, training.evaluate, training.suite):
    app.command()(command)
data.command()(training.fetch)
app.command(context_settings={"allow_interspersed_args": False})(clusters.local)

Workspace = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Your folder. Default: ~/distlab-workspace.")
]


@app.callback()
def _before_any_command(context: typer.Context) -> None:
    if context.invoked_subcommand in ("train", "suite", "job", "local"):  # they may start torchrun
        shorten_tmpdir()


@app.command()
def serve(
    workspace: Workspace = None,
    ip: Annotated[
        str | None,
        typer.Option(help="Address to listen on. Default: loopback, or all in our Docker image."),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="JupyterLab's port. Default: 8888, or the next free one."
        ),
    ] = None,
    viewer_port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="The viewer's port. Default: 8000, or the next free one."
        ),
    ] = None,
    no_solutions: Annotated[
        bool, typer.Option("--no-solutions", help="Keep the solutions out of the folder.")
    ] = False,
    gpus: Annotated[
        str | None, typer.Option(metavar="LIST", help="Use only these GPUs: 0,1 or 4-7 or none.")
    ] = None,
    cpus: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Use only N cores: those that other labs use least."),
    ] = None,
    finish_setup: Annotated[
        bool,
        typer.Option("--finish-setup", help="Build Horovod and fetch the data in the background."),
    ] = False,
) -> None:
    """Start JupyterLab and the viewer, behind one token (JUPYTER_TOKEN, else a random one)."""
    if sys.platform != "linux":
        raise BadInput("The lab needs Linux. Use the Docker image, or WSL2 on Windows.")
    from distlab.server.serve import serve

    raise typer.Exit(
        serve(workspace, ip, port, viewer_port, not no_solutions, gpus, cpus, finish_setup)
    )


@app.command()
def restore(
    lab: Annotated[str, typer.Argument(help="Its number, such as 03. Start_Here is 0.")],
    workspace: Workspace = None,
) -> None:
    """Put one blank lab back, and keep a copy of your version beside it."""
    from distlab.course import folder, labs, saving
    from distlab.server.workspace import in_use

    where, name = workspace.expanduser() if workspace else in_use(), labs.find(lab).path
    if not (saved := saving.save_open_documents(where / name)):
        saving.require_saved_answers(where, only=name)
    kept = folder.restore(where, name)
    print(
        f"{name} is blank. "
        + (f"Yours is now {kept.relative_to(where)}." if kept else "It had no changes.")
    )
    if saved:
        print("If it is open, choose File > Reload Notebook from Disk.")
    else:
        print("If an editor has it open with unsaved changes, use Save As there, with a new name.")
    print("Your progress stays as it was.")


@app.command(context_settings={"allow_interspersed_args": False})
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
    from distlab.api.running import run_script
    from distlab.ranks.launcher import Options, Script

    options = Options(ranks, timeout=timeout, audit=audit)
    raise typer.Exit(run_script(Script(script, arguments or [], module), options, report, verbose))


@app.command()
def doctor(as_json: Json = False) -> None:
    """Say what this machine can run, and how to fix what it can't."""
    from distlab.display.health import show_report
    from distlab.health import advice, facts
    from distlab.server import workspace

    report = advice.advise(facts.gather(workspace.default()))
    if as_json:
        print(json.dumps(report.as_json(), indent=1))
    else:
        show_report(report)
    raise typer.Exit(0 if report.ok else 1)


@app.command()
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
    from distlab.display.wiring import as_text

    machine = topology.this_machine() if source is None else topology.from_file(source)
    print(json.dumps(machine.as_json(), indent=1) if as_json else as_text(machine))


@trace.command()
def summary(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Files or folders, plain or gzipped.")
    ],
    as_json: Json = False,
) -> None:
    """Say where each rank's time went, and what to try."""
    from dataclasses import asdict

    from distlab.display.profiles import as_text
    from distlab.profiling import summarize

    found = summarize(*paths)
    print(json.dumps(asdict(found), indent=1) if as_json else as_text(found))
    if found.problems:
        raise BadInput("\ndistlab: ".join(found.problems))


@install.command()
def horovod() -> None:
    """Build Horovod for the installed torch. The wheel is cached."""
    from distlab import horovod_build, horovod_install

    try:
        horovod_install.install(typer.echo)
    except (horovod_build.BuildError, OSError) as error:
        print(f"distlab: {error}\nEvery lab but 04 works without Horovod.", file=sys.stderr)
        raise typer.Exit(1) from None


def main() -> None:
    try:
        app(prog_name="distlab")
    except BadInput as error:
        print(f"distlab: {error}", file=sys.stderr)
        sys.exit(2)
