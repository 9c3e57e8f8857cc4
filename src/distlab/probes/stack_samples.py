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

import torch.distributed as dist

from distlab.core import private
from distlab.diagnosis.evidence import is_user_code
from distlab.diagnosis.records import StackSample, Waits
from distlab.probes import calls_torch, emulator, gpu_waits, intercept, journal
from distlab.probes.patching import around

PERIOD_SECONDS = 0.4
QUIET_SECONDS = 3.0
# Where compiled code may wait for a collective with no frame of its own. It may also compute.
_MAY_WAIT = (
    "torch/autograd/graph.py",
    "torch/nn/parallel/distributed.py",
    "torch/distributed/utils.py",
    *private.OPERATOR_FILES,
)
_C10D = "torch/distributed/distributed_c10d.py"
#: Cleared between a kept rank's calls, when nobody reads its journal.
wanted = threading.Event()
wanted.set()


def _wait(original: Any, *args: Any, **kwargs: Any) -> Any:
    if not (args[1:] or kwargs or calls_torch.open_messages or calls_torch.gpu_handles):
        return original(*args)
    calls_torch.unwaited.pop(id(args[0]), None)
    calls_torch.open_messages.discard(id(args[0]))
    if any(args[1:]) or kwargs.get("timeout"):
        return _wait_with_limit(original, *args, **kwargs)
    calls = calls_torch.gpu_handles.pop(id(args[0]), None)
    with gpu_waits.marked_wait(calls) if calls else nullcontext():
        return original(*args, **kwargs)


def _wait_with_limit(original: Any, *args: Any, **kwargs: Any) -> Any:
    # Such a wait ends by itself, and the program may be counting on that.
    return original(*args, **kwargs)


def install() -> None:
    """Give `work.wait()` a frame, by which we know it."""
    around(dist.Work, "wait")(_wait)
    around(*private.future_wait.place)(_wait)


def start() -> None:
    # Not through `threading`, so that the user's program never meets this thread.
    _thread.start_new_thread(_watch, (threading.main_thread(),))


def _watch(main: threading.Thread) -> None:
    clock = time.pthread_getcpuclockid(main.ident or 0)
    used, since, whole = -1, 0.0, 0.0
    still = _Standstill()
    while journal.is_open():
        wanted.wait()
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
                journal.write(
                    StackSample(now, (), "", 0.0, helpers=True)
                )  # at work: no need to look
                continue
            with journal.all_frames() as frames:
                innermost = frames[main.ident or 0]
                sample = _take_sample(frames, main, now, now - since, computing)
                if still.seconds:
                    sample = still.refine(sample, innermost)
                del innermost
                frames.clear()  # or they would keep the variables of finished calls alive
            if sample.waits in ("stream", "device"):
                sample = still.with_stream(sample)
            journal.write(sample)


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

    def refine(self, sample: StackSample, frame: FrameType) -> StackSample:
        waits: Waits = gpu_waits.waits_for(frame) or _inside_call(frame) or sample.waits
        if not waits and time.process_time() - self._used > 0.2 * self.seconds:
            waits = "maybe"  # any operator waits, once CUDA's queue is full
        return sample._replace(waits=waits, asleep=self.seconds)

    def with_stream(self, sample: StackSample) -> StackSample:
        if (stopped := gpu_waits.stopped_at()) != self._stopped:
            self._stopped, self._stopped_since = stopped, sample.time
        asleep = min(sample.asleep, sample.time - self._stopped_since)
        return sample._replace(asleep=asleep, stopped=stopped)


def _inside_call(frame: FrameType | None) -> Waits:
    """Return "setup" inside a call, where NCCL makes its communicators and connections."""
    while frame and not is_user_code(frame.f_code.co_filename):
        if frame.f_code.co_filename == intercept.__file__:
            return "setup"
        frame = frame.f_back
    return ""


def _take_sample(
    frames: dict[int, FrameType], main: threading.Thread, now: float, asleep: float, computing: bool
) -> StackSample:
    frame = frames.pop(main.ident or 0)
    del frames[threading.get_ident()]
    helpers = any(map(_may_communicate, frames.values())) or any(
        isinstance(thread, threading.Timer) for thread in threading.enumerate()
    )
    waits = "" if emulator.delaying else _waits_for(frame, computing)
    return StackSample(now, journal.site_of(frame), waits, asleep, helpers)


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
    while caller and not is_user_code(caller.f_code.co_filename):
        if caller.f_code.co_filename.endswith(_C10D):
            return "last"
        caller = caller.f_back
    return "some"


def _may_communicate(frame: FrameType | None) -> bool:
    while frame:
        if is_user_code(file := frame.f_code.co_filename) or "torch/distributed/" in file:
            return True
        frame = frame.f_back
    return False
