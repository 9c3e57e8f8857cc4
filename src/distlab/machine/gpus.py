"""The one answer to "which GPUs can I use?", and the words for a fall-back to the CPU.

`torch.cuda.device_count()` is no answer: it counts cards that an old driver, or a torch with no
code for them, can't use.
"""

import os
import re
import sys
import warnings
from dataclasses import dataclass

from distlab.core.ipython import kernel_shell
from distlab.machine import host

NO_GPU = "There is no GPU"
NO_NCCL = "This Horovod was built without NCCL"
DOCTOR = "`distlab doctor` says more."
_said: set[str] = set()


@dataclass(frozen=True)
class Gpu:
    """A GPU, with torch's `index` for it and its `selector` for CUDA_VISIBLE_DEVICES."""

    index: int
    selector: str
    uuid: str
    name: str
    memory: int


@dataclass(frozen=True)
class Gpus:
    """The GPUs that torch can use. If there are none, `why_none` is a sentence with no stop."""

    usable: tuple[Gpu, ...] = ()
    why_none: str = NO_GPU

    def why_too_few(self, ranks: int) -> str:
        """Say why `ranks` ranks can't have a GPU each, or nothing if they can."""
        count = len(self.usable)
        if count >= ranks:
            return ""
        there = f"there {'is' if count == 1 else 'are'} {count}"
        return f"{ranks} ranks need {ranks} GPUs and {there}" if count else self.why_none


def look() -> Gpus:
    """Ask torch. This starts CUDA, so the launcher calls it in a process of its own."""
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    with warnings.catch_warnings(action="ignore"):  # we give the reason ourselves
        if not torch.cuda.is_available():
            return Gpus(why_none=_why_unavailable(visible))
        cards = [
            torch.cuda.get_device_properties(number) for number in range(torch.cuda.device_count())
        ]
    built = torch.cuda.get_arch_list()
    usable = tuple(
        Gpu(
            index,
            visible.split(",")[index].strip() if visible else str(index),
            str(card.uuid),
            card.name,
            card.total_memory,
        )
        for index, card in enumerate(cards)
        if torch.version.hip or build_supports((card.major, card.minor), built)
    )
    return Gpus(usable, "" if usable else f"This torch has no code for the {cards[0].name}")


def _why_unavailable(visible: str | None) -> str:
    import torch

    if torch.cuda.device_count():
        try:
            torch.cuda.init()
        except RuntimeError as error:
            first_sentence = re.split(r"\.\s|\n", str(error))[0].rstrip(".")
            return f"torch can't start CUDA: {first_sentence}"
    if not host.nvidia_smi("--query-gpu=uuid", "--format=csv,noheader"):
        return "The GPU has no working driver here" if host.cards_on_bus() else NO_GPU
    if not torch.version.cuda:
        return "This torch is built without CUDA"
    if visible is not None:
        return f"CUDA_VISIBLE_DEVICES={visible!r} leaves torch no GPU"
    return "torch can't start CUDA"


def gpu_count() -> int:
    """Return how many GPUs torch can really use here."""
    return len(look().usable)


def build_supports(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Return whether code built for `architectures` ("sm_80", "compute_90") runs on such a GPU."""
    for architecture in architectures:
        kind, _, number = architecture.partition("_")
        built = divmod(int(number.rstrip("af")), 10)
        # Machine code runs within its major version; PTX is compiled for anything newer.
        if built <= capability and (kind == "compute" or built[0] == capability[0]):
            return True
    return False


def built_architectures() -> list[str]:
    """Return the GPU architectures in this torch, which lists them only if it sees a GPU."""
    from unittest import mock

    import torch

    with mock.patch("torch.cuda.is_available", lambda: bool(torch.version.cuda)):
        return torch.cuda.get_arch_list()


def refusal(why: str) -> str:
    """Return the message for work that must have a GPU, and can't."""
    return f"This run asks for GPUs, and has too few. {why}. {DOCTOR}"


def is_news(note: str) -> bool:
    """Return true the first time that this process asks about this note."""
    fresh = bool(note) and note not in _said
    _said.add(note)
    return fresh


def say_fall_back(why: str) -> None:
    """Tell the user, once, why their work runs on the CPU."""
    if is_news(note := f"{why}, so this runs on the CPU. {DOCTOR}"):
        # A notebook paints standard error red, and for most learners nothing is wrong.
        print(f"distlab: {note}", file=sys.stdout if kernel_shell() else sys.stderr)
