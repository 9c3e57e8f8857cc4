"""One run at a time for each checkpoint target, on any file system or bucket.

Locks don't work in buckets, nor across the nodes of some clusters. So a run keeps a small file in
the target, and rewrites it every few seconds. A newcomer is refused if that file's owner is alive,
and takes over if it is not.
"""

import json
import os
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from distlab.core.findings import BadInput
from distlab.training.store import Store

PREFIX = ".in-use-"
BEAT_SECONDS = 5.0
#: An owner that we can't see counts as gone once its file has not changed for this long.
PATIENCE_SECONDS = 30.0


class Claim:
    """This run's hold on a store. Making one raises BadInput if another run has it."""

    def __init__(self, store: Store) -> None:
        self._store, self._name = store, f"{PREFIX}{uuid.uuid4().hex}"
        self._owner = _this_process(store)
        self._released = threading.Event()
        self._write(holding=False)  # before looking, or two newcomers could miss each other
        try:
            for name in store.entries():
                if name.startswith(PREFIX) and name != self._name:
                    self._outlast(name)
            self._write(holding=True)
        except BaseException:
            with suppress(Exception):
                store.remove_file(self._name)
            raise
        self._heart = threading.Thread(target=self._beat, name="distlab claim", daemon=True)
        self._heart.start()

    def is_held(self) -> bool:
        """Return false after a release, or if another run took over while this one stood still."""
        return not self._released.is_set() and self._name in self._store.entries()

    def release(self) -> None:
        self._released.set()
        if os.getpid() == self._owner["pid"] and threading.current_thread() is not self._heart:
            self._heart.join(BEAT_SECONDS)

    def _write(self, holding: bool) -> None:
        content = self._owner | {"holding": holding, "beat": uuid.uuid4().hex}
        with self._store.write(self._name) as file:
            file.write(json.dumps(content).encode())

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            if _is_orphan(self._owner):
                break
            with suppress(Exception):  # storage often comes back
                if not self.is_held():
                    return
                self._write(holding=True)
        with suppress(Exception):
            self._store.remove_file(self._name)

    def _outlast(self, name: str) -> None:
        """Remove another run's file once that run is known to have ended."""
        deadline, beats, told = time.monotonic() + PATIENCE_SECONDS, set(), False
        while (other := self._read(name)) is not None:
            alive = _is_alive(other, self._owner)
            beats |= {other.get("beat")} - {None}
            if alive is None and (len(beats) > 1 or time.monotonic() > deadline):
                alive = len(beats) > 1
            if alive is False:
                return self._store.remove_file(name)
            # Of two that arrive together, the one whose name comes first goes on.
            if alive and (other.get("holding") or (other and name < self._name)):
                job = f" (Slurm job {other['job']})" if other.get("job") else ""
                raise BadInput(
                    f"{self._store.target} is in use by another run: process {other['pid']} on "
                    f"{other['host']}{job}. Give each run its own place for checkpoints, or "
                    "stop that one first."
                )
            if other.get("holding") and not told:
                told = True
                print(
                    f"Waiting up to {PATIENCE_SECONDS:.0f} s, to see whether the run on "
                    f"{other.get('host')} still uses {self._store.target}.",
                    flush=True,
                )
            time.sleep(BEAT_SECONDS / 5)
            self._write(holding=False)

    def _read(self, name: str) -> dict[str, Any] | None:
        """Return None if the file has gone, and nothing if it is just being written."""
        try:
            return dict(json.loads(self._store.read_whole(name)))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            return {}


def _this_process(store: Store) -> dict[str, Any]:
    # Process ids can be compared only within one boot and one container, and be seen by one user.
    machine = None
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        machine = f"{boot} {Path('/proc/self/ns/pid').readlink()} {os.getuid()}"
    return {
        "host": os.uname().nodename,
        "machine": machine,
        "pid": os.getpid(),
        "started": _started(os.getpid()),
        "launcher": os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None,
        "target": os.path.realpath(store.target) if store.local else store.target,
        "job": os.environ.get("SLURM_JOB_ID"),
        "restarts": int(os.environ.get("SLURM_RESTART_COUNT") or 0),
    }


def _started(pid: int) -> str | None:
    """Return when a live process began, in ticks since the boot, which no clock change moves."""
    with suppress(OSError, psutil.Error):
        if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    return None


def _is_alive(other: dict[str, Any], own: dict[str, Any]) -> bool | None:
    """Return None if only watching the other's file can tell."""
    if own["job"] and other.get("job") == own["job"] and other["restarts"] < own["restarts"]:
        return False  # this very job, before it was requeued
    if not own["machine"] or other.get("machine") != own["machine"]:
        return None
    if (
        other["pid"] == own["pid"]
        or _started(other["pid"]) != other["started"]
        or _is_orphan(other)
    ):
        return False
    return other["target"] == own["target"] or None  # or this may be a copy of its folder


def _is_orphan(owner: dict[str, Any]) -> bool:
    """Return whether a worker's torchrun was killed, which leaves the worker running."""
    return bool(owner["launcher"]) and _started(owner["launcher"]) is None
