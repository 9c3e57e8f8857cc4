"""The practice cluster's supervisor. All of Slurm is below it, jobs too, and ends with it."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from distlab.core import processes


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def supervise(home: Path, owner: int, munged: str, slurmctld: str, slurmd: str) -> None:
    ending: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda caught, _: ending.append(caught))
    processes.adopt_orphans()  # each job step leaves its slurmd
    watched, daemons = psutil.Process(owner or os.getpid()), list[subprocess.Popen[bytes]]()

    def start(*command: str) -> None:
        tie = partial(processes.end_with_parent, os.getpid())
        daemons.append(subprocess.Popen(command, preexec_fn=tie))

    try:
        (socket := home / "munge.sock").unlink(missing_ok=True)
        files = (f"--{kind}-file={home}/run/munge.{kind}" for kind in ("key", "pid", "seed"))
        # Without --force it insists that every user can reach its socket. Here nobody else may.
        start(munged, "--foreground", "--force", f"--socket={socket}", *files)
        while not socket.exists() and daemons[0].poll() is None:
            time.sleep(0.02)
        start(slurmctld, "-D")
        for node in ("n1", "n2"):
            start(slurmd, "-D", "-N", node)
        ids = {daemon.pid for daemon in daemons}
        while not ending and _lives(watched) and ids.isdisjoint(processes.reap()):
            time.sleep(0.2)
    finally:
        processes.kill_descendants()
        shutil.rmtree(home / "run", ignore_errors=True)


if __name__ == "__main__":
    supervise(Path(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
