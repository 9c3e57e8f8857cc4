"""Pretend GPUs. Tensors stay on the CPU with a label, and CUDA's rules on mixing them are enforced.

PRETEND_GPUS is their number, or "old-driver" for four that CUDA can't start. Values are real. There
is no queue, no NCCL, no autocast and no memory count, so none of those is tested here.
"""

import functools
import os
import sys
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

T, aten = torch.Tensor, torch.ops.aten
MAY_MIX = {aten.copy_, aten._ctc_loss, aten._ctc_loss_backward, aten._foreach_copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# These would take a real CUDA path if they were told the pretended device.
TOLD_THE_TRUTH = ("torch/nn/parallel", "torch/distributed", "distlab/probes/", "/horovod/")
OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU "
    "driver by downloading and installing a new version."
)
state = SimpleNamespace(device=0, backend=None)


def tensors(tree):
    plain = (T, torch.nn.Parameter)
    return [
        tensor
        for tensor in tree_leaves(tree)
        if type(tensor) in plain and tensor.layout == torch.strided
    ]


def where(tensor):
    """Return "cpu", "cuda", or None for a tensor that was made in C++, which fits anywhere."""
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "where", "cpu")


def put(tree, place):
    with torch._C.DisableTorchFunction():
        for tensor in tensors(tree):
            tensor.untyped_storage().where = place
    return tree


class Rules(TorchDispatchMode):
    """Sees every operator, those of backward and of DDP's C++ too."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        given = tensors((args, kwargs))
        places = {where(tensor) for tensor in given}
        strict = {where(tensor) for tensor in given if tensor.dim() or where(tensor) == "cuda"} - {
            None
        }
        allowed = op.overloadpacket in MAY_MIX or (
            op.overloadpacket in INDEXING and where(args[0]) != "cpu"
        )
        if len(strict) > 1 and op.namespace == "aten" and not allowed:
            raise RuntimeError(f"Expected all tensors to be on the same device: {op}")
        if op.namespace == "c10d" and state.backend == "nccl" and "cpu" in places:
            refuse_cpu_tensor()
        result = op(*args, **(kwargs or {}))
        old = {tensor.untyped_storage()._cdata for tensor in given}
        new = [tensor for tensor in tensors(result) if tensor.untyped_storage()._cdata not in old]
        put(new, "cuda" if "cuda" in places else "cpu" if "cpu" in places else None)
        return result


def refuse_cpu_tensor():
    frame = sys._getframe()
    while frame:  # with a real NCCL, torch would have made these on the GPU
        code = frame.f_code
        inside_torch = "/torch/" in code.co_filename
        if inside_torch and any(word in code.co_name for word in ("object", "barrier", "_verify_")):
            return
        frame = frame.f_back
    raise RuntimeError("No backend type associated with device type cpu")


class Names(TorchFunctionMode):
    """Shows Python the pretended device."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if isinstance(func, torch._ops.OpOverload):  # from below the dispatcher
            return func(*args, **kwargs)
        name = getattr(getattr(func, "__self__", None), "__name__", "")
        on_gpu = bool(tensors(args[:1])) and isinstance(args[0], T) and where(args[0]) == "cuda"
        if name in ("device", "is_cuda") and on_gpu and not told_the_truth():
            return torch.device("cuda", state.device) if name == "device" else True
        if func in (T.numpy, T.__array__) and on_gpu:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if func in (T.to, T.cuda, T.cpu):
            return move(func, args, kwargs)
        kwargs.pop("pin_memory", None)
        target = kwargs.get("device") and torch.device(kwargs["device"]).type
        if target == "cuda":
            kwargs["device"] = "cpu"
        result = func(*args, **kwargs)
        if func is T.new_tensor and not target:
            return put(result, where(args[0]))
        if target in ("cuda", "cpu") or not tensors((args, kwargs)):
            return put(result, target or "cpu")
        return result


def told_the_truth():
    frame = sys._getframe(2)
    while "__torch_function__" in frame.f_code.co_name:  # other modes may stand in between
        frame = frame.f_back
    return any(part in frame.f_code.co_filename for part in TOLD_THE_TRUTH)


def move(func, args, kwargs):
    tensor, *rest = args
    asked = [
        kwargs.get("device"),
        *(tensor for tensor in rest if isinstance(tensor, str | torch.device)),
    ]
    implied = {T.cuda: "cuda", T.cpu: "cpu"}.get(func)
    target = next((torch.device(wish).type for wish in asked if wish), implied)
    if target not in ("cuda", "cpu"):
        return func(*args, **kwargs)
    dtype = next(
        (tensor for tensor in rest if isinstance(tensor, torch.dtype)), kwargs.get("dtype")
    )
    copy = where(tensor) != target or kwargs.get("copy", False)
    return put(tensor.to(dtype=dtype, copy=copy), target)


def cards():
    """The visible cards' numbers."""
    wanted = os.environ.get("PRETEND_GPUS", "0")
    present = [str(index) for index in range(4 if wanted == "old-driver" else int(wanted))]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return present if visible is None else [word for word in visible.split(",") if word in present]


def is_available():
    return bool(cards()) and os.environ["PRETEND_GPUS"] != "old-driver"


def init():
    if not is_available():
        raise RuntimeError(OLD_DRIVER if cards() else "No CUDA GPUs are available")
    enter_modes()


@functools.cache
def enter_modes():
    """Only in a process that starts CUDA, since they slow every operator."""
    Names().__enter__()
    Rules().__enter__()


def index_of(device):
    index = device if isinstance(device, int) else torch.device(device).index
    if index >= len(cards()):
        raise RuntimeError("CUDA error: invalid device ordinal")
    return index


def set_device(device):
    init()
    state.device = index_of(device)


def get_device_properties(device):
    init()
    uuid = f"pretend-{cards()[index_of(device)]}"
    return SimpleNamespace(name="Pretend GPU", major=8, minor=0, uuid=uuid, total_memory=40 << 30)


def outside_torch(owner, name, pretended):
    """torch itself keeps its own function, and so stays on its CPU paths."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def either(*args, **kwargs):
        inside = "/torch/" in sys._getframe(1).f_code.co_filename
        return (original if inside else pretended)(*args, **kwargs)

    setattr(owner, name, either)


def install():
    for name, pretended in {
        "is_available": is_available,
        "device_count": lambda: len(cards()),
        "init": init,
        "set_device": set_device,
        "get_device_properties": get_device_properties,
        "get_arch_list": lambda: ["sm_80"],
        "synchronize": lambda device=None: init(),
        "is_initialized": lambda: bool(enter_modes.cache_info().currsize),
        "get_rng_state": torch.get_rng_state,
        "set_rng_state": torch.set_rng_state,
        "max_memory_reserved": lambda device: (device == state.device) << 20,
        "max_memory_allocated": lambda device=None: 1 << 20,
        "reset_peak_memory_stats": lambda device=None: None,
    }.items():
        outside_torch(torch.cuda, name, pretended)
    real = dist.init_process_group

    def init_process_group(backend=None, *args, **kwargs):
        state.backend = backend
        if "nccl" in str(backend):
            init()
            backend = "gloo"
        return real(backend, *args, **kwargs)

    outside_torch(dist, "init_process_group", init_process_group)


def install_in_horovod():
    sys.modules["horovod.torch"].nccl_built = lambda: True
