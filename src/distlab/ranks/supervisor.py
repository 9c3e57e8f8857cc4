"""The caller's side of a running launch: relay what the ranks say, and decide when it is over."""

import fcntl
import os
import selectors
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from distlab.core import process_tree, stand_in
from distlab.core.findings import Finding, RunFailed
from distlab.core.runs import Scalars, Traced
from distlab.diagnosis import endings
from distlab.diagnosis.evidence import Raised, RankState
from distlab.machine import host
from distlab.ranks import engines, output, stacks, wire
from distlab.ranks.monitor import Monitor
from distlab.ranks.observers import Observer
from distlab.ranks.servers import ForkServer
from distlab.ranks.spawned import Spawned

TICK_SECONDS = 0.1
# After a first failure, time for the other ranks to raise the same error, or to be seen dead.
ECHO_SECONDS = 0.3
EXIT_SECONDS = 5.0
KILL_SECONDS = 1.5
#: After one of these, ranks get as long as torchrun gives them to save their work and leave.
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
GRACE_SECONDS = 30.0


@dataclass
class _Rank:
    number: int
    channel: wire.Channel
    stack: int
    journal: int
    #: Where the rank leaves its function's result, packed by `shipping`.
    result: BinaryIO
    gate: output.FloodGate
    splitters: dict[output.Stream, output.LineSplitter] = field(default_factory=dict)
    returned: bool = False
    used_gpu: bool = False
    raised: Raised | None = None
    exit_code: int | None = None

    @property
    def failed(self) -> bool:
        return self.raised is not None or (not self.returned and self.exit_code is not None)

    @property
    def settled(self) -> bool:
        return self.failed or self.returned


def supervise(
    server: ForkServer,
    request: wire.Request,
    payload: bytes,
    timeout: float | None,
    patient: bool,
    observer: Observer,
    unpack: Callable[[BinaryIO], Any],
) -> tuple[list[Any], list[Finding]]:
    """Return a launch's results and its audit. However this returns, its processes are gone."""
    with ExitStack() as cleanup:
        launch = _Launch(server, request, observer, cleanup)
        try:
            launch.start(payload)
            findings = launch.finish(timeout, patient)
        except KeyboardInterrupt as interrupt:
            interrupt.args = (launch.whereabouts(),)
            raise
        finally:
            launch.stop()
        return launch.results(unpack), findings


