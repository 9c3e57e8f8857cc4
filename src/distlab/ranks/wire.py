"""The messages between the caller, the leader and the ranks, and how they cross a socket."""

import pickle
import socket
import struct
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

from distlab.probes.link import Link
from distlab.ranks import engines

_LENGTH = struct.Struct("!Q")


class Descriptors(NamedTuple):
    """A rank's ends of its sockets, its standard streams, and its files in memory."""

    messages: int
    dialogue: int
    stdin: int
    stdout: int
    stderr: int
    stack: int
    journal: int
    result: int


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
    #: The caller is a notebook, which can show pictures, tables and progress bars.
    in_notebook: bool = False
    #: The ranks stay, and take one call after another.
    kept: bool = False

    @property
    def is_script(self) -> bool:
        return self.engine == engines.SCRIPT

    @property
    def may_spawn(self) -> bool:
        """Whether this is a script on one rank, which may start ranks of its own."""
        return self.is_script and len(self.devices) == 1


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


@dataclass(frozen=True)
class Shown:
    """A rank's rich output, by MIME type. It replaces that rank's earlier one with this `key`."""

    key: str
    data: dict[str, Any]
    metadata: dict[str, Any]


@dataclass(frozen=True)
class Bar:
    """How a rank's progress bar looks now. With no text, it is gone."""

    key: int
    text: str


@dataclass(frozen=True)
class Question:
    """A rank waits for a line from the user. None stands for the end of the input."""

    prompt: str


@dataclass(frozen=True)
class Notice:
    """Something that the user should know. It is shown once, however many ranks send it."""

    headline: str
    fix: str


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
