"""A quicker way to the journal for a Gloo collective that a line of the user's repeats.

A program that averages a metric, or its gradients one by one, makes many small calls. The way
through the dispatcher and back into Python would double their time. So the first such call takes
that way, and leaves its record here. Later ones write it again, and go straight to Gloo.
"""

import sys
import threading
from collections.abc import Callable
from functools import wraps
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from distlab.core import private
from distlab.diagnosis.evidence import is_user_code
from distlab.diagnosis.records import Group
from distlab.probes import calls_torch, intercept, journal
from distlab.probes.patching import never_compile

#: For each method, what its options hold that the ranks must agree on.
_METHODS = {"allreduce": attrgetter("reduceOp.op"), "broadcast": attrgetter("rootRank")}
_MOST_RECORDS = 4096
_Known = tuple[Group, Callable[[], None], Callable[..., Any]]
_by_group: WeakKeyDictionary[dist.ProcessGroup, dict[tuple[Any, ...], _Known]] = WeakKeyDictionary()


def install() -> None:
    for name, agreed in _METHODS.items() if not private.SHORTCUT.problem else ():
        setattr(dist.ProcessGroup, name, _with_shortcut(name, agreed))


def _with_shortcut(name: str, agreed: Callable[[Any], object]) -> Callable[..., Any]:
    original = getattr(dist.ProcessGroup, name)
    is_profiling, modes = private.is_profiling.value, private.dispatch_modes.value
    backward_id = private.backward_id.value

    @wraps(original)
    def method(group: dist.ProcessGroup, *args: Any, **kwargs: Any) -> Any:
        is_plain = (
            len(args) == 2
            and type(args[0]) is list
            and len(args[0]) == 1
            and type(tensor := args[0][0]) is torch.Tensor
            and tensor.is_cpu
            and not (tensor.requires_grad or kwargs or calls_torch.on_call or intercept.is_needed())
            and not (is_profiling() or modes() or sys.exception())
            and backward_id() == -1
            and threading.current_thread() is threading.main_thread()
        )
        caller = _caller() if is_plain else None
        if not caller:
            return original(group, *args, **kwargs)
        site, unused = journal.site_of(caller), calls_torch.unused_parameters()
        key = name, site, tensor.shape, tensor.dtype, agreed(args[1]), journal.has_joined, unused
        if not (known := _by_group.get(group, {}).get(key)):
            work = original(group, *args)
            _remember(key, group, name)
            return work
        members, write, start = known
        try:
            calls_torch.issued[members] += 1
            write()
            return start(*args)
        except BaseException:
            intercept.refused += 1
            raise

    never_compile(method)
    return method


def _caller() -> Any:
    """Return the frame that has called torch.distributed, if it is the user's."""
    frame: Any = sys._getframe(2)
    if not frame.f_code.co_filename.endswith("distributed_c10d.py"):
        return None
    frame = frame.f_back and frame.f_back.f_back  # past its one decorator
    return frame if frame and is_user_code(frame.f_code.co_filename) else None


def _remember(key: tuple[Any, ...], group: dist.ProcessGroup, name: str) -> None:
    if not (record := calls_torch.latest_call()) or record.on_gpu:
        return
    if type(backend := private.get_backend(group, torch.device("cpu"))) is dist.ProcessGroupGloo:
        if len(records := _by_group.setdefault(group, {})) >= _MOST_RECORDS:
            records.clear()
        records[key] = record.group, journal.repeater(record), getattr(backend, name)
