"""Know samples again, on any rank: by a checksum of their content, or by their position."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy
import torch
from isal.isal_zlib import crc32
from torch.utils import data

from distlab.core import private
from distlab.diagnosis.audit.records import SKETCH
from distlab.probes import parameters

KEPT_KEYS = 8192
_LONGEST_LIST = 10_000_000


class Keys:
    """A set that keeps only its smallest members, which are all those up to `ceiling`."""

    def __init__(self) -> None:
        self.kept: set[int] = set()
        self.ceiling = 1 << 32

    def update(self, keys: Iterable[int]) -> None:
        self.kept.update(key for key in keys if key <= self.ceiling)
        if len(self.kept) > 2 * KEPT_KEYS:
            self.ceiling = (smallest := heapq.nsmallest(KEPT_KEYS, self.kept))[-1]
            self.kept = set(smallest)


def sketch(samples: Sequence[int]) -> frozenset[int]:
    """Return the smallest checksums, or none if many samples are alike: such data looks the same
    on every rank, however well it is sharded."""
    distinct = set(samples)
    return frozenset(
        heapq.nsmallest(SKETCH, distinct) if len(distinct) > 0.9 * len(samples) else ()
    )


def tensors_in(tree: Any) -> list[torch.Tensor]:
    """Return the dense tensors in a batch or in a call's arguments, if they have rows."""
    found = []
    for leaf in private.tree_leaves(tree):
        if isinstance(leaf, Mapping):  # as a tokenizer returns
            found += tensors_in(list(leaf.values()))
        elif type(leaf) is torch.Tensor and leaf.dim() and parameters.has_values(leaf):
            found += [leaf] if leaf.numel() else []
    return found


def by_row(tensors: Sequence[torch.Tensor]) -> list[int]:
    """Return a checksum for each sample of a batch."""
    alike = [_bytes_by_row(tensor) for tensor in tensors if len(tensor) == len(tensors[0])]
    return list(map(checksum, zip(*alike, strict=True)))


def whole(tensors: Sequence[torch.Tensor]) -> int:
    return checksum(map(_bytes_by_row, tensors))


def checksum(pieces: Iterable[Any]) -> int:
    total = 0
    for piece in pieces:
        total = crc32(piece, total)
    return total


def _bytes_by_row(tensor: torch.Tensor) -> numpy.ndarray:
    flat = tensor.detach().cpu().resolve_conj().reshape(-1)
    if flat.stride() != (1,):
        flat = flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy().reshape(len(tensor), -1)


def by_position(dataset: Any, sampler: Any) -> list[int]:
    """Return keys for the part of a larger data set that a loader draws from, if it is a part.

    These stay the same under augmentation. Reading a sample could disturb the program, so the
    larger data set is known by its attributes.
    """
    chosen = sampler.indices if isinstance(sampler, data.SubsetRandomSampler) else sampler
    is_list = isinstance(chosen, list | range | numpy.ndarray | torch.Tensor)
    positions = _as_array(chosen) if is_list else None
    while (inner := _inner(dataset)) is not None:
        if isinstance(dataset, data.Subset):
            indices = _as_array(dataset.indices)
            if indices is None:
                return []
            positions = indices if positions is None else indices[positions]
        dataset = inner
    if positions is None or (identity := _identity(dataset)) is None:
        return []
    # Multiplying by an odd number spreads the keys, and keeps them apart.
    keys = (positions.astype(numpy.uint32) + numpy.uint32(identity)) * numpy.uint32(2654435761)
    return keys.tolist()


def _as_array(indices: Any) -> numpy.ndarray | None:
    if not hasattr(indices, "__len__") or not 0 < len(indices) <= _LONGEST_LIST:
        return None
    try:
        array = numpy.asarray(indices.cpu() if isinstance(indices, torch.Tensor) else indices)
    except (ValueError, TypeError):
        return None
    return array if array.ndim == 1 and array.dtype.kind in "iu" else None


def _inner(dataset: Any) -> Any:
    """Return what a Subset is part of, or what a wrapper with its own transform stands around."""
    if isinstance(dataset, data.Subset):
        return dataset.dataset
    values = getattr(dataset, "__dict__", {}).values()
    subsets = [value for value in values if isinstance(value, data.Subset)]
    sized = len(subsets) == 1 and hasattr(dataset, "__len__")
    return subsets[0] if sized and len(subsets[0]) == len(dataset) else None


def _identity(dataset: Any) -> int | None:
    values = list(vars(dataset).values()) if hasattr(dataset, "__dict__") else [dataset]
    contents = [piece for value in values for piece in _beginning(value, depth=2)]
    labels = [ascii(value).encode() for value in values if type(value) in (int, str)]
    return checksum([*contents, *labels]) if contents else None


def _beginning(value: Any, depth: int) -> list[Any]:
    """Return some bytes from the start of a tensor, an array or a list of paths."""
    if type(value) is torch.Tensor and value.dim() and parameters.has_values(value):
        return [_bytes_by_row(value[:8])] if value.numel() else []
    if isinstance(value, numpy.ndarray) and value.ndim and value.dtype.kind != "O":
        return [value[:8].tobytes()]
    if isinstance(value, list | tuple) and depth:
        first = value[:8]
        paths = [ascii(each).encode() for each in first if isinstance(each, str | PurePath)]
        return paths + [piece for each in first for piece in _beginning(each, depth - 1)]
    return []
