"""Stand in the path of every torch.distributed call.

Each call, from Python or from inside DDP and FSDP, goes through the dispatcher as a `c10d`
operator. A kernel at BackendSelect sees it first, and the process group stays the stock one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from distlab.core import private


@dataclass(frozen=True)
class Call:
    """One call. `tensors` are this rank's own part, and `arguments` are the operator's, by name."""

    operation: str
    group: dist.ProcessGroup
    tensors: list[torch.Tensor]
    arguments: dict[str, Any]

    @property
    def size(self) -> int:
        return sum(_bytes(tensor) for tensor in self.tensors)

    @property
    def peer(self) -> int | None:
        """The other side, or the root, as a rank within the group."""
        named = self.arguments
        return named.get("dst", named.get("src", named.get("root_rank")))

    @property
    def tag(self) -> int:
        return self.arguments.get("tag", 0)


#: Given a call and a function that starts it, a handler gives the work that the caller will see.
Handler = Callable[[Call, Callable[[], dist.Work]], dist.Work]
_listeners: list[Callable[[Call], None]] = []
_handler: Handler | None = None
#: By a group's id: the boxed Gloo group that carries its calls since its own connections were cut,
#: and whether that takes CUDA tensors too.
replacements: dict[int, tuple[Any, bool]] = {}
#: How many calls have raised. Such a call is in the journal, though it may never have started.
refused = 0


def listen(listener: Callable[[Call], None]) -> None:
    """Tell `listener` of every later call in this process, just before it starts."""
    install()
    _listeners.append(listener)


def intercept(handler: Handler | None) -> None:
    """Pass every later call in this process through `handler`."""
    global _handler
    install()
    _handler = handler


def is_needed() -> bool:
    """Return whether anything but the journal must see or change a call."""
    return bool(_handler or replacements or len(_listeners) > 1)


@cache
def install() -> torch.library.Library:
    """Register our kernels. They last as long as the library, which the cache keeps alive."""
    library = torch.library.Library("c10d", "IMPL")
    for name in private.OPERATORS:
        library.impl(name, torch.compiler.disable(_kernel(name)), "BackendSelect", with_keyset=True)
    return library


def _kernel(name: str) -> Callable[..., Any]:
    operator, (operation, own_part) = private.operators[name].value, private.OPERATORS[name]
    below = private.keys_after(private.backend_select.value)
    parameters = [argument.name for argument in private.schema(f"c10d::{name}", "").arguments]

    group_at = parameters.index("process_group")

    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        global refused
        try:
            return run(keyset, args, kwargs)
        except BaseException:
            refused += 1
            raise

    def run(keyset: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        named, outputs = dict(zip(parameters, args, strict=False), **kwargs), []
        own = args[own_part] if isinstance(args[own_part], list) else [args[own_part]]
        call = Call(operation, private.unbox_group(args[group_at]), own, named)
        for listener in _listeners:
            listener(call)
        boxed_group, takes_cuda = replacements.get(id(call.group), (None, False))
        if boxed_group is not None and (takes_cuda or not _on_cuda(args)):
            args = (*args[:group_at], boxed_group, *args[group_at + 1 :])
        if not _handler or operation == "monitored_barrier":  # which has no work to wait for
            return operator.redispatch(keyset & below, *args, **kwargs)

        def start() -> dist.Work:
            result = operator.redispatch(keyset & below, *args, **kwargs)
            *rest, boxed = result if isinstance(result, tuple) else (result,)
            outputs.extend(rest)
            return private.unbox_work(boxed)

        work = private.box_work(_handler(call, start))
        return (*outputs, work) if outputs else work

    return kernel


def _on_cuda(arguments: Any) -> bool:
    if isinstance(arguments, list | tuple):
        return any(map(_on_cuda, arguments))
    return isinstance(arguments, torch.Tensor) and arguments.is_cuda


def open_range(name: str, tensors: list[torch.Tensor]) -> Callable[[], None]:
    """Begin a profiler range, with the tensors' shapes. Any thread may end it, by the result."""
    if not (private.RANGES.works() and private.is_profiling()):
        return lambda: None
    handle = private.begin_range(name, *tensors)
    # The profiler's state belongs to this thread, and a future's callback takes it along.
    ended: torch.futures.Future = torch.futures.Future()
    private.end_range_on(handle, ended)
    return lambda: ended.set_result(None)


def _bytes(tensor: torch.Tensor) -> int:
    if tensor.is_sparse:
        return (merged := tensor.coalesce()).indices().nbytes + merged.values().nbytes
    return tensor.nbytes
