"""See whether this rank waits for its GPU, without wrapping `.item()` and its many relatives.

A thread that waits for CUDA spins, so it looks like one that computes. Three things tell them
apart: the thread runs no Python, its call is one that waits, and CUDA's events show how far the
stream has come. torch releases the GIL in these waits.
"""

import ctypes
import dis
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Literal

import torch

from distlab.core import private
from distlab.diagnosis.records import Waited
from distlab.probes import journal

# Calls that take no time on the CPU, or little, and that wait for the current stream.
_READS = frozenset({
    "item", "tolist", "cpu", "cuda", "to", "copy_", "tensor", "as_tensor", "float", "int", "bool",
    "nonzero", "equal", "allclose", *private.DDP_READS,
})  # fmt: skip
_TRUTH_TESTS = ("IF_TRUE", "IF_FALSE", "TO_BOOL", "UNARY_NOT")

_waits: deque[tuple[float, torch.cuda.Event, torch.cuda.Event]] = deque(maxlen=512)
_unseen: set[None] = set()
#: The rank's code has ended, and it is kept until the others' has. Its GPU may still have work.
finished = False


def has_run_python() -> bool:
    """Return whether the main thread has run any Python since this was last asked.

    Its line can't tell: a loop is found in the same call again and again. So we leave it a pending
    call, which the interpreter runs between two instructions, and which empties a set.
    """
    if _unseen:
        return False
    _unseen.add(None)
    if ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PySet_Clear, ctypes.py_object(_unseen)):
        _unseen.clear()  # the interpreter's queue is full
    return True


def waits_for(frame: FrameType) -> Literal["stream", "device", ""]:
    """Return what a thread waits for, given that it stands still in this innermost frame."""
    code, name = frame.f_code, _callee(frame)
    if finished or name in private.SYNCHRONIZE_CALLS or code.co_qualname == "destroy_process_group":
        return "device"
    if code.co_qualname == "Stream.synchronize":
        return "" if frame.f_locals["self"].stream_id else "stream"
    return "stream" if name in _READS or code.co_filename.endswith(private.PRINTING_FILE) else ""


def on_default_stream() -> bool:
    """Return whether a call made now holds up the work that a later `.item()` waits for."""
    return not torch.cuda.current_stream().stream_id


@contextmanager
def marked_wait(calls: tuple[float, ...]) -> Iterator[None]:
    """Record that the stream waits for these calls, and put an event on each side of the wait."""
    if not on_default_stream():  # nor is a CUDA graph ever captured on that one
        yield
        return
    before, after, now = torch.cuda.Event(), torch.cuda.Event(), time.monotonic()
    journal.write(Waited(now, calls))
    before.record()
    yield
    after.record()
    _waits.append((now, before, after))


def stopped_at() -> float | None:
    """Return the time of the wait that the stream has reached and not passed.

    Ask only while the main thread waits for the GPU. A query would spoil a graph's capture.
    """
    try:
        for moment, before, after in list(_waits):
            if not after.query():
                return moment if before.query() else None
    except RuntimeError:
        pass  # a CUDA error, which the rank's own next call will raise
    return None


def _callee(frame: FrameType) -> str:
    """Return the name that the frame is calling just now, as in `a.b().name(c)`."""
    *earlier, current = (
        instruction
        for instruction in dis.get_instructions(frame.f_code)
        if instruction.offset <= frame.f_lasti
    )
    if any(test in current.opname for test in _TRUTH_TESTS):
        return "bool"
    if "CALL" not in current.opname or not (call := current.positions):
        return ""
    # A call starts where its callee does, and its arguments start later.
    for instruction in reversed(earlier):
        span = instruction.positions
        starts_alike = span and (span.lineno, span.col_offset) == (call.lineno, call.col_offset)
        if starts_alike and span != call and instruction.opname != "PUSH_NULL":
            return str(instruction.argval)
    return ""
