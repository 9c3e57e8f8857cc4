"""Record what an answer sends, however it spells the call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from distlab.core import private
from distlab.grading.exercise import Mistake


@dataclass(frozen=True)
class Call:
    """One operation, by torch's internal name, such as "send" or "allreduce"."""

    operation: str
    elements: int
    peer: int | None


@contextmanager
def each_operator(listener: Callable[[Any, Any], None]) -> Iterator[None]:
    """Call `listener(operator, arguments)` before each of torch's operators in this block."""
    private.OPERATOR_LOG.require()

    class Mode(private.dispatch_mode.value):  # type: ignore[name-defined]
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            listener(func, args)
            return func(*args, **(kwargs or {}))

    with Mode():
        yield


def tensors_in(nested: Any) -> list[torch.Tensor]:
    return [leaf for leaf in private.tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


@contextmanager
def recorded_calls() -> Iterator[list[Call]]:
    """Yield a list that fills with the torch.distributed calls, but for barriers."""
    calls = []

    def note(operator: Any, args: Any) -> None:
        name = operator.__name__.split(".")[0].strip("_")
        if operator.namespace == "c10d" and name != "barrier":
            peer = args[2] if name in ("send", "recv") else None
            calls.append(Call(name, sum(tensor.numel() for tensor in tensors_in(args[0])), peer))
            if peer not in (None, *range(dist.get_world_size())):
                raise ValueError(f"invalid rank {peer}")  # Gloo may hang or crash instead

    with each_operator(note):
        yield calls


def forbid_collectives(calls: list[Call]) -> None:
    for call in calls:
        if not call.operation.startswith(("send", "recv")):
            raise Mistake(
                "used-a-collective",
                f"Your answer calls a ready-made collective ({call.operation}).",
                "In real code that is right. Here the point is to build it from sends and "
                "receives.",
            )
