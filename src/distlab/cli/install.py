"""`distlab install horovod`."""

import sys

import typer


def horovod() -> None:
    """Build Horovod for the installed torch. The wheel is cached."""
    from distlab.course.syllabus import name_labs_needing
    from distlab.machine import horovod_build, horovod_install

    try:
        horovod_install.install(typer.echo)
    except (horovod_build.BuildError, OSError) as error:
        print(
            f"distlab: {error}\nThis affects only {name_labs_needing('horovod')}.", file=sys.stderr
        )
        raise typer.Exit(1) from None
