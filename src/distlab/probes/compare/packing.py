"""Pickle samples, weights and gradients. A tensor takes only its own numbers along."""

import io
import pickle
from typing import Any

import torch

from distlab.probes import parameters


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, torch.Tensor) or not parameters.has_values(obj):
            return NotImplemented
        flat = obj.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format)
        return _tensor, (flat.view(torch.uint8).numpy(), obj.dtype, tuple(obj.shape), obj.is_cuda)


def _tensor(array: Any, dtype: torch.dtype, shape: tuple[int, ...], on_gpu: bool) -> torch.Tensor:
    tensor = torch.from_numpy(array.copy()).view(dtype).reshape(shape)
    return tensor.cuda() if on_gpu else tensor


def pack(value: object) -> bytes:
    _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()
