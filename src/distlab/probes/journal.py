"""A rank's journal: records appended to a file in memory, which the caller reads as it likes.

Writing never blocks, wakes nobody, and is done before a call starts, so it survives an abort.
"""

import gc
import os
import pickle
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from distlab.diagnosis.evidence import is_user_code
from distlab.diagnosis.records import Issued, Record, Site

LENGTH = struct.Struct("I")
_TIME = struct.Struct(">d")  # as pickle writes a float
_DEPTH = 3
_descriptor: int | None = None
#: When this rank last issued a call.
last_call = 0.0
#: Whether it has called `join`, so that advice to do so would not help.
has_joined = False


def begin(descriptor: int) -> None:
    global _descriptor, last_call
    _descriptor, last_call = descriptor, time.monotonic()
    os.set_inheritable(descriptor, False)


def is_open() -> bool:
    return _descriptor is not None


def write(record: Record) -> None:
    global last_call
    if isinstance(record, Issued):
        last_call = record.time
    if _descriptor is not None:
        with suppress(OSError):
            os.write(_descriptor, _packed(record))


def repeater(record: Issued) -> Callable[[], None]:
    """Return a function that writes this record with a new time, and pickles nothing."""
    before, _, after = _packed(record).partition(_TIME.pack(record.time))

    def write_again() -> None:
        global last_call
        last_call = time.monotonic()
        try:
            if _descriptor is not None:
                os.write(_descriptor, before + _TIME.pack(last_call) + after)
        except OSError:
            pass

    return write_again


def _packed(record: Record) -> bytes:
    data = pickle.dumps(record, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


def site_of(frame: FrameType | None) -> Site:
    lines: list[tuple[str, int]] = []
    while frame:
        if is_user_code(file := frame.f_code.co_filename):
            lines.append((file, frame.f_lineno))
            if len(lines) == _DEPTH:
                break
        frame = frame.f_back
    return tuple(lines)


def here() -> Site:
    """Return the user's current lines. On a GPU, backward's thread has none: the main one has."""
    if site := site_of(sys._getframe(1)):
        return site
    with all_frames() as frames:
        return site_of(frames.get(threading.main_thread().ident or 0))


@contextmanager
def all_frames() -> Iterator[dict[int, FrameType]]:
    """Yield every thread's innermost frame. Walk them only inside this block.

    In Python 3.11, making a frame object can start a collection, which can let the frame's own
    thread run on and free it. The result is a crash.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield sys._current_frames()
    finally:
        if collecting:
            gc.enable()


def _close_in_child() -> None:
    # A DataLoader's worker is no rank.
    global _descriptor
    _descriptor = None


os.register_at_fork(after_in_child=_close_in_child)
