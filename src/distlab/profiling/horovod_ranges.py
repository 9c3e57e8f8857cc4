"""Show Horovod's collectives in PyTorch's profiler, which can't see its background thread.

A range runs from the call that queues a tensor until we next find it done: at a later call, or when
it is waited for. So the time spent waiting is exact, and the hidden time is an upper bound.
Its name says where the tensor is, since NCCL's kernel shows a CUDA tensor's time better.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distlab.probes import horovod_hooks
from distlab.probes.intercept import open_range
from distlab.profiling.activity import CPU_SUFFIX, CUDA_SUFFIX


class _Ranges(horovod_hooks.Listener):
    def __init__(self) -> None:
        self.open: dict[int, Callable[[], None]] = {}

    def queued(self, call: horovod_hooks.Queued) -> None:
        self._end_finished()
        on_gpu = any(tensor.is_cuda for tensor in call.tensors)
        name = f"horovod:{call.operation}{CUDA_SUFFIX if on_gpu else CPU_SUFFIX}"
        self.open[call.handle] = open_range(name, call.tensors)

    def waited(self, handle: int) -> None:
        if end := self.open.pop(handle, None):
            end()
        self._end_finished()

    def _end_finished(self) -> None:
        for handle in list(filter(horovod_hooks.is_done, self.open)):
            self.open.pop(handle)()


@contextmanager
def recorded() -> Iterator[None]:
    horovod_hooks.install()
    horovod_hooks.listeners.append(ranges := _Ranges())
    try:
        yield
    finally:
        horovod_hooks.listeners.remove(ranges)
        for end in ranges.open.values():
            end()
