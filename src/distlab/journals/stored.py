"""A journal's stored form, in JSON lines: the rank's state, its source lines, its latest calls.

The calls come newest first, so that a reader parses no more than it needs. A time is in seconds
before the journal was written, so no host's clock is in it.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from distlab.core.findings import BadInput
from distlab.diagnosis.evidence import Frame, Raised
from distlab.diagnosis.records import Dropped, Group, Issued, Site, StackSample, Waited

VERSION = 1
#: To a reader, each journal was written at this moment.
NOW = 1e8
#: The most characters that are kept of an exception's text, and of its traceback.
_LONGEST = 10_000
#: Calls pair off in order on one channel: a group's name and ranks, a stream, whether it is on the
#: GPU, and for a message its sender and receiver.
Channel = tuple[Any, ...]
#: A record, and for a call its channel's number and its own number on that channel.
Entry = tuple[Issued | Waited | Dropped, int, int]
#: The same as it is read, with the channel itself.
Read = tuple[Issued | Waited | Dropped, Channel, int]


@dataclass
class State:
    """The first line. `beat` counts the writes, and `counts` has each channel and its calls so far.

    A rank has `ended` once its script or its process has. It was `told` to by that signal. `echo`
    is the question that it has answered by waiting on. `unheard` has the ranks whose journals it
    has long seen stand still, with their beats. With too many channels, it has `lost_count`.
    """

    rank: int
    size: int
    host: str
    audit: bool = False
    beat: int = 0
    waiting: bool = False
    echo: str = ""
    told: int = 0
    ended: bool = False
    exit_code: int | None = None
    error: dict[str, Any] | None = None
    sample: list[Any] | None = None
    counts: list[list[Any]] = field(default_factory=list)
    lost_count: bool = False
    unheard: list[list[int]] = field(default_factory=list)


@lru_cache(maxsize=1024)
def as_spans(ranks: tuple[int, ...]) -> str:
    """Write ranks as Python's ranges, START:STOP:STEP, so that a large group stays short."""
    spans: list[range] = []
    for rank in ranks:
        last = spans[-1] if spans else range(0)
        step = rank - last[0] if len(last) == 1 else last.step
        if last and step and rank == last[-1] + step:
            spans[-1] = range(last[0], rank + step, step)
        else:
            spans.append(range(rank, rank + 1))
    return " ".join(f"{span.start}:{span.stop}:{span.step}" for span in spans)


@lru_cache(maxsize=4096)
def group_of(name: str, spans: str) -> Group:
    parts = (range(*map(int, span.split(":"))) for span in spans.split())
    return Group(name, tuple(rank for part in parts for rank in part))


def channel_of(rank: int, call: Issued) -> Channel:
    ends = {"send": (rank, call.peer), "recv": (call.peer, rank)}.get(call.operation, ())
    return (call.group.name, as_spans(call.group.ranks), call.stream, call.on_gpu, *ends)


def error_as_stored(error: Raised) -> dict[str, Any]:
    cut = {"text": error.text[:_LONGEST], "traceback": error.traceback[-_LONGEST:], "time": 0}
    return asdict(error) | cut | {"frames": list(map(asdict, error.frames[-100:]))}


def error_from(stored: Mapping[str, Any]) -> Raised:
    frames = tuple(Frame(**frame) for frame in stored["frames"])
    return Raised(**{**stored, "frames": frames, "unused": tuple(stored["unused"])})


def sample_as_stored(sample: StackSample, now: float) -> list[Any]:
    stopped = sample.stopped and _age(sample.stopped, now)
    return [_age(sample.time, now), *sample[1:-1], stopped]


def encode(
    state: State, sources: Iterable[Iterable[object]], entries: Iterable[Entry], now: float
) -> bytes:
    """`sources` has a file, a line, the file's short name and the line's text."""
    lines: list[object] = [{"version": VERSION, **vars(state)}, list(sources)]
    for record, channel, number in entries:
        if isinstance(record, Waited):
            said: dict[str, Any] = {"waited": [_age(call, now) for call in record.calls]}
        elif isinstance(record, Dropped):
            said = {"dropped": True}
        else:
            said = {"channel": channel, "number": number} | _unusual(record)
        lines.append({"age": _age(record.time, now), **said})
    return "".join(f"{json.dumps(line, separators=(',', ':'))}\n" for line in lines).encode()


def _age(time: float, now: float) -> float:
    return round(now - time, 7)


def _unusual(call: Issued) -> dict[str, Any]:
    usual = Issued._field_defaults
    said = {key: value for key, value in call._asdict().items() if usual.get(key, call) != value}
    for key in ("time", "group", "stream", "on_gpu"):
        said.pop(key, None)
    return said | ({"handling": error_as_stored(call.handling)} if call.handling else {})


def _site(stored: Iterable[list[Any]]) -> Site:
    return tuple(map(tuple, stored))


class Journal:
    """A journal that was read. Its times count back from `NOW`."""

    def __init__(self, content: bytes) -> None:
        self._content, self._lines = content, content.index(b"\n") + 1
        state = json.loads(content[: self._lines])
        if (version := state.pop("version")) > VERSION:
            raise BadInput(
                f"These journals are of version {version}. Upgrade distlab to read them."
            )
        self.state = State(**state)
        self.counts: dict[Channel, int] = {tuple(row[1:]): row[0] for row in self.state.counts}

    @property
    def sample(self) -> StackSample | None:
        if not self.state.sample:
            return None
        age, site, waits, asleep, helpers, stopped = self.state.sample
        return StackSample(
            NOW - age, _site(site), waits, asleep, helpers, stopped and NOW - stopped
        )

    @cached_property
    def sources(self) -> dict[tuple[str, int], tuple[str, str]]:
        line = self._content[self._lines : self._content.index(b"\n", self._lines)]
        return {(file, number): (name, text) for file, number, name, text in json.loads(line)}

    def entries(self) -> Iterator[Read]:
        """Yield the records, newest first. A call comes with its channel and its number there."""
        channels, start = list(self.counts), self._content.index(b"\n", self._lines) + 1
        while end := self._content.find(b"\n", start) + 1:
            said, start = json.loads(self._content[start:end].decode()), end
            time = NOW - said.pop("age")
            if "waited" in said:
                yield Waited(time, tuple(NOW - age for age in said["waited"])), (), 0
            elif "dropped" in said:
                yield Dropped(time), (), 0
            else:
                channel, number = channels[said.pop("channel")], said.pop("number")
                yield _call(time, channel, said), channel, number


def _call(time: float, channel: Channel, said: dict[str, Any]) -> Issued:
    said["site"], said["shapes"] = _site(said["site"]), tuple(map(tuple, said.get("shapes", ())))
    if "unused" in said:
        said["unused"] = tuple(said["unused"])
    if "handling" in said:
        said["handling"] = error_from(said["handling"])
    group = group_of(channel[0], channel[1])
    return Issued(time, group, stream=channel[2], on_gpu=channel[3], **said)
