"""`distlab local`."""

import os
import signal
from typing import Annotated

import typer

from distlab.core.findings import BadInput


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
