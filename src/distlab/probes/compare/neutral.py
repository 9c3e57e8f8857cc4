"""Turn off what makes a correct run on N ranks differ from a run on one."""

import inspect
import os
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from distlab.diagnosis.compare.records import Observed
from distlab.probes.patching import around

_DROPOUTS = (
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "alpha_dropout",
    "feature_alpha_dropout",
)


def neutralise(seen: Observed) -> None:
    _without_dropout(seen)
    _with_frozen_statistics(seen)
    torch.compiler.set_stance("force_eager")
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # TF32 rounds as float16 does

    @around(torch, "compile")
    def compiled(original: Any, *args: Any, **kwargs: Any) -> Any:
        seen.neutralised.add("torch.compile")
        return original(*args, **kwargs)

    @around(torch.autocast, "__enter__")
    def autocast(original: Any, region: torch.autocast) -> Any:
        entered = original(region)
        seen.low_precision |= torch.is_autocast_enabled(region.device)
        return entered


def _without_dropout(seen: Observed) -> None:
    def dropout(original: Any, *args: Any, **kwargs: Any) -> Any:
        (call := inspect.signature(original).bind(*args, **kwargs)).apply_defaults()
        if call.arguments["training"] and call.arguments["p"]:
            seen.neutralised.add("dropout")
        return call.arguments["input"]

    for name in _DROPOUTS:
        around(F, name)(dropout)

    @around(F, "scaled_dot_product_attention")
    def attention(original: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.pop("dropout_p", 0) or any(args[4:5]):
            seen.neutralised.add("dropout")
        return original(*args[:4], *[0.0] * len(args[4:5]), *args[5:], **kwargs)

    def recurrent(original: Any, module: nn.RNNBase, *args: Any, **kwargs: Any) -> Any:
        if module.dropout:
            seen.neutralised.add("dropout")
            module.dropout = 0.0
        return original(module, *args, **kwargs)

    for kind in (nn.RNN, nn.GRU, nn.LSTM):
        around(kind, "forward")(recurrent)


def _with_frozen_statistics(seen: Observed) -> None:
    @around(F, "batch_norm")
    def batch_norm(original: Any, *args: Any, **kwargs: Any) -> Any:
        named = inspect.signature(original).bind(*args, **kwargs).arguments
        if named.get("training"):
            seen.neutralised.add("batch norm's statistics")
            named["training"], inputs = False, named["input"]
            if named["running_mean"] is None:
                zeros = torch.zeros(inputs.shape[1], device=inputs.device)
                named.update(running_mean=zeros, running_var=zeros + 1)
        return original(**named)

    @around(nn.SyncBatchNorm, "forward")
    def synchronised(_: Any, module: Any, inputs: torch.Tensor) -> Any:
        return nn.BatchNorm1d.forward(module, inputs)
