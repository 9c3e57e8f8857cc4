"""Keep objects that belong to a group of ranks from travelling as if they were whole."""

import sys
from typing import Any

from distlab.core import private

_WHOLE_STATE = (
    "For a model, call this on every rank, and return it:\n"
    "  get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))\n"
    "Both names are in torch.distributed.checkpoint.state_dict."
)


class Bound(TypeError):
    """The message says what to send instead."""


def _is(value: object, module: str, name: str) -> bool:
    """Import nothing: if the module is not loaded, none of its objects exist."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def whole(value: Any) -> Any:
    """Return the value, or the plain tensor that it stands for. Raise Bound if there is none.

    Gathering it here would hang whenever only some of the ranks return it.
    """
    if _is(value, "torch.distributed.tensor", "DTensor"):
        if all(placement.is_replicate() for placement in value.placements):
            return value.detach().to_local()
        raise Bound(
            "each rank has only a part of a DTensor.\n"
            f"For one tensor, call tensor.full_tensor() on every rank.\n{_WHOLE_STATE}"
        )
    if (
        _is(value, "torch.distributed.fsdp", "FSDPModule")
        or _is(value, "torch.distributed.fsdp", "FullyShardedDataParallel")
        or _is(value, private.SHARDED_TENSOR_MODULE, "ShardedTensor")
    ):
        raise Bound(f"each rank has only a shard of the model.\n{_WHOLE_STATE}")
    if _is(value, "torch.nn.parallel", "DistributedDataParallel"):
        raise Bound(
            "it holds a DistributedDataParallel, which ends with its ranks.\nReturn the model in "
            "it, model.module, or model.module.state_dict()."
        )
    return value
