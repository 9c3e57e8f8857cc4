"""The leader of one launch: fork the ranks, host their rendezvous, and leave nothing behind."""

import os
import resource
import select
import shutil
import signal
import socket
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from distlab.core import processes
from distlab.core.storage import shorten_tmpdir
from distlab.ranks import engines, wire, worker

#: A scheduler signals every process of a job. The fork server and the leaders ignore these, and
#: leave their meaning to the caller and the ranks.
FOR_THE_RANKS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


@contextmanager
def exit_afterwards() -> Iterator[None]:
    """End a forked child after this block, so that it never returns into its parent's code."""
    try:
        yield
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def lead(connection: socket.socket, server: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Gloo opens a socket for each pair of ranks.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    shorten_tmpdir()
    channel = wire.Channel(connection)
    # Not a TemporaryDirectory, which a rank that runs its exit handlers would remove.
    scratch = tempfile.mkdtemp(prefix="distlab-")
    with suppress(EOFError, ConnectionError):
        try:
            request = channel.receive()
            rendezvous = engines.load(request.engine).Rendezvous(request)
            pids = _fork_ranks(connection, request, rendezvous, scratch)
            rendezvous.serve()  # starts threads, so it comes after the forks
            channel.send(wire.Started(tuple(pids), scratch))
            _report_exits(channel, pids, server)
        finally:
            processes.kill_descendants()
            shutil.rmtree(scratch, ignore_errors=True)
    # The caller waits for this, and the kernel would close it only after freeing our memory.
    connection.close()


def _fork_ranks(
    connection: socket.socket, request: wire.Request, rendezvous: engines.Rendezvous, scratch: str
) -> list[int]:
    (payload,) = wire.receive_descriptors(connection, 1)
    leader, pids = os.getpid(), []
    for rank in range(len(request.devices)):
        descriptors = wire.Descriptors(
            *wire.receive_descriptors(connection, len(wire.Descriptors._fields))
        )
        if (pid := os.fork()) == 0:
            with exit_afterwards():
                processes.end_with_parent(leader)
                for number in FOR_THE_RANKS:
                    signal.signal(number, signal.SIG_DFL)
                connection.close()
                environment = rendezvous.enter_rank(rank)
                worker.run(request, rank, environment, payload, descriptors, scratch)
        pids.append(pid)
        for descriptor in descriptors:
            os.close(descriptor)
    return pids


def _report_exits(channel: wire.Channel, pids: list[int], server: int) -> None:
    """Tell the caller of each rank that ends, until the caller or the fork server is gone."""
    wake, waker = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while os.getppid() == server:
        for pid, code in processes.reap().items():
            if pid in pids:
                channel.send(wire.Exited(pids.index(pid), code))
        ready, _, _ = select.select([channel.socket.fileno(), wake], [], [], 0.5)
        if channel.socket.fileno() in ready:
            return
        if ready:
            os.read(wake, 4096)
