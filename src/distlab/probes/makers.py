"""Tell from the stack what made a call: DDP, FSDP, an autograd function, or the program itself."""

import sys
from functools import cache
from types import FrameType

from distlab.core import private
from distlab.core.storage import PACKAGE
from distlab.diagnosis.records import Maker, Site

_PARTS = {
    "torch/distributed/fsdp/": "fsdp",
    "torch/nn/parallel/distributed.py": "ddp",
    "torch/distributed/algorithms/": "ddp",
    "torch/autograd/function.py": "function",
    "torch/autograd/graph.py": "engine",
    "torch/nn/modules/": "program",
    "/torch/": "",
    f"{PACKAGE}/probes/": "",
    "/contextlib.py": "",
}
_forward_sites: set[Site] = set()
_training_sites: set[Site] = set()


@cache
def _kind(file: str) -> str:
    return next((kind for part, kind in _PARTS.items() if part in file), "program")


def maker(may_be_ddp: bool) -> Maker:
    """Name what is making a call just now. DDP's compiled reducer has no frame to know it by."""
    in_backward, by_hook = private.backward_id() != -1, False
    frame: FrameType | None = sys._getframe(1)
    while frame and (kind := _kind(frame.f_code.co_filename)) != "engine":
        if kind == "fsdp":
            return "fsdp"
        if kind == "ddp":
            return "ddp"
        if kind == "function" and in_backward:
            return "autograd"
        if kind == "program" and not in_backward:
            return ""
        by_hook |= kind == "program"
        frame = frame.f_back
    if not in_backward:
        return ""
    return "ddp" if may_be_ddp else "" if by_hook else "autograd"


def is_training(site: Site) -> bool:
    """Return whether a wrapper's call is in backward, or on a line that has led to one before."""
    if private.backward_id() == -1:
        _forward_sites.add(site)
        return site in _training_sites
    _training_sites.update(_forward_sites)
    _forward_sites.clear()
    return True
