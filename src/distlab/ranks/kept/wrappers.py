"""In a kept rank: bring DDP and FSDP models out of a step that failed, or make them refuse to run.

A model may go on if all its ranks have taken the same steps of its optimizers and schedulers,
and finished them.
"""

import gc
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Set
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from distlab.core import private
from distlab.probes import calls_torch, parameters
from distlab.ranks.kept.messages import ModelName

_NEW_OPTIMIZER = "make a new optimizer and scheduler"
_WRAP_AGAIN = (
    "A failed cell left this DDP model's ranks out of step: run `model = "
    f"DistributedDataParallel(model.module)`, and {_NEW_OPTIMIZER}."
)
_SHARD_AGAIN = (
    "A failed cell left this model's shards out of step: shard a new model, load this one's "
    f"`state_dict()` into it, and {_NEW_OPTIMIZER}."
)


class Wrappers:
    def __init__(self) -> None:
        #: The number of the running call.
        self.call = 0
        #: Each DDP model, named by when it was made.
        self.ddps: WeakKeyDictionary[DistributedDataParallel, str] = WeakKeyDictionary()
        self._hooks: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()
        self._broken: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()
        calls_torch.on_ddp.append(self._made)

    def _made(self, ddp: DistributedDataParallel) -> None:
        if group := calls_torch.identify(ddp.process_group):
            self.ddps[ddp] = f"{group.name}.{self.call}.{calls_torch.issued[group]}"

    def reset(self, begun: Counter[int], ended: Counter[int]) -> dict[ModelName, object]:
        """Leave any unfinished step. Return what each model's ranks must have in common."""
        gc.collect()  # or one rank may still have an optimizer that another has freed
        optimizers, schedulers = _all(Optimizer, "param_groups"), _all(LRScheduler, "last_epoch")
        found: dict[ModelName, Any] = {}
        for name, model in self._models():
            is_ready = _leave_step(model, was_used=bool(calls_torch.issued))
            ids = list(map(id, model.parameters()))
            steps = [ended[each] for each in ids if each in begun]
            is_ready &= all(begun[each] == ended[each] for each in ids)
            epochs = {each.last_epoch for each in schedulers if _trains(each.optimizer, model)}
            state = steps, _copy_of(model, optimizers), sorted(epochs)
            # Sharded models of one shape share a name, and most are left over from earlier cells.
            if (states := found.setdefault(name, [])) is not None and any(state):
                found[name] = sorted([*states, repr(state)])
            if not is_ready:
                found[name] = None
        return found

    def repair(self, broken: Set[ModelName], clear_gradients: bool) -> None:
        for name, model in self._models():
            if name in broken:
                self._broken[model] = True
                self._before_next_call(model, _refuse)
                for optimizer in _all(Optimizer, "param_groups"):
                    if _trains(optimizer, model):
                        optimizer.register_step_pre_hook(_refuse_step)
            elif clear_gradients:  # not yet, since the user may want to look at them
                self._before_next_call(model, self._clear_once)

    def _clear_once(self, model: nn.Module, _: object) -> None:
        self._hooks.pop(model).remove()
        model.zero_grad()

    def _before_next_call(self, model: nn.Module, hook: Callable[..., None]) -> None:
        if model in self._hooks:
            self._hooks[model].remove()
        self._hooks[model] = model.register_forward_pre_hook(hook, prepend=True)

    def _models(self) -> list[tuple[ModelName, nn.Module]]:
        found: list[tuple[ModelName, nn.Module]] = []
        for ddp, name in list(self.ddps.items()):
            if group := calls_torch.identify(ddp.process_group):
                found.append(((group.ranks, name), ddp))
        for model in (part for whole in parameters.models() for part in _sharded_roots(whole)):
            names = zlib.crc32(repr([name for name, _ in model.named_modules()]).encode())
            found.append(((parameters.fsdp_ranks(model), f"sharded {names}"), model))
        return [(name, model) for name, model in found if model not in self._broken]


def _all(kind: type, attribute: str) -> list[Any]:
    """Return every object of a class that has been made far enough to have this attribute."""
    found = (each for each in gc.get_objects() if issubclass(type(each), kind))
    return [each for each in found if hasattr(each, attribute)]


def _trains(optimizer: Optimizer, model: nn.Module) -> bool:
    return not {*map(id, model.parameters())}.isdisjoint(map(id, parameters.held_by(optimizer)))


def _sharded_roots(module: nn.Module) -> Iterator[nn.Module]:
    if parameters.is_fsdp1(module) or parameters.is_fsdp2(module):
        yield module
    else:
        for child in module.children():
            yield from _sharded_roots(child)


def _leave_step(model: Any, was_used: bool) -> bool:
    """Make a model ready for a new forward pass, and return whether it is."""
    if isinstance(model, DistributedDataParallel):
        private.reset_ddp(model, model.process_group)  # all ranks rebuild their buckets together
        model.require_forward_param_sync = True
        return True
    if not hasattr(model, "reset_iter_state"):  # FSDP1, or an older torch
        return not was_used
    if getattr(private.fsdp_state(model), private.FSDP_IS_ROOT, None):  # None until it has run
        gathered = list(model.parameters())
        model.reset_iter_state()
        for tensor in set(gathered) - set(model.parameters()):
            tensor.grad = None  # the optimizer's `zero_grad` does not reach these
    return True


def _copy_of(model: nn.Module, optimizers: list[Optimizer]) -> object:
    """Return a DDP model's checksums and learning rates."""
    if not isinstance(model, DistributedDataParallel):
        return None
    named = model.module.named_parameters()
    shared = [tensor for name, tensor in named if name not in model.parameters_to_ignore]
    rates = [parameters.rates(each) for each in optimizers]
    used = {each[id(tensor)] for each in rates for tensor in shared if id(tensor) in each}
    return parameters.checksums(shared), sorted(used)


def _refuse(model: nn.Module, _: object) -> None:
    raise RuntimeError(_WRAP_AGAIN if isinstance(model, DistributedDataParallel) else _SHARD_AGAIN)


def _refuse_step(*_: object) -> None:
    raise RuntimeError(f"A failed cell left this optimizer's ranks out of step: {_NEW_OPTIMIZER}.")
