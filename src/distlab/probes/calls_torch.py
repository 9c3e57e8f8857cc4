"""Write each torch.distributed call in the journal."""

import inspect
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

import torch.distributed as dist
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel

from distlab.core import private
from distlab.diagnosis.evidence import Raised, is_user_code
from distlab.diagnosis.records import Dropped, Group, Issued
from distlab.machine import this_rank
from distlab.probes import failures, gpu_waits, intercept, journal, makers
from distlab.probes.patching import around

#: How many collectives this rank has issued in each group.
issued: Counter[Group] = Counter()
#: Told of each DDP model once it is made.
on_ddp: list[Callable[[DistributedDataParallel], None]] = []
#: Told of each call among this launch's ranks, just before it starts.
on_call: list[Callable[[Issued, intercept.Call], None]] = []
#: When each send was issued whose handle, by its id, nobody has yet waited for.
unwaited: dict[int, float] = {}
#: When the NCCL calls were issued that each handle, by its id, stands for.
gpu_handles: dict[int, tuple[float, ...]] = {}
#: Whether this rank has made any NCCL call.
uses_nccl = False
#: The ids of Gloo's sends and receives that nobody has waited for, and how many were freed so.
open_messages: set[int] = set()
lost_messages = 0
#: How many calls DDP and FSDP have made.
wrapper_calls = 0


class _Latest(threading.local):
    """This thread's latest call, and the calls of the batch that it is putting together."""

    call: Issued | None = None
    batch: list[float] | None = None


_latest = _Latest()
# The methods that give a handle. torch 2.13 has new names for some, beside the old ones.
_STARTS = (
    *("send", "recv", "allreduce", "broadcast", "reduce", "allgather", "gather", "scatter"),
    *("reduce_scatter", "alltoall", "alltoall_base", *private.GROUP_METHODS),
    *("all_gather_single", "reduce_scatter_single", "all_to_all_single"),
)
# These wait for their own calls, in compiled code or on a stream of their own.
_WAIT_UNSEEN = (
    "torch/autograd/graph.py",
    "torch/nn/parallel/",
    "torch/distributed/fsdp/",
    "torch/distributed/tensor/",
)
_REDUCTIONS = ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM")
_KEPT_GROUPS = 64
_models: list[weakref.ref[DistributedDataParallel]] = []
# Holding a group also keeps it from being torn down by destroy_process_group, which sometimes
# hangs, and which would show a rank that still waits a reset connection in place of the cause.
_groups: dict[int, tuple[dist.ProcessGroup, Group | None, bool]] = {}


def install() -> None:
    intercept.listen(_note)
    signature = inspect.signature(private.make_group.value)

    @around(*private.make_group.place)
    def make_group(original: Any, *args: Any, **kwargs: Any) -> Any:
        # Gloo's members connect here, so a rank that never comes holds up the others.
        named = signature.bind(*args, **kwargs).arguments
        ranks = tuple(named["global_ranks_in_group"] or range(named["group_size"]))
        if this_rank.rank() in ranks and _is_of_this_launch(ranks, str(named["backend"])):
            group = Group(str(named["group_name"]), ranks)
            # On a stream of its own, since with NCCL alone this is no meeting at all.
            journal.write(Issued(time.monotonic(), group, "new_group", journal.here(), stream=-1))
        return original(*args, **kwargs)

    for name in _STARTS:
        if hasattr(dist.ProcessGroup, name):
            around(dist.ProcessGroup, name)(_start)
    around(*private.start_batch.place)(_start_batch)
    around(*private.end_batch.place)(end_batch)

    @around(Join, "__init__")
    def make_join(original: Any, *args: Any, **kwargs: Any) -> None:
        journal.has_joined = True
        original(*args, **kwargs)

    @around(DistributedDataParallel, "__init__")
    def make_ddp(original: Any, model: DistributedDataParallel, *args: Any, **kwargs: Any) -> None:
        original(model, *args, **kwargs)
        _models[:] = [*(model for model in _models if model()), weakref.ref(model)]
        for listener in on_ddp:
            listener(model)


def identify(group: dist.ProcessGroup) -> Group | None:
    """Return a process group's name and ranks, or None unless it joins this launch's ranks."""
    if id(group) not in _groups:
        known, nccl = None, False
        with suppress(KeyError, ValueError, RuntimeError):
            ranks, backend = tuple(dist.get_process_group_ranks(group)), dist.get_backend(group)
            if ranks[group.rank()] == this_rank.rank() and _is_of_this_launch(ranks, backend):
                known = Group(group.group_name, ranks)
                nccl = "cuda:nccl" in dist.get_backend_config(group)
        if len(_groups) >= _KEPT_GROUPS:
            del _groups[next(iter(_groups))]
        _groups[id(group)] = group, known, nccl
    return _groups[id(group)][1]


def latest_call() -> Issued | None:
    """Return the record of the call that this thread has just made, if it has one."""
    return _latest.call


def _start(original: Any, *args: Any, **kwargs: Any) -> Any:
    _latest.call = None
    work = original(*args, **kwargs)
    if work is not None and (call := _latest.call) and not call.batch:
        if call.on_gpu and not call.holds:
            _remember(work, (call.time,))
        elif call.operation in ("send", "recv"):  # NCCL's outlives its handle. Gloo's is lost.
            open_messages.add(id(work))
            if call.operation == "send":
                unwaited[id(work)] = call.time
            weakref.finalize(work, _freed, id(work)).atexit = False
    return work


