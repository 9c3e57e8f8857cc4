"""The caller's ends of one launch's sockets, pipes and files, and what has come through them."""

import fcntl
import os
import selectors
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, BinaryIO

from distlab.core import stand_in
from distlab.core.runs import Scalars, Traced
from distlab.diagnosis.evidence import Raised
from distlab.ranks import output, stacks, wire
from distlab.ranks.observers import Observer
from distlab.ranks.servers import ForkServer

KILL_SECONDS = 1.5


@dataclass
class Rank:
    number: int
    channel: wire.Channel
    #: For what the rank waits to have shown or answered.
    dialogue: wire.Channel
    stack: int
    journal: int
    #: Where the rank leaves its function's result, packed by `shipping`.
    result: int
    gate: output.FloodGate
    pipes: dict[output.Stream, tuple[int, output.LineSplitter]] = field(default_factory=dict)
    returned: bool = False
    used_gpu: bool = False
    raised: Raised | None = None
    exit_code: int | None = None
    #: The prompt at which it waits for a line.
    prompt: str | None = None
    #: A kept rank's other messages: the latest of each class.
    said: dict[type, Any] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return self.raised is not None or (not self.returned and self.exit_code is not None)

    @property
    def settled(self) -> bool:
        return self.failed or self.returned

    def begin_call(self, is_idle: bool) -> None:
        """Forget a kept rank's last call."""
        self.returned, self.used_gpu, self.raised, self.said = is_idle, False, None, {}
        os.ftruncate(self.stack, os.lseek(self.stack, 0, os.SEEK_SET))

    def tell(self, order: object) -> None:
        with suppress(ConnectionError):
            self.channel.send(order)

    def answer(self, line: str | None) -> None:
        self.prompt = None
        with suppress(ConnectionError):
            self.dialogue.send(line)

    def take_result(self, unpack: Callable[[BinaryIO], Any]) -> Any:
        """Open the result, and free its file at once: a result may be a whole model."""
        try:
            with os.fdopen(self.result, "rb", closefd=False) as file:
                return unpack(file)
        finally:
            os.ftruncate(self.result, 0)


