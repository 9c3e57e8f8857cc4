"""Choose the advice for ranks that are out of step, from what made their calls."""

import re
from collections.abc import Sequence

from distlab.core.findings import Location
from distlab.diagnosis.ledger import Row

SAME_ORDER = "Every rank must call the same collectives in the same order."
_UNEVEN = "Do the ranks have different numbers of batches? Give them equal lengths"
_DDP = f"{_UNEVEN}, or train inside `with model.join():`."
_HOROVOD = f"{_UNEVEN}, or end with `hvd.join()`."
_SHARDED = (
    f"{_UNEVEN}: a sharded model needs every rank in every forward and backward pass. "
    "All-reduce the smallest count, and stop there."
)
_WHOLE_MODEL = (
    "A sharded model needs every rank, also to evaluate it or to gather its state. Call it on all "
    "of them, and keep only the printing or saving for one."
)
_SAME_MODULES = (
    "Every rank must run the same sharded modules, in forward and in backward. Does one skip a "
    "layer, or an expert with no tokens? Call it on an empty batch. Or has one left the loop early?"
)
_SAME_GRAPH = (
    "This call is part of backward, which reaches it only where the loss depends on its result. "
    "Does a rank with nothing to do, such as an expert with no tokens, skip a layer or return a "
    "new tensor? Pass its empty input through the layer, so that every rank has the same graph."
)
_EMPTY_EXCHANGE = "A rank with nothing to send or receive must still call all_to_all."
_NO_GRADIENT = (
    "Does a rank skip a parameter that has no gradient, as an idle expert's? Send zeros for it."
)
_JOINED = (
    "`join()` stands in only for the model's own collectives, and only inside its `with` block. Is "
    "the whole loop inside one such block, on every rank, with no other collective in it?"
)
_HOROVOD_JOINED = "Does every rank call `hvd.join()`, and as often as the others?"
_BUFFERS = (
    "DDP's forward broadcasts the model's buffers. To evaluate on one rank alone, call "
    "`model.module`."
)
_ONE_RANK = "Is one of these calls inside an `if rank == ...`, or a loop whose length differs?"
_HOROVOD_NAMES = "Horovod pairs tensors by `name`, and those with no name by their order."


def order_fix(calls: Row, rows: Sequence[Location]) -> str:
    """Return the likely fix. `rows` has the source of the calls' lines."""
    is_horovod = any(isinstance(call.stream, str) for call in calls.values())
    hints = _for_horovod(calls, rows) if is_horovod else _for_torch(calls, rows)
    return " ".join([SAME_ORDER, *hints])


def is_for_a_model(calls: Row, rows: Sequence[Location]) -> bool:
    """Return whether these calls carry parameters or gradients, whose sizes nobody chose."""
    return any(call.made_by == "fsdp" for call in calls.values()) or _sends_gradients(calls, rows)


def _for_horovod(calls: Row, rows: Sequence[Location]) -> list[str]:
    if any(call.has_joined for call in calls.values()):
        return [_HOROVOD_JOINED, _HOROVOD_NAMES]
    in_step = any("backward" in row.source or "step(" in row.source for row in rows)
    by_hand = any("reduce" in row.source and row.rank in calls for row in rows)
    return [*[_ONE_RANK] * (by_hand or not in_step), *[_HOROVOD] * in_step, _HOROVOD_NAMES]


def _for_torch(calls: Row, rows: Sequence[Location]) -> list[str]:
    makers = {call.made_by for call in calls.values()}
    # A barrier is where a rank that has run out of work waits. Any other call may be the odd one.
    own = {call.operation for call in calls.values() if not call.made_by} - {"barrier"}
    if any(call.has_joined for call in calls.values()):
        return [_JOINED]
    if "autograd" in makers:
        return [_SAME_GRAPH]
    if "all_to_all" in own:
        return [_EMPTY_EXCHANGE, _ONE_RANK]
    if "fsdp" in makers:
        return [*[_ONE_RANK] * bool(own), _for_sharded(calls)]
    if "ddp" in makers:
        if any(call.made_by and call.operation != "broadcast" for call in calls.values()):
            return [*[_ONE_RANK] * bool(own), _DDP]
        training = all(call.in_training for call in calls.values() if call.made_by)
        return [*[_DDP] * training, _BUFFERS]
    if _sends_gradients(calls, rows):
        # Ranks that have reached different parameters are in one step.
        in_one_step = len(calls) > 1 and len({call.site[:1] for call in calls.values()}) == 1
        return [_NO_GRADIENT] if in_one_step else [_NO_GRADIENT, _ONE_RANK]
    return [_ONE_RANK]


def _for_sharded(calls: Row) -> str:
    sharded = [call for call in calls.values() if call.made_by == "fsdp"]
    if len(sharded) == len(calls) > 1:
        return _SAME_MODULES
    return _SHARDED if any(call.in_training for call in sharded) else _WHOLE_MODEL


def _sends_gradients(calls: Row, rows: Sequence[Location]) -> bool:
    return any(row.rank in calls and re.search(r"reduce\(.*\.grad\b", row.source) for row in rows)
