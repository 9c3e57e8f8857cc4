"""Keep one learner's lab to its share of a server. Kernels and ranks inherit both limits."""

import os
import random
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count

from distlab.core.findings import BadInput
from distlab.machine import host
from distlab.server.claims import claim


def claim_cores(wanted: int, held: ExitStack) -> list[int]:
    """Choose the cores that other labs have claimed least."""
    cores = sorted(os.sched_getaffinity(0))
    if wanted > len(cores):
        raise BadInput(f"--cpus is {wanted}, and only {len(cores)} can be used here.")
    # Containers with networks of their own can't see each other's claims. Chance spreads those.
    start, chosen = random.randrange(len(cores)), list[int]()
    for turn in count():
        for core in cores[start:] + cores[:start]:
            if core not in chosen and claim(f"core-{core}-{turn}", held):
                chosen.append(core)
            if len(chosen) == wanted:
                return sorted(chosen)
    raise AssertionError("count() does not end")


def present_gpus() -> list[str]:
    """List the GPUs for CUDA_VISIBLE_DEVICES, by UUID: CUDA's order may not be nvidia-smi's."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [word.strip() for word in visible.split(",") if word.strip() not in ("", "-1")]
    return host.nvidia_smi("--query-gpu=uuid", "--format=csv,noheader").split()


def choose_gpus(listed: str, present: Sequence[str]) -> list[str]:
    """Read "0,1", "2-5" or "none". Numbers count among the GPUs that are present."""
    if listed.strip().lower() in ("", "none"):
        return []
    chosen: list[str] = []
    for part in listed.split(","):
        ends = [word.strip() for word in part.split("-")]
        if (
            len(ends) > 2
            or not all(end.isdecimal() and len(end) < 9 for end in ends)
            or int(ends[0]) > int(ends[-1])
        ):
            raise BadInput(f"--gpus takes numbers, such as 0,1 or 4-7, or none. It got {listed!r}.")
        if int(ends[-1]) >= len(present):
            there = f"{len(present)} can be seen here. They count from 0"
            raise BadInput(f"--gpus asks for GPU {ends[-1]}, and {there}.")
        chosen += present[int(ends[0]) : int(ends[-1]) + 1]
    return list(dict.fromkeys(chosen))


def confine(gpus: str | None, cpus: int | None, held: ExitStack) -> list[str]:
    """Apply the limits to this process, and return what the learner should be told."""
    notes = []
    if gpus is not None:
        chosen = choose_gpus(gpus, present_gpus())
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(chosen)
        notes.append(f"Your GPUs: {gpus if chosen else 'none'}.")
    if cpus is not None:
        os.sched_setaffinity(0, cores := claim_cores(cpus, held))
        if os.environ.get("OMP_NUM_THREADS", "").isdecimal():
            os.environ["OMP_NUM_THREADS"] = str(min(cpus, int(os.environ["OMP_NUM_THREADS"])))
        notes.append(f"Your cores: {', '.join(map(str, cores))}.")
    return notes
