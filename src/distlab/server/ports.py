"""Choose ports, and tell the user how to reach them."""

import errno
import getpass
import os
import socket
from collections.abc import Collection, Mapping
from contextlib import suppress

from distlab.core.findings import BadInput

TRIES = 200
WILDCARDS = ("0.0.0.0", "::", "")


def listen(
    ip: str, asked: int | None, default: int, flag: str, taken: Collection[int] = ()
) -> socket.socket:
    """Listen on the port asked for, or else on the first free one from `default` up."""
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    candidates = [port for port in range(default, default + TRIES) if port not in taken]
    for port in candidates if asked is None else [asked]:
        try:
            return socket.create_server((ip, port), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise BadInput(f"Can't listen on {ip} port {port}: {error.strerror}.") from None
    if asked is None:
        raise BadInput(
            f"Ports {default} to {candidates[-1]} are all in use. Choose one with {flag}."
        )
    raise BadInput(
        f"Port {asked} is in use. Choose another with {flag}, or leave the flag out to get a free "
        "one."
    )


def url_host(ip: str) -> str:
    if ip in WILDCARDS:
        return "127.0.0.1"
    return f"[{ip}]" if ":" in ip else ip


def tunnel_command(
    ip: str, ports: Collection[int], environment: Mapping[str, str], host: str
) -> str | None:
    """Return the ssh line that brings these ports to the user's own computer, if this is not it."""
    on_slurm = "SLURM_JOB_ID" in environment
    connection = environment.get("SSH_CONNECTION", "").split()
    if not on_slurm and len(connection) != 4:
        return None
    user = str(os.getuid())
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    login = environment.get("SLURM_SUBMIT_HOST", "LOGIN_NODE")
    target, destination = url_host(ip), f"{user}@{host}"
    if not on_slurm:
        destination = (
            f"{'' if connection[3] == '22' else f'-p {connection[3]} '}{user}@{connection[2]}"
        )
    elif ip in WILDCARDS:
        target, destination = host, f"{user}@{login}"
    elif login != host:
        # The lab listens on the node's loopback, so the tunnel must end on the node itself.
        destination = f"-J {user}@{login} {destination}"
    return f"ssh -N {' '.join(f'-L {port}:{target}:{port}' for port in ports)} {destination}"
