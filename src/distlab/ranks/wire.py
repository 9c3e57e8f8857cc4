"""The messages between the caller, the leader and the ranks, and how they cross a socket."""

import pickle
import socket
import struct
import threading
from dataclasses import dataclass
from typing import Any

from distlab.probes.link import Link
from distlab.ranks import engines

_LENGTH = struct.Struct("!Q")
#: Messages, standard input, output and error, the stack dump, the journal and the result.
DESCRIPTORS = 7


@dataclass(frozen=True)
class Request:
    """The caller's order to a leader. The payload's and each rank's descriptors follow."""

    engine: str | None
    backend: str
    devices: tuple[str, ...]
    threads: int
    environment: dict[str, str]
    directory: str
    path: list[str]
    argv: list[str]
    cpus: set[int]
    link: Link | None
    audit: bool = False

    @property
    def may_spawn(self) -> bool:
        """Whether this is a script on one rank, which may start ranks of its own."""
        return self.engine == engines.SCRIPT and len(self.devices) == 1


@dataclass(frozen=True)
class Started:
    """The leader tells the caller that the ranks have started."""

    pids: tuple[int, ...]
    #: The launch's temporary folder.
    scratch: str


@dataclass(frozen=True)
class Exited:
    """The leader tells the caller that a rank's process has ended."""

    rank: int
    code: int


@dataclass(frozen=True)
class Returned:
    """A rank tells the caller that its function has returned, and the result is in its file."""

    on_stand_in: bool
    #: It has queued work on a GPU, which may yet fail.
    used_gpu: bool = False


#: The caller's orders to a rank that has returned. It answers the first with a new report.
WAIT_FOR_GPU, LEAVE = "wait for the GPU", "leave"


class Channel:
    """Pickled messages on a private socket. A peer that dies mid-message never blocks a reader."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._buffer = bytearray()
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._sending:
            self.socket.sendall(_LENGTH.pack(len(data)) + data)

    def receive(self) -> Any:
        """Wait for one message, and read nothing past it: descriptors may follow."""
        (size,) = _LENGTH.unpack(self._exactly(_LENGTH.size))
        return pickle.loads(self._exactly(size))

    def _exactly(self, size: int) -> bytes:
        data = self.socket.recv(size, socket.MSG_WAITALL)
        if len(data) < size:
            raise EOFError
        return data

    def receive_ready(self) -> list[Any] | None:
        """Read once from a readable socket. Return the messages now whole, or None at its end."""
        try:
            data = self.socket.recv(1 << 20)
        except ConnectionError:
            return None
        if not data:
            return None
        self._buffer += data
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(pickle.loads(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]
        return messages


def send_descriptors(connection: socket.socket, descriptors: list[int]) -> None:
    socket.send_fds(connection, [b"."], descriptors)


def receive_descriptors(connection: socket.socket, count: int) -> list[int]:
    _, descriptors, _, _ = socket.recv_fds(connection, 1, count)
    if len(descriptors) != count:
        raise EOFError
    return descriptors
