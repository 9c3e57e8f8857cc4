"""Run a script in this process, as one rank of anybody's job, with a keeper beside it."""

import fcntl
import os
import signal
import socket
import sys
import traceback
import types
from contextlib import suppress
from typing import Any, NoReturn

from distlab.diagnosis.records import Ended
from distlab.journals import keeper
from distlab.probes import journal
from distlab.probes.patching import around

#: The longest that a rank's end waits for its journal. A scheduler may end the keeper with it.
END_SECONDS = 3.0


def run(settings: keeper.Settings, target: str, arguments: list[str], as_module: bool) -> None:
    records, pid = os.memfd_create("journal"), os.getpid()
    fcntl.fcntl(records, fcntl.F_SETFL, os.O_APPEND)  # several threads may write
    line = _start_keeper(settings, records)  # before torch is imported, so that it stays small

    from distlab.probes import attach, failures
    from distlab.ranks import scripts

    def say_end(error: BaseException | None) -> None:
        if os.getpid() == pid:  # not a child that the script has forked
            journal.write(Ended(None if error is None else failures.describe(error)))
            with suppress(OSError):
                line.settimeout(END_SECONDS)
                line.send(b".", socket.MSG_NOSIGNAL)
                line.recv(1)

    @around(os, "_exit")
    def leave(original: Any, code: int) -> Any:
        if not code:
            say_end(None)
        return original(code)

    journal.begin(records) if os.environ.get("DISTLAB_NO_DIAGNOSIS") else attach.start(records)
    end_audit = None
    if settings.audit:
        from distlab.probes.audit import hooks

        end_audit = hooks.start()
    _ours, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    del sys.path[: not sys.flags.safe_path]  # where `python -m` put the working directory
    try:
        try:
            scripts.run(target, arguments, as_module)
        finally:
            if end_audit:
                end_audit()
    except BaseException as error:
        say_end(error)
        raise
    say_end(None)


def _start_keeper(settings: keeper.Settings, records: int) -> socket.socket:
    """Start it as a grandchild, so that a script which waits for its children never meets it."""
    (ours, theirs), pid = socket.socketpair(), os.getpid()
    if not (child := os.fork()):
        ours.close()
        signal.pthread_sigmask(signal.SIG_BLOCK, keeper.SIGNALS)
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        _keep(settings, pid, records, theirs)
    with suppress(ChildProcessError):
        os.waitpid(child, 0)
    theirs.close()
    os.register_at_fork(after_in_child=ours.close)
    return ours


def _keep(settings: keeper.Settings, pid: int, records: int, line: socket.socket) -> NoReturn:
    try:
        if not os.fork():
            keeper.Keeper(settings, pid, records).run(line)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)
