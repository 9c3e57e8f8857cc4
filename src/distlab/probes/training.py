"""Hooks on what every training loop does: backward passes, optimizer steps and exchanges."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from distlab.core import private
from distlab.diagnosis.records import Group, Issued, Maker
from distlab.probes import calls_torch, intercept
from distlab.probes.patching import around

#: A tensor of at most so many elements is taken for a metric.
METRIC_ELEMENTS = 4
_HOROVOD_NAMES = {"allreduce": "all_reduce", "allgather": "all_gather", "alltoall": "all_to_all"}
_steps_under_way: list[list[Optimizer]] = []


@dataclass(frozen=True)
class Exchange:
    """A call of torch's or of Horovod's that is about to start, with this rank's own `tensors`."""

    operation: str
    tensors: list[torch.Tensor]
    made_by: Maker = ""
    reduction: str = ""
    group: Group | None = None

    @property
    def is_routing(self) -> bool:
        """Whether ranks get different things from it, as stages of a pipeline and experts do."""
        return self.operation in ("send", "recv", "all_to_all")

    @property
    def is_more_than_a_metric(self) -> bool:
        return sum(tensor.numel() for tensor in self.tensors) > METRIC_ELEMENTS

    @property
    def may_be_activations(self) -> bool:
        """Whether the program itself sends floats, and not as a wrapper does."""
        floats = any(tensor.is_floating_point() for tensor in self.tensors)
        own = self.made_by not in ("ddp", "fsdp") and self.operation != "broadcast"
        return floats and own and (self.is_routing or self.is_more_than_a_metric)


def on_steps(
    before: Callable[[Optimizer], None],
    after: Callable[[Optimizer], None],
    inner: Callable[[Optimizer], None] = lambda _: None,
) -> None:
    """Hook every optimizer's step. Horovod's and ZeRO's call an `inner` step from their own."""
    under_way: list[Optimizer] = []
    _steps_under_way.append(under_way)

    def entering(optimizer: Optimizer, *_: Any) -> None:
        under_way.append(optimizer)
        (inner if under_way[1:] else before)(optimizer)

    def leaving(optimizer: Optimizer, *_: Any) -> None:
        under_way.pop()
        if not under_way:
            after(optimizer)

    register_optimizer_step_pre_hook(torch.compiler.disable(entering))
    register_optimizer_step_post_hook(torch.compiler.disable(leaving))


def forget_steps() -> None:
    """Forget the steps that an exception has cut short."""
    for under_way in _steps_under_way:
        under_way.clear()


def on_backward(before: Callable[[Any], None], after: Callable[[], None]) -> None:
    """Hook every backward pass. `before` gets the loss, or whatever else it starts from."""

    @around(torch.autograd, "backward")
    def backward(original: Any, *args: Any, **kwargs: Any) -> None:
        if private.backward_id() != -1:  # a checkpointed part of a larger pass
            return original(*args, **kwargs)
        before(args[0] if args else kwargs.get("tensors"))
        original(*args, **kwargs)
        after()


def on_exchange(listener: Callable[[Exchange], None]) -> None:
    def of_torch(record: Issued, call: intercept.Call) -> None:
        tensors = call.tensors
        if record.operation == "reduce_scatter":  # whose own part is what it gets
            named = call.arguments
            tensors = private.tree_leaves([named.get("input_tensors", []), named.get("inputs", [])])
            tensors += [named["input_tensor"]] if "input_tensor" in named else []
        if not record.operation.endswith("barrier"):
            listener(
                Exchange(record.operation, tensors, record.made_by, record.reduction, record.group)
            )

    calls_torch.on_call.append(of_torch)
    if "horovod.torch" in sys.modules and not private.HOROVOD_CALLS.problem:
        from distlab.probes import horovod_hooks

        class OfHorovod(horovod_hooks.Listener):
            def sending(self, operation: str, tensors: list[torch.Tensor]) -> None:
                made_by: Maker = "" if private.backward_id() == -1 else "ddp"
                listener(Exchange(_HOROVOD_NAMES.get(operation, operation), tensors, made_by))

        horovod_hooks.listeners.append(OfHorovod())
