"""`distlab job`, `distlab slurm` and `distlab local`."""

import json
import os
import shlex
import signal
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from distlab.findings import BadInput

job = typer.Typer(
    help="One job file, for this machine, Slurm and Kubernetes.", no_args_is_help=True
)
slurm = typer.Typer(
    help="A real two-node Slurm to practise on, without root.", no_args_is_help=True
)

File = Annotated[str, typer.Argument(metavar="FILE")]
SiteName = Annotated[
    str | None, typer.Option(metavar="NAME", help="A site profile: its name, or its file.")
]


@job.command()
def render(
    file: File,
    to: Annotated[str, typer.Option(metavar="TARGET", help="slurm, kubernetes or pytorchjob.")],
    site: SiteName = None,
    step: Annotated[str, typer.Option(help="stage, train, infer or export.")] = "train",
    image: Annotated[str | None, typer.Option(help="In place of the job's image.")] = None,
) -> None:
    """Print the job as an sbatch script or a manifest."""
    from distlab.jobs import loading, rendering

    found = loading.load_job(file)
    found = found.model_copy(update={"image": image}) if image else found
    profile = loading.load_site(site or found.site, file)
    try:
        sys.stdout.buffer.write(rendering.render(found, profile, to, step).encode())
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from None


@job.command()
def rehearse(
    file: File,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Run in this folder, and not in a copy of it.")
    ] = False,
) -> None:
    """Run a job file, or a manifest's commands, on this machine with real torchrun."""
    from distlab.jobs import loading, pods, rehearsal

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if any(pods.dig(it.value, "apiVersion") for it in loading.read(file)):
        ok = rehearsal.rehearse_manifest(loading.read(file, typed=True), file, typer.echo)
    else:
        ok = rehearsal.rehearse_job(loading.load_job(file), typer.echo, in_place)
    print("The rehearsal passed." if ok else "The rehearsal failed.")
    raise typer.Exit(0 if ok else 1)


@job.command()
def lint(
    file: File,
    site: SiteName = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Check anybody's sbatch script or manifest. - is standard input."""
    from distlab.jobs.lint import lint

    findings = lint(file, site)
    if as_json:
        print(json.dumps({"ok": not findings, "findings": list(map(asdict, findings))}, indent=1))
    else:
        print("\n\n".join(map(str, findings)) or f"{file}: no findings")
    raise typer.Exit(1 if findings else 0)


@job.command()
def schema(
    site: Annotated[bool, typer.Option("--site", help="Of a site profile.")] = False,
) -> None:
    """Print the JSON Schema of a job file."""
    from distlab.jobs import spec

    print(json.dumps((spec.Site if site else spec.Job).model_json_schema(), indent=1))


def local(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND [ARGS]...")],
) -> None:
    """Run a command, such as torchrun or horovodrun, so that no other machine can connect to it."""
    from distlab.jobs import loopback

    environment = {**os.environ, **loopback.variables(os.environ)}
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would too
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise BadInput(f"{command[0]} can't be run: {error.strerror}.") from None


@slurm.command()
def up() -> None:
    """Start the practice cluster. Started from a notebook or JupyterLab, it ends with that."""
    from distlab.jobs import practice

    state = "is up" if practice.up() else "was up already"
    print(f"The practice cluster {state}, with the nodes n1 and n2.")
    print('To point a shell at it: eval "$(distlab slurm env)"')


@slurm.command()
def env() -> None:
    """Print shell lines that point Slurm's commands at the practice cluster, and at no other."""
    from distlab.jobs import practice

    # Even if it is down: a shell that ignores our exit code must not reach the site's cluster.
    for name, value in practice.changes(os.environ).items():
        print(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
    if not practice.is_up():
        raise BadInput("The practice cluster is not running. Start it with `distlab slurm up`.")


@slurm.command()
def down() -> None:
    """End the practice cluster and its jobs."""
    from distlab.jobs import practice

    print(f"The practice cluster {'is down' if practice.down() else 'was not running'}.")
