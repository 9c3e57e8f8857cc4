"""Keep hold of the processes that we start, so that none outlives us. Linux only."""

import ctypes
import os
import signal
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)


def end_with_parent(parent: int, how: signal.Signals = signal.SIGKILL) -> None:
    """Have the kernel signal this process when `parent` ends, even by SIGKILL."""
    _libc.prctl(_PR_SET_PDEATHSIG, int(how), 0, 0, 0)
    if os.getppid() != parent:
        os.kill(os.getpid(), how)


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends, so that we can still find it."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap() -> dict[int, int]:
    """Return the exit code of each child that has ended, by process id. A signal is negative."""
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def kill_descendants() -> None:
    """Kill and reap everything below this process, which must have called `adopt_orphans`."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            children = psutil.Process().children()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            for child in children:
                os.waitpid(child.pid, 0)
