"""Name parameters alike in both runs, whatever wraps them, and read them whole."""

import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from distlab.diagnosis.compare.records import Gap
from distlab.probes import parameters

#: A longer gradient is folded to this length. It is prime, so a matrix's rows don't line up.
FOLDED = 262_139


class Names:
    def __init__(self) -> None:
        self._modules: dict[int, nn.Module] = {}
        self._tensors: dict[int, tuple[str, torch.Tensor]] = {}
        self._layouts: Counter[int] = Counter()
        self._taken: Counter[str] = Counter()
        #: The parameters that belong to no module which has been called.
        self.loose: set[str] = set()

    def meet(self, module: nn.Module) -> tuple[str, dict[str, torch.Tensor]] | None:
        """Return a key and the tensors of a module that is called for the first time."""
        if id(module) in self._modules:
            return None
        self._modules |= {id(part): part for part in module.modules()}
        tensors = {
            name: tensor
            for name, tensor in parameters.named(module).items()
            if not nn.parameter.is_lazy(tensor) and not tensor.is_meta
        }
        if not tensors:
            return None
        layout = zlib.crc32(
            ascii([(name, tuple(each.shape)) for name, each in tensors.items()]).encode()
        )
        self._layouts[layout] += 1
        for name, tensor in tensors.items():
            self._name(tensor, name)
        return f"{layout}.{self._layouts[layout]}", tensors

    def of(self, tensors: Iterable[torch.Tensor]) -> dict[str, torch.Tensor]:
        found = {}
        for tensor in tensors:
            if id(tensor) not in self._tensors:
                self.loose.add(self._name(tensor, f"a parameter of shape {tuple(tensor.shape)}"))
            found[self._tensors[id(tensor)][0]] = tensor
        return found

    def _name(self, tensor: torch.Tensor, name: str) -> str:
        if id(tensor) not in self._tensors:
            self._taken[name] += 1
            unique = name if self._taken[name] == 1 else f"{name} (number {self._taken[name]})"
            self._tensors[id(tensor)] = unique, tensor
        return self._tensors[id(tensor)][0]


def is_split(module: nn.Module) -> bool:
    """Return whether DTensors split this model in any other way than FSDP2's."""
    parts: list[Any] = list(filter(parameters.is_dtensor, module.parameters()))
    if parts and not any(map(parameters.is_fsdp2, module.modules())):
        return True
    return any(sum(not each.is_replicate() for each in part.placements) > 1 for part in parts)


def whole(tensor: Any) -> torch.Tensor:
    """Return a tensor on the CPU. For a DTensor, every rank must call this."""
    with torch.no_grad():
        found = (tensor.full_tensor() if parameters.is_dtensor(tensor) else tensor).detach()
        return (found.to_dense() if found.is_sparse else found).cpu()


def overwrite(tensor: torch.Tensor, value: torch.Tensor) -> None:
    own = parameters.local(tensor)
    if parameters.has_values(own) and own.shape == value.shape and 0 not in own.stride():
        own.data.copy_(value)  # which autograd does not count as a change


def folded(tensor: torch.Tensor) -> torch.Tensor:
    """Return a flat copy of bounded length. Folding is linear, so it keeps gaps and factors."""
    flat = whole(tensor).reshape(-1)
    flat = torch.view_as_real(flat).reshape(-1) if flat.is_complex() else flat
    flat = flat.to(torch.promote_types(flat.dtype, torch.float32), copy=True)
    if len(flat) <= FOLDED:
        return flat
    return nn.functional.pad(flat, (0, -len(flat) % FOLDED)).view(-1, FOLDED).sum(0)


def gap(name: str, ours: torch.Tensor | None, reference: torch.Tensor | None) -> Gap:
    """Measure two folded gradients. One that is missing counts as zero."""
    zero = torch.zeros(1, dtype=torch.float64)
    g, r = (zero if each is None else each.double() for each in (ours, reference))
    return Gap(name, *(float((a * b).sum()) for a, b in ((g, g), (r, r), (g, r), (g - r, g - r))))
