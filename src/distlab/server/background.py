"""Finish the set-up while the lab is already serving: build Horovod, and fetch the data."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from distlab.core import process_tree
from distlab.data import fashion, sources
from distlab.machine import horovod_build, host

_STOP_SECONDS = 2.0
# A tenth of a busy core. Any less, and a cell that waits for the data could wait for long.
_NICENESS = 10


def missing() -> list[list[str]]:
    """Return the distlab commands that would get what this machine lacks."""
    if os.environ.get("DISTLAB_OFFLINE") or host.in_our_image():
        return []
    data = [] if fashion.is_present() else ["fashion"]
    data += [name for name in sources.MAKERS if not sources.is_present(name)]
    commands = [["data", "fetch", name] for name in data]
    return [*commands, ["install", "horovod"]] if horovod_build.problem() else commands


def note(commands: list[list[str]]) -> list[str]:
    """Return what the learner should be told of them."""
    jobs = {"data": "fetching the data", "install": "building Horovod"}
    doing = " and ".join(dict.fromkeys(jobs[command[0]] for command in commands))
    return [f"In the background: {doing}. `distlab doctor` shows how far."] if commands else []


def start(commands: list[list[str]]) -> list[subprocess.Popen[bytes]]:
    """Start the commands. Each records its own progress, and ends with this process."""
    return [
        process_tree.start(
            [sys.executable, "-P", "-m", "distlab", *command],
            stdout=subprocess.DEVNULL,
            preexec_fn=_lower_priority,
        )
        for command in commands
    ]


def _lower_priority() -> None:
    niceness = os.nice(_NICENESS)
    with suppress(OSError):  # where Linux schedules by session, only this counts: see sched(7)
        Path("/proc/self/autogroup").write_text(str(niceness))


async def stop(running: list[subprocess.Popen[bytes]]) -> None:
    """Give them a moment to remove their files. The caller kills whatever is left."""
    for process in running:
        process.send_signal(signal.SIGINT)
    for _ in range(int(_STOP_SECONDS / 0.05)):
        if all(process.poll() is not None for process in running):
            return
        await asyncio.sleep(0.05)
