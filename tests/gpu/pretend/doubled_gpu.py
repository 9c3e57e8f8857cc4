"""Make one real GPU count as two, so that two ranks talk through the real NCCL.

NCCL refuses two ranks on one card of one host. With its own NCCL_HOSTID, each rank passes for
another host, and they talk over loopback sockets. The ranks take turns on the card, so times mean
nothing, and both have `cuda:0`.
"""

import functools
import os
import sys
from dataclasses import replace

#: The second card's entry in CUDA_VISIBLE_DEVICES. CUDA ends the list at an invalid index.
SECOND = "-1"


def install_in_torch():
    import torch

    set_device = torch.cuda.set_device

    @functools.wraps(set_device)
    def set_device_and_host(device):
        rank = os.environ.get("RANK") or os.environ.get("HOROVOD_RANK")
        os.environ["NCCL_HOSTID"] = f"host-of-rank-{rank}"
        set_device(device)

    torch.cuda.set_device = set_device_and_host


def install_in_gpus():
    gpus = sys.modules["distlab.machine.gpus"]
    look = gpus.look

    @functools.wraps(look)
    def look_twice():
        here = look()
        if here.usable and os.environ.get("CUDA_VISIBLE_DEVICES", "").endswith(f",{SECOND}"):
            return replace(here, usable=(here.usable[0], replace(here.usable[0], selector=SECOND)))
        return here

    gpus.look = look_twice


def install_in_placement():
    placement = sys.modules["distlab.ranks.placement"]
    place = placement.place

    def place_on_one_card(*args):
        placed = place(*args)
        return replace(placed, devices=tuple(name.replace(":1", ":0") for name in placed.devices))

    placement.place = place_on_one_card


INSTALLERS = {
    "torch": install_in_torch,
    "distlab.machine.gpus": install_in_gpus,
    "distlab.ranks.placement": install_in_placement,
}