class _Launch:
    def __init__(
        self, server: ForkServer, request: wire.Request, observer: Observer, cleanup: ExitStack
    ) -> None:
        self._request, self._script = request, request.engine == engines.SCRIPT
        self._server, self._observer, self._cleanup = server, observer, cleanup
        self._selector = cleanup.enter_context(selectors.DefaultSelector())
        self._leader = wire.Channel(cleanup.enter_context(server.new_leader()))
        self._selector.register(self._leader.socket, selectors.EVENT_READ, self._hear_leader)
        self._leader_gone = False
        self._ranks: list[_Rank] = []
        self._pids: tuple[int, ...] = ()
        self._flushed = self._examined = time.monotonic()
        self._monitor = Monitor([])
        self._spawned = Spawned(None, cleanup)
        self._stuck: list[Finding] = []
        self._told_to_end: list[tuple[int, float]] = []
        self._oom_kills = deque([host.oom_kills()], maxlen=int(3 / TICK_SECONDS))

    def start(self, payload: bytes) -> None:
        ranks = len(self._request.devices)
        with suppress(ConnectionError), os.fdopen(os.memfd_create("payload"), "wb") as file:
            file.write(payload)
            file.flush()
            self._leader.send(self._request)
            wire.send_descriptors(self._leader.socket, [file.fileno()])
            for number in range(ranks):
                self._ranks.append(self._connect(number, ranks))
        self._monitor = Monitor([rank.journal for rank in self._ranks])
        self._wait(lambda: bool(self._pids or self._told_to_end))
        if self._told_to_end:
            raise self._interruption()
        self._require_leader()
        self._observer.started()

    def _connect(self, number: int, ranks: int) -> _Rank:
        with ExitStack() as theirs:
            ours, messages = socket.socketpair()
            theirs.enter_context(messages)
            channel = wire.Channel(self._cleanup.enter_context(ours))
            files = [
                self._cleanup.enter_context(os.fdopen(os.memfd_create(name), "rb"))
                for name in ("stack", "journal", "result")
            ]
            stack, journal, result = (file.fileno() for file in files)
            fcntl.fcntl(journal, fcntl.F_SETFL, os.O_APPEND)  # several threads may write
            rank = _Rank(number, channel, stack, journal, files[2], output.FloodGate(number, ranks))
            self._selector.register(ours, selectors.EVENT_READ, partial(self._hear_rank, rank))
            standard = [0, 1, 2] if self._script else self._pipes(rank, theirs)
            descriptors = [messages.fileno(), *standard, stack, journal, result]
            wire.send_descriptors(self._leader.socket, descriptors)
        return rank

    def _pipes(self, rank: _Rank, theirs: ExitStack) -> list[int]:
        descriptors = [os.open(os.devnull, os.O_RDONLY)]
        theirs.callback(os.close, descriptors[0])
        streams: tuple[output.Stream, ...] = ("stdout", "stderr")
        for stream in streams:
            reader, writer = os.pipe()
            self._cleanup.callback(os.close, reader)
            theirs.callback(os.close, writer)
            descriptors.append(writer)
            rank.splitters[stream] = output.LineSplitter()
            hear = partial(self._hear_output, rank, stream, reader)
            self._selector.register(reader, selectors.EVENT_READ, hear)
        return descriptors

    def finish(self, timeout: float | None, patient: bool) -> list[Finding]:
        """Wait for the ranks, and return what the audit found. Raise RunFailed if they fail."""

        def all_settled() -> bool:
            return all(rank.settled for rank in self._ranks)

        def any_failed() -> bool:
            return any(rank.failed for rank in self._ranks)

        def over() -> bool:
            if self._told_to_end:  # some ranks may be saving, though others have gone
                waited = time.monotonic() - self._told_to_end[0][1]
                again = [number for number, _ in self._told_to_end].count(signal.SIGINT) > 1
                return all_settled() or bool(self._stuck) or again or waited > GRACE_SECONDS
            doomed = self._stuck or self._monitor.mismatch() or self._spawned.is_doomed
            return all_settled() or any_failed() or bool(doomed)

        self._wait(over, timeout, patient)
        self._monitor.catch_up()
        if all(rank.returned for rank in self._ranks) and not self._monitor.mismatch():
            self._wait_for_gpus(over, timeout, patient)
        if self._told_to_end and (any_failed() or not all_settled()):
            raise self._interruption()
        self._spawned.examine()
        if (world := self._spawned.current) and (found := world.failure(any_failed())):
            raise self._failure(found, world.states())
        if any_failed() or self._monitor.mismatch():
            self._wait(all_settled, ECHO_SECONDS)
            self._monitor.catch_up()
            oom_kills = host.oom_kills() - self._oom_kills[0]
            raise self._failure(self._monitor.first_cause(self._states(), oom_kills))
        self._require_leader()
        if self._stuck:
            raise self._failure(self._stuck)
        if not all_settled():
            raise self._failure([endings.explain_timeout(self._look(), timeout or 0)])
        for rank in self._ranks:
            with suppress(ConnectionError):
                rank.channel.send(wire.LEAVE)
        self._wait(lambda: all(rank.exit_code is not None for rank in self._ranks), EXIT_SECONDS)
        self._monitor.catch_up()
        # Ranks that were told to end may rightly leave in the middle of a step.
        if not self._told_to_end:
            if left := self._monitor.left_on_gpu():
                raise self._failure(left)
            if note := self._monitor.crossed():
                self._observer.waiting(note)
        if self._request.audit:
            self._observer.audited((world.monitor if world else self._monitor).coverage())
        return self._audited()

    def _wait_for_gpus(
        self, over: Callable[[], bool], timeout: float | None, patient: bool
    ) -> None:
        """Let the ranks wait for their GPUs, since a GPU reports an error only when asked."""
        busy = [rank for rank in self._ranks if rank.used_gpu and rank.exit_code is None]
        if not busy or self._told_to_end or self._monitor.left_on_gpu():
            return
        for rank in busy:
            rank.returned = False
            with suppress(ConnectionError):
                rank.channel.send(wire.WAIT_FOR_GPU)
        # Sends that cross may never end, and then diagnosis can't always be sure that they won't.
        crossed = self._monitor.crossed()
        self._wait(over, EXIT_SECONDS if crossed else timeout, patient)
        if crossed and not over():
            for rank in busy:
                rank.returned = True

    def results(self, unpack: Callable[[BinaryIO], Any]) -> list[Any]:
        """Open each result, and free its file at once: a result may be a whole model."""
        results = []
        for rank in self._ranks:
            with rank.result as file:
                results.append(unpack(file))
        return results

    def whereabouts(self) -> str:
        """Say where each rank is, after an interrupt."""
        if not self._pids or all(rank.settled for rank in self._ranks):
            return "Interrupted. No rank was running."
        return str(endings.explain_interrupt(self._look()))

    def _look(self) -> list[RankState]:
        """Return where the ranks are now: the script's own, while it has any."""
        if (world := self._spawned.current) and not world.is_over:
            return world.states()
        self._ask_for_stacks()
        self._monitor.catch_up()
        return self._states()

    def _audited(self) -> list[Finding]:
        monitors = [self._monitor, *(world.monitor for world in self._spawned)]
        found = (finding for monitor in monitors for finding in monitor.audited())
        return list(dict.fromkeys(found)) if self._request.audit else []

    def _interruption(self) -> RunFailed:
        message = f"Stopped by {signal.Signals(self._told_to_end[0][0]).name}"
        places = [place for rank in self._ranks for place in self._monitor.last_seen(rank.number)]
        return RunFailed([Finding("interrupted", "error", message, "", tuple(places))])

    def _examine(self) -> None:
        self._examined = time.monotonic()
        self._oom_kills.append(host.oom_kills())
        self._monitor.catch_up()
        settled = {rank.number for rank in self._ranks if rank.settled}
        exited = {rank.number for rank in self._ranks if rank.exit_code is not None}
        if not self._stuck and (stuck := self._monitor.stuck(settled, exited)):
            alive = (pid for rank, pid in enumerate(self._pids) if rank not in exited)
            self._stuck = [] if process_tree.any_suspended(alive) else stuck
        elif note := self._monitor.slow(settled):
            self._observer.waiting(note)
        for note in self._spawned.examine():
            self._observer.waiting(note)

    def _pass_on_signals(self) -> None:
        for number in self._observer.signals():
            if number in ENDING_SIGNALS:
                self._told_to_end.append((number, time.monotonic()))
            for rank, pid in zip(self._ranks, self._pids, strict=False):
                with suppress(ProcessLookupError):
                    if not rank.settled:
                        os.kill(pid, number)

    def stop(self) -> None:
        """Hang up on the leader, which kills what is left, and relay the ranks' last output."""
        with suppress(OSError):
            self._leader.socket.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + KILL_SECONDS
        while self._selector.get_map() and time.monotonic() < deadline:
            self._listen(TICK_SECONDS)
        self._relay_unfinished(output.LineSplitter.flush)
        for rank in self._ranks:
            for line in rank.gate.close():
                self._observer.line(line)

    def _wait(
        self, done: Callable[[], bool], seconds: float | None = None, patient: bool = False
    ) -> None:
        deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        while not done() and not self._leader_gone and (left := deadline - time.monotonic()) > 0:
            self._listen(min(left, TICK_SECONDS))
            if patient:
                passed = time.monotonic() - (deadline - left)
                deadline += passed * (1 - host.core_share(ours=len(self._ranks)))
            if time.monotonic() - self._flushed > output.REDRAW_SECONDS:
                self._relay_unfinished(output.LineSplitter.overdue)
            if time.monotonic() - self._examined >= TICK_SECONDS:
                self._examine()
            self._pass_on_signals()
            self._observer.tick()

    def _listen(self, seconds: float) -> None:
        for key, _ in self._selector.select(seconds):
            if not key.data():
                self._selector.unregister(key.fileobj)

    def _hear_leader(self) -> bool:
        messages = self._leader.receive_ready()
        self._leader_gone = messages is None
        for message in messages or ():
            if isinstance(message, wire.Started):
                self._pids = message.pids
                if self._request.may_spawn:
                    self._spawned = Spawned(Path(message.scratch), self._cleanup)
            else:
                rank = self._ranks[message.rank]
                rank.exit_code = message.code
                if self._script and not message.code:
                    rank.returned = True  # it may have left by os._exit(0)
        return messages is not None

    def _hear_rank(self, rank: _Rank) -> bool:
        messages = rank.channel.receive_ready()
        for message in messages or ():
            if isinstance(message, Scalars | wire.Returned) and message.on_stand_in:
                stand_in.mark()
            if isinstance(message, Scalars | Traced):
                self._observer.recorded(message)
            elif isinstance(message, Raised):
                rank.raised = replace(message, frames=stacks.annotate(message.frames))
            else:
                rank.returned, rank.used_gpu = True, message.used_gpu
                self._observer.finished(rank.number)
        return messages is not None

    def _hear_output(self, rank: _Rank, stream: output.Stream, descriptor: int) -> bool:
        data = os.read(descriptor, 1 << 16)
        self._relay(rank, stream, rank.splitters[stream].feed(data))
        return bool(data)

    def _relay_unfinished(self, take: Callable[[output.LineSplitter], list[str]]) -> None:
        self._flushed = time.monotonic()
        for rank in self._ranks:
            for stream, splitter in rank.splitters.items():
                self._relay(rank, stream, take(splitter))

    def _relay(self, rank: _Rank, stream: output.Stream, texts: list[str]) -> None:
        for text in texts:
            for line in rank.gate.admit(output.Line(rank.number, stream, text)):
                self._observer.line(line)

    def _ask_for_stacks(self) -> None:
        busy = [rank for rank in self._ranks if not rank.settled]
        for rank in busy:
            with suppress(ProcessLookupError):
                os.kill(self._pids[rank.number], stacks.DUMP_SIGNAL)
        # A dump is whole once it reaches the bottom of the stack, the fork server's program.
        bottom = "<string>"
        deadline = time.monotonic() + 1.0
        while busy and time.monotonic() < deadline:
            time.sleep(0.005)
            tops = [stacks.read_dump(rank.stack)[:1] for rank in busy]
            busy = [
                rank
                for rank, top in zip(busy, tops, strict=True)
                if not top or top[0].file != bottom
            ]

    def _states(self) -> list[RankState]:
        return [
            RankState(
                rank.number,
                finished=rank.returned,
                raised=rank.raised,
                exit_code=rank.exit_code,
                stack=stacks.annotate(stacks.read_dump(rank.stack)),
                activity=self._monitor.activity(rank.number),
                last_seen=tuple(self._monitor.last_seen(rank.number)),
            )
            for rank in self._ranks
        ]

    def _failure(self, findings: list[Finding], states: Sequence[RankState] = ()) -> RunFailed:
        states = states or self._states()
        tracebacks = [
            f"Rank {each.rank}\n{each.raised.traceback}" for each in states if each.raised
        ]
        return RunFailed([*findings, *self._audited()], "\n".join(tracebacks))

    def _require_leader(self) -> None:
        if self._leader_gone:
            message = f"The process that starts the ranks has ended\n{self._server.last_words()}"
            fix = "Run this again. If it repeats, see whether `python -c 'import torch'` works."
            raise RunFailed([Finding("launcher-failed", "error", message.strip(), fix)])