def _start_batch(original: Any, *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    _latest.batch = []


def end_batch(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Start the calls of a batch. NCCL blocks here if it has yet to connect to a peer."""
    calls, _latest.batch = _latest.batch, None
    work = original(*args, **kwargs)
    if work is not None and calls:
        _remember(work, tuple(calls))
    return work


def _remember(work: dist.Work, calls: tuple[float, ...]) -> None:
    gpu_handles[id(work)] = calls
    weakref.finalize(work, _freed, id(work)).atexit = False


def _freed(work: int) -> None:
    global lost_messages
    gpu_handles.pop(work, None)
    lost_messages += work in open_messages
    open_messages.discard(work)
    if moment := unwaited.pop(work, None):
        journal.write(Dropped(moment))


def _describe(error: BaseException) -> Raised:
    """Describe an exception, only once: a whole training loop may run inside an `except`."""
    if "_distlab_described" not in vars(error):
        vars(error)["_distlab_described"] = failures.describe(error)
    return vars(error)["_distlab_described"]


def _is_of_this_launch(ranks: tuple[int, ...], backend: str) -> bool:
    return len(ranks) > 1 and max(ranks) < this_rank.world_size() and "fake" not in backend


def _note(call: intercept.Call) -> None:
    global uses_nccl, wrapper_calls
    if not journal.is_open() or not (group := identify(call.group)):
        return
    first, peer = next(iter(call.tensors), None), call.peer
    if first is None or first.is_meta or not 0 <= (peer or 0) < len(group.ranks):
        return
    on_gpu = first.is_cuda and _groups[id(call.group)][2]
    bare = call.operation.endswith("barrier")
    main, error = threading.current_thread() is threading.main_thread(), sys.exception()
    if not (message := call.operation in ("send", "recv")):
        issued[group] += 1
    reduction = call.arguments.get("reduce_op")
    handling = None if error is None or isinstance(error, GeneratorExit) else _describe(error)
    site, made_by = journal.here(), makers.maker(bool(_models) and call.operation == "all_reduce")
    record = Issued(
        time.monotonic(),
        group,
        call.operation,
        site,
        shapes=() if bare else _shapes(call, on_gpu),
        dtype="" if bare else str(first.dtype).removeprefix("torch."),
        peer=None if peer is None else group.ranks[peer],
        stream=0 if on_gpu else call.tag,  # NCCL ignores tags
        reduction="" if reduction is None else _REDUCTIONS[reduction.op() % len(_REDUCTIONS)],
        on_gpu=on_gpu,
        main_thread=main,
        unused=unused_parameters() if main else (),
        handling=handling,
        has_joined=journal.has_joined,
        made_by=made_by,
        in_training=made_by in ("ddp", "fsdp") and makers.is_training(site),
    )
    if on_gpu:
        uses_nccl = True
        if (batch := _latest.batch) is not None:
            batch.append(record.time)
        record = record._replace(
            # Given a `device_id`, torch makes the group's communicator at once, and no other.
            pairwise=message and not batch and call.group.bound_device_id is None,
            batch=batch[0] if batch else 0.0,
            holds=not message and not batch and _holds_stream(call),
        )
    _latest.call = record
    wrapper_calls += made_by in ("ddp", "fsdp")
    journal.write(record)
    for listener in on_call:
        listener(record, call)


def _holds_stream(call: intercept.Call) -> bool:
    """Return whether later GPU work waits for this collective, with no `wait()` to see."""
    frame: FrameType | None = sys._getframe()
    while frame and not is_user_code(file := frame.f_code.co_filename):
        if any(part in file for part in _WAIT_UNSEEN):
            return True
        frame = frame.f_back
    if frame is None and private.backward_id() != -1:  # DDP, in backward's own thread
        return True
    return not call.arguments.get("async_op", True) and gpu_waits.on_default_stream()


def _shapes(call: intercept.Call, on_gpu: bool) -> tuple[tuple[int, ...], ...]:
    """Return only what the ranks must agree on."""
    named = call.arguments
    if call.operation == "all_to_all":
        return ()  # each pair of ranks may exchange an amount of its own
    pieces = named.get("output_tensors" if call.operation == "all_gather" else "input_tensors")
    if on_gpu and call.operation in ("all_gather", "reduce_scatter") and pieces:
        # NCCL takes pieces of uneven sizes, if every rank lists the same ones.
        uneven = tuple(tuple(piece.shape) for piece in pieces[0])
        if len(set(uneven)) > 1:
            return uneven
    return tuple(tuple(tensor.shape) for tensor in call.tensors)


def unused_parameters() -> tuple[str, ...]:
    """Ask DDP only if the user's code called torch.distributed directly, outside backward."""
    if not _models or private.backward_id() != -1:
        return ()
    frame: FrameType | None = sys._getframe()
    direct = False
    while frame and not is_user_code(file := frame.f_code.co_filename):
        if file.endswith(("nn/parallel/distributed.py", "algorithms/join.py")):
            return ()
        direct |= file.endswith("distributed_c10d.py")
        frame = frame.f_back
    models = filter(None, (model() for model in _models)) if direct else ()
    return tuple(name for model in models for name in failures.unfinished(model))
