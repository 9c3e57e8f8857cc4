"""torch.distributed: ranks meet at a fresh store on loopback, found as under torchrun."""

import ctypes
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.distributed as dist

from distlab.ranks.wire import Request

ADDRESS = "127.0.0.1"


@contextmanager
def without_dns() -> Iterator[None]:
    """Make this thread's DNS queries fail at once, before anything is sent.

    A store's client asks DNS for the name of ::ffff:127.0.0.1, only to put it in log messages. Each
    answer that is lost, or that a dead network never gives, stalls the launch for 5 s.
    """
    libc = ctypes.CDLL(None)
    initialise, get_state = getattr(libc, "__res_init"), getattr(libc, "__res_state")
    get_state.restype = ctypes.POINTER(ctypes.c_int)
    initialise()
    state = get_state()  # resolv.h: struct __res_state { int retrans; int retry; ...
    attempts, state[1] = state[1], 0
    try:
        yield
    finally:
        state[1] = attempts


@contextmanager
def silenced() -> Iterator[None]:
    """Discard what is written to standard error, by compiled code too."""
    saved = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextmanager
def quietly() -> Iterator[None]:
    """Go without DNS, and without the warning that a store's client then gives."""
    with silenced(), without_dns():
        yield


class Rendezvous:
    def __init__(self, request: Request) -> None:
        # Left to open its own socket, TCPStore listens on every interface.
        self._listener = socket.create_server((ADDRESS, 0), backlog=4096)
        self._port = self._listener.getsockname()[1]

    def enter_rank(self, rank: int) -> dict[str, str]:
        self._listener.close()
        return {
            "MASTER_ADDR": ADDRESS,
            "MASTER_PORT": str(self._port),
            "TORCHELASTIC_USE_AGENT_STORE": "True",  # or rank 0 would host a store of its own
        }

    def serve(self) -> None:
        with without_dns():
            self._store = dist.TCPStore(
                ADDRESS,
                self._port,
                is_master=True,
                wait_for_workers=False,
                master_listen_fd=self._listener.detach(),
            )


def join(backend: str, device: torch.device) -> None:
    with without_dns():
        dist.init_process_group(backend)
