"""Stand between Horovod's Python and its compiled module, which does all its communication."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from horovod.torch import mpi_ops

from distlab.core import private

_QUEUES = re.compile(r"horovod_torch_(?:(?:grouped_)?([a-z]+)_async.*|(barrier|join))")


@dataclass(frozen=True)
class Queued:
    handle: int
    operation: str
    name: str
    process_set: int
    tensors: list[torch.Tensor]


class Listener:
    def sending(self, operation: str, tensors: list[torch.Tensor]) -> None: ...
    def queued(self, call: Queued) -> None: ...
    def waiting(self, handle: int) -> None: ...
    def waited(self, handle: int) -> None: ...


listeners: list[Listener] = []
_members: dict[int, tuple[int, ...]] = {}


class _Library:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        function = getattr(self._real, name)
        if not (found := _QUEUES.fullmatch(name)):
            return function
        operation = found[1] or found[2]

        def queue(*args: Any) -> int:
            first = args[0] if isinstance(args[0], list | tuple) else args[:1]
            tensors = [value for value in first if isinstance(value, torch.Tensor)]
            for listener in listeners:  # once it is queued, another thread may overwrite them
                listener.sending(operation, tensors)
            handle = function(*args)
            given = next((arg.decode() for arg in args if isinstance(arg, bytes)), "")
            # The process set is the last whole number, except that join has a device there.
            process_set = (
                0 if operation == "join" else [arg for arg in args if type(arg) is int][-1]
            )
            for listener in listeners:
                listener.queued(Queued(handle, operation, given, process_set, tensors))
            return handle

        setattr(self, name, queue)
        return queue

    def horovod_torch_wait_and_clear(self, handle: int) -> None:
        for listener in listeners:
            listener.waiting(handle)
        try:
            self._real.horovod_torch_wait_and_clear(handle)
        finally:
            for listener in listeners:
                listener.waited(handle)


@cache
def install() -> None:
    setattr(*private.horovod_library.place, _Library(private.horovod_library.value))


def is_done(handle: int) -> bool:
    return mpi_ops.poll(handle)


def members(process_set: int) -> tuple[int, ...]:
    """Return a process set's ranks as last known, since Horovod may have shut down by now."""
    if mpi_ops.is_initialized():
        sets = private.horovod_sets() if process_set else {}
        _members[process_set] = tuple(sets.get(process_set) or range(mpi_ops.size()))
    return _members[process_set]
