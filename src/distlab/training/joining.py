"""Join the ranks that torchrun or horovodrun has started, all on one kind of device."""

import json
import socket
from collections.abc import Sequence
from importlib import import_module

import torch
import torch.distributed as dist

from distlab.core.findings import BadInput
from distlab.machine import gpus, this_rank
from distlab.training.world import World

#: A rank's host, the device that it was asked to use, and why it has no GPU, if it has none.
Vote = Sequence[str]


def join(engine: str, wished: str) -> torch.device:
    """Make the process group, or start Horovod, and return this rank's device.

    One node on NCCL and another on Gloo would wait for each other for ever. So if any rank lacks a
    GPU, all use the CPU, or all raise BadInput if `wished` is "cuda".
    """
    device, why = this_rank.choose_device(wished)
    if engine == "horovod":
        hvd = import_module("horovod.torch")
        hvd.init()
        if device.type == "cuda" and not hvd.nccl_built():
            why = gpus.NO_NCCL
        return _agree(device, World.current().gather(_vote(wished, why)), wished)
    store, rank, size = next(dist.rendezvous("env://"))
    store.set(f"distlab/gpu/{rank}", json.dumps(_vote(wished, why)))
    votes = store.multi_get([f"distlab/gpu/{other}" for other in range(size)])
    device = _agree(device, [json.loads(vote) for vote in votes], wished)
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
        store=dist.PrefixStore("default_pg", store),  # the prefix that torch itself would use
        rank=rank,
        world_size=size,
    )
    return device


def _vote(wished: str, why: str) -> Vote:
    return socket.gethostname(), wished, "The CPU was asked for" if wished == "cpu" else why


def _agree(device: torch.device, votes: Sequence[Vote], wished: str) -> torch.device:
    lacking = [(host, why) for host, _, why in votes if why]
    if not lacking:
        torch.cuda.set_device(device)
        return device
    host, why = lacking[0]
    why += f" on {host}" if len(lacking) < len(votes) else ""
    if any(asked.startswith("cuda") for _, asked, _ in votes):
        raise BadInput(gpus.refusal(why))
    if wished == "auto" and this_rank.rank() == 0:
        gpus.say_fall_back(why)
    return torch.device("cpu")
