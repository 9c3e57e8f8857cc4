"""Keep the samples of each rank's batches, and join them into one process's batch.

Samples are kept as the loader has them before it collates. So they include any augmentation, come
from any kind of data set, and are padded together.
"""

import pickle
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader

from distlab.probes.compare.packing import pack


@dataclass(frozen=True)
class Kept:
    """One batch, with its samples packed, or why they can't be."""

    batch: Any
    samples: bytes
    problem: str = ""


@dataclass(frozen=True)
class Keeping:
    """Stands for a loader's `collate_fn`, in a worker too."""

    collate: Callable[[Any], Any]

    def __call__(self, samples: Any) -> Kept:
        try:
            packed, problem = pack(samples), ""
        except Exception as error:
            packed, problem = b"", str(error)
        return Kept(self.collate(samples), packed, problem)


class Batches:
    """Stands for a loader's iterator."""

    def __init__(self, loader: DataLoader, batches: Iterator[Any]) -> None:
        self._loader, self._batches = loader, batches

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


class CannotJoin(Exception):
    """The ranks' batches are neither lists of samples, nor tensors of one width."""


def size_of(loader: DataLoader) -> int | None:
    return loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)


def join(loader: DataLoader, parts: Sequence[tuple[bytes, bytes]]) -> Any:
    """Return one batch of all these. Each part is a rank's packed samples, and its packed batch."""
    batches = [pickle.loads(batch) for _, batch in parts]
    if len(parts) == 1:
        return batches[0]
    if loader.batch_sampler is None:  # the data set makes whole batches
        return _concatenated(batches, None)
    samples = [pickle.loads(each) for each, _ in parts]
    again = (loader.collate_fn(pickle.loads(each)) for each, _ in parts)
    if isinstance(samples[0], list) and all(map(_equal, again, batches)):
        return loader.collate_fn([sample for each in samples for sample in each])
    # Collating is random, as with masked words, so keep what the ranks got.
    return _concatenated(batches, list(map(len, samples)) if isinstance(samples[0], list) else None)


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor):
        same_shape = first.shape == second.shape
        return same_shape and bool(((first == second) | (first != first)).all())
    if isinstance(first, Mapping):
        return first.keys() == second.keys() and all(
            _equal(first[key], second[key]) for key in first
        )
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_equal, first, second))
    if isinstance(first, str | int | float | None):
        return bool(first == second)
    return pack(pickle.loads(pack(first))) == pack(second)


def _concatenated(parts: Sequence[Any], sizes: list[int] | None) -> Any:
    first = parts[0]
    if isinstance(first, torch.Tensor) and first.dim():
        fits = sizes is None or list(map(len, parts)) == sizes
        if fits and all(part.shape[1:] == first.shape[1:] for part in parts):
            return torch.cat(list(parts))
    elif isinstance(first, MutableMapping):
        for key in first:
            first[key] = _concatenated([part[key] for part in parts], sizes)
        return first
    elif isinstance(first, list | tuple):
        if all(isinstance(each, str) for each in first):
            return [each for part in parts for each in part]
        fields = [_concatenated(each, sizes) for each in zip(*parts, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else type(first)(fields)
    elif first is None:
        return None
    raise CannotJoin
