"""In a rank: have the caller show or ask something, in its place among the printed lines."""

import sys
import threading
from contextlib import suppress

from distlab.ranks import wire

_channel: wire.Channel
_turn = threading.Lock()


def begin(channel: wire.Channel) -> None:
    global _channel
    _channel = channel


def exchange(message: wire.Shown | wire.Question) -> str | None:
    """Wait until the caller has dealt with the message. Return the user's line, if there is one."""
    flush()
    with _turn, suppress(EOFError, ConnectionError):
        _channel.send(message)
        return _channel.receive()
    return None


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
