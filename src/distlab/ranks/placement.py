"""Decide where ranks run: their devices, their backend, their threads, and whether they fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from distlab.core.findings import BadInput
from distlab.core.text import plural
from distlab.machine.gpus import DOCTOR, NO_NCCL, Gpus
from distlab.probes.link import Link

# A forked rank shares torch's pages with the others. These are floors, with a little room, from
# benchmarks/launch.py: a launch that is refused could not have started.
RANK_BYTES = 20 << 20
PAIR_BYTES = 64 << 10


@dataclass(frozen=True)
class Placement:
    """Where ranks run. `visible` is CUDA_VISIBLE_DEVICES, and `note` is said once."""

    devices: tuple[str, ...]
    backend: str
    label: str
    visible: str
    note: str = ""
    link: Link | None = None


def place(ranks: int, device: str, here: Gpus, free: Mapping[str, int]) -> Placement:
    """Choose each rank's device. `free` is the free memory of each GPU, by UUID."""
    gpus, why = here.usable, here.why_too_few(ranks)
    if device == "cuda" and not gpus:
        raise BadInput(f'device="cuda" needs a GPU that torch can use. {why}. {DOCTOR}')
    if device == "cpu" or (device == "auto" and why):
        note = f"{why}, so ranks run on the CPU and talk over Gloo. {DOCTOR}"
        return Placement(
            ("cpu",) * ranks, "gloo", "CPU, Gloo", "", note if device == "auto" else ""
        )
    emptiest = sorted(gpus, key=lambda gpu: -free.get(gpu.uuid, 0))[:ranks]
    visible = ",".join(gpu.selector for gpu in gpus if gpu in emptiest)
    devices = tuple(f"cuda:{rank % len(emptiest)}" for rank in range(ranks))
    if ranks <= len(gpus):
        # With Gloo beside NCCL, a CPU tensor still works in a collective.
        return Placement(devices, "cpu:gloo,cuda:nccl", "GPU, NCCL", visible)
    # NCCL refuses two ranks on one GPU.
    note = (
        f"{ranks} ranks share {plural(len(gpus), 'GPU')} over Gloo, so timings say nothing about "
        "scaling. Gloo cannot send or receive CUDA tensors; its collectives take them."
    )
    return Placement(devices, "gloo", "shared GPU, Gloo", visible, note)


def place_on_link(ranks: int, link: Link) -> Placement:
    """Place ranks for an emulated link: on the CPU, and labelled as emulated."""
    return Placement(("cpu",) * ranks, "gloo", f"CPU, Gloo, {link}", "", link=link)


def place_horovod(
    ranks: int, device: str, here: Gpus, free: Mapping[str, int], nccl: bool
) -> Placement:
    """Place Horovod's ranks. They can't share a GPU, and need a build with NCCL to use one."""
    if here.usable and not nccl:
        here = Gpus(why_none=NO_NCCL)
    if device == "cuda" and (why := here.why_too_few(ranks)):
        raise BadInput(f'Horovod on device="cuda" needs a GPU for each rank. {why}. {DOCTOR}')
    placed = place(ranks, device, here, free)
    return replace(placed, label=f"Horovod, {placed.label}")


def threads_per_rank(ranks: int, cores: int, environment: Mapping[str, str]) -> int:
    chosen = environment.get("OMP_NUM_THREADS", "")
    return int(chosen) if chosen.isdigit() and int(chosen) else max(1, cores // ranks)


def require_memory(ranks: int, payload: int, available: int) -> None:
    """Refuse ranks that could not even start. Each gets its own copy of the payload."""
    needed = ranks * (RANK_BYTES + payload) + ranks**2 * PAIR_BYTES
    if needed > available:
        sent = (
            f", with {payload / 1e6:,.0f} MB of variables sent to each,"
            if payload > RANK_BYTES
            else ""
        )
        raise BadInput(
            f"{ranks:,} ranks{sent} need at least {needed // 10**6:,} MB of memory, and "
            f"{available // 10**6:,} MB is free. Use fewer ranks."
        )
