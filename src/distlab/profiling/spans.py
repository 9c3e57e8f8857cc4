"""`distlab.span`: one name for a stretch of code, in Nsight Systems and in PyTorch's profiler."""

import threading
from contextlib import ContextDecorator
from typing import Any

import nvtx

from distlab.core.findings import BadInput


class span(ContextDecorator):
    """Mark a block, `with span("forward"):`, or every call of a function, `@span("forward")`."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise BadInput(f'A span needs a name, as in @distlab.span("forward"), not {name!r}.')
        self.name = name
        # A decorated function may call itself, or run on several threads.
        self._open: dict[int, list[Any]] = {}

    def __enter__(self) -> "span":
        from torch.profiler import record_function

        # torch.cuda.nvtx raises on a CPU build, and the profiler does not see NVTX ranges.
        nvtx.push_range(self.name)
        recording = record_function(self.name)
        self._open.setdefault(threading.get_ident(), []).append(recording.__enter__())
        return self

    def __exit__(self, *error: Any) -> None:
        self._open[threading.get_ident()].pop().__exit__(*error)
        nvtx.pop_range()
