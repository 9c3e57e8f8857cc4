"""Put several ranks' traces on one timeline, for Perfetto."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

import msgspec
from isal import igzip

from distlab.profiling import activity, chrome, files
from distlab.profiling.chrome import Event, Trace

_FIRST_LANE = 1 << 24  # above any thread id of Linux


def write_timeline(paths: Mapping[str, Path], output: BinaryIO) -> None:
    """Write one gzipped trace, on the first file's clock. Unreadable files are left out."""
    numbers, origin_ns = count(1), None
    with igzip.open(output, "wb", compresslevel=1) as packed:
        packed.write(b'{"traceEvents":[')
        for name, path in paths.items():
            with suppress(files.Unreadable):
                trace = chrome.read(path, name)
                comma, origin_ns = (b"", trace.base_ns) if origin_ns is None else (b",", origin_ns)
                events = list(_renumbered(trace, (trace.base_ns - origin_ns) / 1000, numbers))
                packed.write(comma)
                packed.write(memoryview(msgspec.json.encode(events))[1:-1])
        packed.write(b"]}")


def _renumbered(trace: Trace, shift: float, numbers: Iterator[int]) -> Iterator[Event]:
    """Yield the events with new process and flow ids, since ranks may share those."""
    events = [
        event
        for event in trace.events
        if event.ph != "M" and event.pid not in ("Spans", "Traces", "")
    ]
    yield from _name_tracks(trace, events, numbers)
    flows: dict[object, int] = {}
    first_flow = next(numbers) << 32
    for event in events:
        event.ts += shift
        if event.id is not msgspec.UNSET:
            event.id = flows.setdefault((event.cat, event.id), first_flow + len(flows))
        yield event


def _name_tracks(trace: Trace, events: list[Event], numbers: Iterator[int]) -> Iterator[Event]:
    """Give the events new process and thread numbers, and yield the names of those."""
    gpus = {event.pid for event in events if event.cat.lower() in chrome.KERNELS}
    names = {
        str(event.tid): "training loop"
        for event in events
        if event.name.startswith("ProfilerStep#")
    }
    for event in events:
        if event.name.startswith("autograd::engine"):
            names.setdefault(str(event.tid), "backward")
    _spread_collectives(events, names)
    processes: dict[object, int] = {}
    threads: dict[tuple[int, str], int] = {}
    for event in sorted(
        events, key=lambda event: (event.pid in gpus, str(event.tid) not in names, event.ts)
    ):
        on_gpu, thread = event.pid in gpus, str(event.tid)
        if event.pid not in processes:
            processes[event.pid] = pid = next(numbers)
            # Perfetto puts the new number after each name.
            label = f"rank {trace.group.rank}, {f'GPU {event.pid}' if on_gpu else 'CPU'} · group"
            yield _name("process_name", pid, 0, label)
        event.pid = pid = processes[event.pid]
        if (pid, thread) not in threads:
            threads[pid, thread] = next(numbers)
            stream = f"stream {thread.removeprefix('stream ')}"
            label = stream if on_gpu else names.get(thread, "other thread")
            yield _name("thread_name", pid, threads[pid, thread], f"{label} · row")
        event.tid = threads[pid, thread]


def _spread_collectives(events: list[Event], names: dict[str, str]) -> None:
    """Give collectives rows of their own. On one row, Perfetto draws only ranges that nest."""
    ends: list[float] = []
    running = (event for event in events if event.name.startswith(activity.COMMUNICATION))
    for event in sorted(running, key=lambda event: event.ts):
        lane = next((lane for lane, end in enumerate(ends) if end <= event.ts), len(ends))
        ends[lane : lane + 1] = [event.ts + event.dur]
        event.tid = _FIRST_LANE + lane
        names[str(event.tid)] = "communication"


def _name(kind: str, pid: int, tid: int, name: str) -> Event:
    return Event("M", "", kind, pid, tid, args=msgspec.Raw(msgspec.json.encode({"name": name})))