class Connections:
    """Asks for a leader and its ranks. What they say goes to `observer`, during `listen`."""

    def __init__(self, server: ForkServer, request: wire.Request, cleanup: ExitStack) -> None:
        self.server, self.request, self.cleanup = server, request, cleanup
        self.observer = Observer()
        self.ranks: list[Rank] = []
        self.started: wire.Started | None = None
        self.leader_gone = False
        self._selector = cleanup.enter_context(selectors.DefaultSelector())
        self._leader = wire.Channel(cleanup.enter_context(server.new_leader()))
        self._selector.register(self._leader.socket, selectors.EVENT_READ, self._hear_leader)
        self._payload = self._memory_file("payload")

    @property
    def pids(self) -> tuple[int, ...]:
        return self.started.pids if self.started else ()

    def put_payload(self, payload: bytes) -> None:
        """Leave a call where every rank can read it, in place of any earlier one."""
        with os.fdopen(self._payload, "wb", closefd=False) as file:
            file.truncate(file.seek(0))
            file.write(payload)

    def connect(self) -> None:
        with suppress(ConnectionError):
            self._leader.send(self.request)
            wire.send_descriptors(self._leader.socket, [self._payload])
            for number in range(len(self.request.devices)):
                self.ranks.append(self._connect(number))

    def listen(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            if not key.data():
                self._selector.unregister(key.fileobj)

    def relay_overdue(self) -> None:
        for rank in self.ranks:
            for stream, (_, splitter) in rank.pipes.items():
                self._relay(rank, stream, splitter.overdue())

    def end_output(self, rank: Rank) -> None:
        """Relay all that a rank has written so far, and give it a new allowance of lines."""
        self._drain(rank)
        for line in rank.gate.close():
            self.observer.line(line)
        rank.gate = output.FloodGate(rank.number, len(self.ranks))

    def end_call(self, order: object) -> None:
        """Give kept ranks a last order, relay their output, and let go of the call."""
        for rank in self.ranks:
            rank.tell(order)
            self.end_output(rank)
        self.put_payload(b"")
        self.observer = Observer()

    def check_leader(self) -> None:
        """Hear of any rank that has ended, and leave what the ranks have said for later."""
        with selectors.PollSelector() as selector:
            selector.register(self._leader.socket, selectors.EVENT_READ)
            while not self.leader_gone and selector.select(0):
                self._hear_leader()

    def hang_up(self) -> None:
        """Have the leader kill what is left, and relay the ranks' last output."""
        with suppress(OSError):
            self._leader.socket.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + KILL_SECONDS
        while self._selector.get_map() and (left := deadline - time.monotonic()) > 0:
            self.listen(left)
        for rank in self.ranks:
            self.end_output(rank)

    def _memory_file(self, name: str) -> int:
        self.cleanup.callback(os.close, descriptor := os.memfd_create(name))
        return descriptor

    def _connect(self, number: int) -> Rank:
        with ExitStack() as theirs:
            channels, ends = [], []
            for _ in range(2):
                ours, end = socket.socketpair()
                ends.append(theirs.enter_context(end).fileno())
                channels.append(wire.Channel(self.cleanup.enter_context(ours)))
            stack, journal, result = map(self._memory_file, ("stack", "journal", "result"))
            fcntl.fcntl(journal, fcntl.F_SETFL, os.O_APPEND)  # several threads may write
            gate = output.FloodGate(number, len(self.request.devices))
            rank = Rank(number, channels[0], channels[1], stack, journal, result, gate)
            for channel in channels:
                hear = partial(self._hear_rank, rank, channel)
                self._selector.register(channel.socket, selectors.EVENT_READ, hear)
            standard = [0, 1, 2] if self.request.is_script else self._pipes(rank, theirs)
            # In the order of `wire.Descriptors`.
            wire.send_descriptors(self._leader.socket, [*ends, *standard, stack, journal, result])
        return rank

    def _pipes(self, rank: Rank, theirs: ExitStack) -> list[int]:
        descriptors = [os.open(os.devnull, os.O_RDONLY)]
        theirs.callback(os.close, descriptors[0])
        streams: tuple[output.Stream, ...] = ("stdout", "stderr")
        for stream in streams:
            reader, writer = os.pipe()
            os.set_blocking(reader, False)
            self.cleanup.callback(os.close, reader)
            theirs.callback(os.close, writer)
            descriptors.append(writer)
            rank.pipes[stream] = reader, output.LineSplitter()
            hear = partial(self._hear_output, rank, stream)
            self._selector.register(reader, selectors.EVENT_READ, hear)
        return descriptors

    def _hear_leader(self) -> bool:
        messages = self._leader.receive_ready()
        self.leader_gone = messages is None
        for message in messages or ():
            if isinstance(message, wire.Started):
                self.started = message
            else:
                rank = self.ranks[message.rank]
                rank.exit_code = message.code
                if self.request.is_script and not message.code:
                    rank.returned = True  # it may have left by os._exit(0)
        return messages is not None

    def _hear_rank(self, rank: Rank, channel: wire.Channel) -> bool:
        messages = channel.receive_ready()
        for message in messages or ():
            if isinstance(message, Scalars | wire.Returned) and message.on_stand_in:
                stand_in.mark()
            match message:
                case Scalars() | Traced():
                    self.observer.recorded(message)
                case Raised():
                    rank.raised = replace(message, frames=stacks.annotate(message.frames))
                case wire.Returned():
                    rank.returned, rank.used_gpu = True, message.used_gpu
                    self.observer.finished(rank.number)
                case wire.Bar():
                    self.observer.bar(rank.number, message)
                case wire.Notice():
                    self.observer.noticed(message)
                case wire.Shown():
                    self._show(rank, message)
                case wire.Question():
                    self.end_output(rank)
                    rank.prompt = message.prompt
                case _:
                    rank.said[type(message)] = message
        return messages is not None

    def _show(self, rank: Rank, shown: wire.Shown) -> None:
        self._drain(rank)
        try:
            if rank.gate.admit_output(shown.key):
                self.observer.shown(rank.number, shown)
        finally:
            rank.answer(None)

    def _hear_output(self, rank: Rank, stream: output.Stream) -> bool:
        descriptor, splitter = rank.pipes[stream]
        try:
            data = os.read(descriptor, 1 << 16)  # as much as a pipe holds
        except BlockingIOError:
            return True
        self._relay(rank, stream, splitter.feed(data))
        return bool(data)

    def _drain(self, rank: Rank) -> None:
        for stream, (_, splitter) in rank.pipes.items():
            self._hear_output(rank, stream)
            self._relay(rank, stream, splitter.flush())

    def _relay(self, rank: Rank, stream: output.Stream, texts: list[str]) -> None:
        for text in texts:
            for line in rank.gate.admit(output.Line(rank.number, stream, text)):
                self.observer.line(line)
