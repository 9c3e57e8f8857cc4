"""A thread that says, twice a second, where this rank stands and whether it is asleep in a wait.

It uses no signals, which would interrupt a healthy rank's system calls. If some call holds the GIL,
it says nothing, and nothing is concluded.
"""

import _thread
import os
import threading
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from distlab.diagnosis.evidence import is_own
from distlab.diagnosis.records import Glimpse, Waits
from distlab.probes import calls_torch, gpu_waits, intercept, journal
from distlab.probes.patching import around

PERIOD_SECONDS = 0.4
QUIET_SECONDS = 3.0
# Where compiled code may wait for a collective with no frame of its own. It may also compute.
_MAY_WAIT = (
    "torch/autograd/graph.py",
    "torch/nn/parallel/distributed.py",
    "torch/distributed/utils.py",
    "torch/distributed/_functional_collectives.py",
    "torch/_ops.py",
)
_C10D = "torch/distributed/distributed_c10d.py"


def _wait(original: Any, *args: Any, **kwargs: Any) -> Any:
    calls_torch.unwaited.pop(id(args[0]), None)
    if any(args[1:]) or kwargs.get("timeout"):
        return _wait_with_limit(original, *args, **kwargs)
    calls = calls_torch.gpu_handles.pop(id(args[0]), None)
    with gpu_waits.marked_wait(calls) if calls else nullcontext():
        return original(*args, **kwargs)


def _wait_with_limit(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Such a wait ends by itself, and the program may be counting on that."""
    return original(*args, **kwargs)


def install() -> None:
    """Give `work.wait()` a frame, by which we know it."""
    around(dist.Work, "wait")(_wait)
    around(torch._C.Future, "wait")(_wait)


def start() -> None:
    # Not through `threading`, so that the user's program never meets this thread.
    _thread.start_new_thread(_watch, (threading.main_thread(),))


def _watch(main: threading.Thread) -> None:
    clock = time.pthread_getcpuclockid(main.ident or 0)
    used, since, whole = -1, 0.0, 0.0
    still = _Standstill()
    while journal.is_open():
        time.sleep(PERIOD_SECONDS)
        with suppress(OSError):
            now, before, used = time.monotonic(), used, time.clock_gettime_ns(clock)
            # A thread that waits for a core uses no time either, but is not asleep.
            state = Path(f"/proc/self/task/{os.getpid()}/stat").read_bytes().rpartition(b") ")[2]
            if used != before or not state.startswith(b"S"):
                since, whole = now, time.process_time()
            computing = time.process_time() - whole > 0.2 * (now - since)
            if calls_torch.uses_nccl:
                still.update(now)
            if since == now and not still.seconds and now - journal.last_call < QUIET_SECONDS:
                journal.write(Glimpse(now, (), "", 0.0, helpers=True))  # at work: no need to look
                continue
            with journal.all_frames() as frames:
                innermost = frames[main.ident or 0]
                glimpse = _glimpse(frames, main, now, now - since, computing)
                if still.seconds:
                    glimpse = still.refine(glimpse, innermost)
                del innermost
                frames.clear()  # or they would keep the variables of finished calls alive
            if glimpse.waits in ("stream", "device"):
                glimpse = still.with_stream(glimpse)
            journal.write(glimpse)


class _Standstill:
    """For how long the main thread has run no Python. Under NCCL, that takes the place of sleep."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._since = self._used = self._stopped_since = 0.0
        self._stopped: float | None = None

    def update(self, now: float) -> None:
        if gpu_waits.has_run_python():
            self._since, self._used = now, time.process_time()
        self.seconds = now - self._since

    def refine(self, glimpse: Glimpse, frame: FrameType) -> Glimpse:
        waits: Waits = gpu_waits.waits_for(frame) or _inside_call(frame) or glimpse.waits
        if not waits and time.process_time() - self._used > 0.2 * self.seconds:
            waits = "maybe"  # any operator waits, once CUDA's queue is full
        return glimpse._replace(waits=waits, asleep=self.seconds)

    def with_stream(self, glimpse: Glimpse) -> Glimpse:
        if (stopped := gpu_waits.stopped_at()) != self._stopped:
            self._stopped, self._stopped_since = stopped, glimpse.time
        asleep = min(glimpse.asleep, glimpse.time - self._stopped_since)
        return glimpse._replace(asleep=asleep, stopped=stopped)


def _inside_call(frame: FrameType | None) -> Waits:
    """NCCL makes its communicators and connections in the first calls that need them."""
    while frame and not is_own(frame.f_code.co_filename):
        if frame.f_code.co_filename == intercept.__file__:
            return "setup"
        frame = frame.f_back
    return ""


def _glimpse(
    frames: dict[int, FrameType], main: threading.Thread, now: float, asleep: float, computing: bool
) -> Glimpse:
    frame = frames.pop(main.ident or 0)
    del frames[threading.get_ident()]
    helpers = any(map(_may_communicate, frames.values())) or any(
        isinstance(it, threading.Timer) for it in threading.enumerate()
    )
    # The emulated link finishes an operation from a thread that sleeps, until the link is done.
    delayed = any(it.f_code.co_name == "_hold_back" for it in frames.values())
    waits = "" if delayed else _waits_for(frame, computing)
    return Glimpse(now, journal.site_of(frame), waits, asleep, helpers)


def _waits_for(frame: FrameType, computing: bool) -> Waits:
    file = frame.f_code.co_filename
    if not (
        frame.f_code in (_wait.__code__, calls_torch.end_batch.__code__)
        or file.endswith(_C10D)
        or (file.endswith(_MAY_WAIT) and not computing)
    ):
        return ""
    # The functions of torch.distributed wait only for the call that they have just made.
    caller: FrameType | None = frame
    while caller and not is_own(caller.f_code.co_filename):
        if caller.f_code.co_filename.endswith(_C10D):
            return "last"
        caller = caller.f_back
    return "some"


def _may_communicate(frame: FrameType | None) -> bool:
    while frame:
        if is_own(file := frame.f_code.co_filename) or "torch/distributed/" in file:
            return True
        frame = frame.f_back
    return False
