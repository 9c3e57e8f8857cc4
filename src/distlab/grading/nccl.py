"""Notice what an answer does that Gloo accepts and NCCL does not.

Checks run on the CPU, where such an answer is right. It passes, and gets a note.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from distlab.core import private
from distlab.grading.traffic import each_operator, tensors_in

CROSSING = (
    "On GPUs this can deadlock. NCCL runs a rank's sends and receives in order, even those "
    "started with `isend` or `irecv`, so each rank's first call waits for another rank's second. "
    "Start them together with `dist.batch_isend_irecv`, or let one side receive first."
)
ANY_SOURCE = "NCCL can't receive from whichever rank sends. On GPUs, `recv` needs its `src`."
CPU_TENSOR = (
    'With the backend "nccl" this raises an error, because you communicate a tensor that is on the '
    "CPU. Make it with `device=`: that of a tensor that you were given, or `distlab.device()`."
)

#: Whether it is a send, and the other rank.
Transfer = tuple[bool, int]


@dataclass
class Conduct:
    """What one rank did. Each of its `batches` holds transfers that were started together."""

    batches: list[list[Transfer]] = field(default_factory=list)
    unbatched: bool = False
    takes_any_source: bool = False
    used_cpu_tensor: bool = False


def watched(answer: Callable[..., Any], conduct: Conduct) -> Callable[..., Any]:
    """Return a function that calls `answer`, and notes in `conduct` how it communicates."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with _Placing() as placing, each_operator(_Communicating(conduct, placing)):
            return answer(*args, **kwargs)

    return call if private.OPERATOR_LOG.works() else answer


def notes(ranks: Sequence[Conduct]) -> list[str]:
    if any(conduct.takes_any_source for conduct in ranks):
        found = [ANY_SOURCE]
    else:
        found = [CROSSING] if deadlocks([conduct.batches for conduct in ranks]) else []
    return [*found, CPU_TENSOR] if any(conduct.used_cpu_tensor for conduct in ranks) else found


def deadlocks(ranks: Sequence[Sequence[Sequence[Transfer]]]) -> bool:
    """Play each rank's batches by NCCL's rules: one batch at a time, and no send is buffered."""
    queues = [[list(batch) for batch in batches] for batches in ranks]
    while True:
        for queue in queues:
            while queue and not queue[0]:
                del queue[0]
        pairs = (
            (sender, receiver)
            for sender, queue in enumerate(queues)
            for is_send, receiver in (queue[0] if queue else ())
            if is_send and queues[receiver] and (False, sender) in queues[receiver][0]
        )
        if not (pair := next(pairs, None)):
            return any(queues)
        sender, receiver = pair
        queues[sender][0].remove((True, receiver))
        queues[receiver][0].remove((False, sender))


class _Placing(TorchFunctionMode):
    """Follows the tensors that were made with no device, and would be on the CPU anywhere."""

    def __init__(self) -> None:
        super().__init__()
        # Holding a storage keeps its id from going to another.
        self._unplaced: dict[int, torch.UntypedStorage] = {}

    def is_unplaced(self, tensor: torch.Tensor) -> bool:
        return id(tensor.untyped_storage()) in self._unplaced

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if hasattr(func, "overloadpacket") or not isinstance(result, torch.Tensor):
            return result
        moved = func is torch.Tensor.to and not all(
            isinstance(argument, torch.dtype) for argument in args[1:]
        )
        # A tensor made from a list is on the CPU, even if the list holds GPU tensors.
        from_list = func in (torch.tensor, torch.as_tensor) and isinstance(args[0], list | tuple)
        storage = result.untyped_storage()
        if moved or (kwargs or {}).get("device") is not None:
            self._unplaced.pop(id(storage), None)
        elif from_list or all(map(self.is_unplaced, tensors_in((args, kwargs)))):
            self._unplaced[id(storage)] = storage
        return result


class _Communicating:
    def __init__(self, conduct: Conduct, placing: _Placing) -> None:
        self._conduct, self._placing = conduct, placing
        self._batch: FrameType | None = None

    def __call__(self, operator: Any, args: Any) -> None:
        if operator.namespace != "c10d":
            return
        callers, name = _callers(), operator.__name__.partition(".")[0]
        # torch finds the right device by itself for a barrier and for Python objects.
        if not any("object" in caller or "barrier" in caller for caller in callers):
            unplaced = map(self._placing.is_unplaced, tensors_in(args))
            self._conduct.used_cpu_tensor |= any(unplaced)
        self._conduct.takes_any_source |= name == "recv_any_source_"
        if name in ("send", "recv_"):
            batch = callers.get("batch_isend_irecv")
            if batch is None or batch is not self._batch:
                self._conduct.batches.append([])
            self._batch = batch
            self._conduct.unbatched |= batch is None
            self._conduct.batches[-1].append((name == "send", args[2]))


def _callers() -> dict[str, FrameType]:
    """Return the functions of torch.distributed that are running, by name."""
    found, frame = {}, sys._getframe().f_back
    while frame:
        if frame.f_code.co_filename.endswith("distributed_c10d.py"):
            found[frame.f_code.co_name] = frame
        frame = frame.f_back
    return found
