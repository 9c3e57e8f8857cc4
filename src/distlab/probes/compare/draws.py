"""Random tensors that a step draws, such as a VAE's noise. One process gets the ranks', joined."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy
import torch

from distlab.diagnosis.compare.records import Observed
from distlab.probes.patching import around

_FUNCTIONS = (
    "rand",
    "randn",
    "randint",
    "rand_like",
    "randn_like",
    "randint_like",
    "normal",
    "bernoulli",
)
_METHODS = ("bernoulli", "bernoulli_", "normal_", "uniform_", "exponential_", "random_")


def seed(number: int) -> None:
    """Start rank 0 and one process alike, in case the program sets no seed. Ranks still differ."""
    for generator in (torch.manual_seed, numpy.random.seed, random.seed):
        generator(20_000 + number)


class Draws:
    """Passes each such tensor to `drawn`, and notes when the generators move in any other way."""

    def __init__(self, seen: Observed, drawn: Callable[[torch.Tensor], None]) -> None:
        self._seen, self._drawn = seen, drawn
        self._state: object = None
        self.is_paused = False
        for owner, names in ((torch, _FUNCTIONS), (torch.Tensor, _METHODS)):
            for name in names:
                around(owner, name)(self._draw)

    def begin(self) -> None:
        self._state = _state()

    def check(self) -> None:
        if self._state and self._state != (now := _state()):
            self._seen.other_randomness, self._state = True, now

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Let a loader, or a draw that we know of, move the generators."""
        if not (outer := self.is_paused):
            self.check()
        self.is_paused = True
        try:
            yield
        finally:
            self.is_paused = outer
            if self._state and not outer:
                self._state = _state()

    def _draw(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._state or self.is_paused:
            return original(*args, **kwargs)
        with self.paused():
            result = original(*args, **kwargs)
            if type(result) is torch.Tensor:  # and not a parameter that is being initialised
                self._drawn(result)
        return result


def joined(parts: Sequence[torch.Tensor], shape: torch.Size) -> torch.Tensor | None:
    """Return what one process should draw in place of the ranks' `parts`, if that is clear."""
    if not parts or any(part.shape[1:] != shape[1:] or part.dim() != len(shape) for part in parts):
        return None
    if shape and sum(map(len, parts)) == shape[0]:
        return torch.cat(list(parts))
    alike = all(part.shape == shape and torch.equal(part, parts[0]) for part in parts)
    return parts[0] if alike else None


def _state() -> object:
    states = [torch.get_rng_state()]
    states += [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    _, keys, position, *_ = numpy.random.get_state()
    return [each.numpy().tobytes() for each in states], bytes(keys), position, random.getstate()  # type: ignore[arg-type]
