"""Look at parameters: who holds them, what they are called, and which of them a loss reaches."""

import gc
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.optim import Optimizer

from distlab.core import private


def held_by(optimizer: Optimizer) -> list[torch.Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def rates(optimizer: Optimizer) -> dict[int, float]:
    """Return each parameter's learning rate, by its id."""
    groups = [group for group in optimizer.param_groups if group.get("lr") is not None]
    pairs = ((float(group["lr"]), group["params"]) for group in groups)
    return {id(tensor): rate for rate, tensors in pairs for tensor in tensors}


def is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) in (nn.Parameter, torch.Tensor)


def is_dtensor(tensor: Any) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def local(tensor: Any) -> torch.Tensor:
    """Return this rank's own numbers, outside autograd."""
    with torch.no_grad():
        return (tensor.to_local() if is_dtensor(tensor) else tensor).detach()


def has_values(tensor: torch.Tensor) -> bool:
    """Return whether it can be read as a dense tensor. FSDP frees the storage of gathered ones."""
    dense = tensor.layout == torch.strided and not tensor.is_meta and not tensor.is_nested
    return dense and is_plain(tensor) and bool(tensor.untyped_storage().nbytes())


def numbers(scalars: Sequence[torch.Tensor]) -> list[Any]:
    """Read tensors of one number each, waiting only once for a GPU."""
    if len({(scalar.device, scalar.dtype) for scalar in scalars}) == 1:
        return torch.stack(list(scalars)).tolist()
    return [scalar.item() for scalar in scalars]


def checksums(tensors: Iterable[torch.Tensor]) -> list[int]:
    """Add up each tensor's bits. Copies that have had the same updates agree in every bit."""
    sums = []
    for given in tensors:
        tensor = local(given) if is_dtensor(given) else given
        flat = tensor.detach().reshape(-1) if has_values(tensor) else torch.zeros(0)
        kind = {1: torch.int8, 2: torch.int16}.get(flat.element_size(), torch.int32)
        sums.append(flat.view(kind).sum(dtype=torch.int32))
    return numbers(sums)


def reached_by(loss: Any) -> list[torch.Tensor]:
    """Return the parameters to which a backward pass from `loss` gives gradients."""
    nodes = [getattr(each, "grad_fn", None) for each in private.tree_leaves(loss)]
    seen, found = {None, *nodes}, []
    while nodes:
        node = nodes.pop()
        if isinstance(leaf := getattr(node, "variable", None), nn.Parameter):
            found.append(leaf)
        for earlier, _ in getattr(node, "next_functions", ()):
            if earlier not in seen:
                seen.add(earlier)
                nodes.append(earlier)
    return [*found]


def models() -> list[nn.Module]:
    """Return every module that is part of no other. This searches all objects, so it is slow."""
    found = [each for each in gc.get_objects() if issubclass(type(each), nn.Module)]
    # torch.compile's graphs also hold parameters, under names of their own.
    made = [
        module
        for module in found
        if "training" in vars(module) and not type(module).__module__.startswith(private.GRAPHS)
    ]
    parts = {id(child) for module in made for child in module.children()}
    return [module for module in made if id(module) not in parts]


def named(model: nn.Module) -> dict[str, torch.Tensor]:
    """Return a model's parameters and buffers, by the names that they have without its wrappers."""
    return {
        ".".join(part for part in name.split(".") if part not in private.WRAPPED_NAMES): tensor
        for name, tensor in (*model.named_parameters(), *model.named_buffers())
    }


def is_fsdp1(module: nn.Module) -> bool:
    return type(module).__name__ == "FullyShardedDataParallel"


def is_fsdp2(module: nn.Module) -> bool:
    return isinstance(module, getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ()))


def fsdp_ranks(model: nn.Module) -> tuple[int, ...]:
    """Return the data-parallel ranks of an FSDP model, or none for any other model."""
    for part in model.modules():
        if is_fsdp1(part):
            return tuple(dist.get_process_group_ranks(part.process_group))  # type: ignore[arg-type]
        if is_fsdp2(part):
            private.FSDP_AUDIT.require()
            if group := getattr(private.fsdp_state(part), private.FSDP_GROUP):
                return mesh_ranks(group.mesh_info.mesh)
    return ()


def mesh_ranks(mesh: Any) -> tuple[int, ...]:
    return tuple(sorted(mesh.mesh.flatten().tolist()))
