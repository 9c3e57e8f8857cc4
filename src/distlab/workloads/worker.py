"""One rank's part in `distlab train`, under our launcher or under torchrun or horovodrun."""

from contextlib import nullcontext

import torch

from distlab.core.findings import Explained
from distlab.profiling import capture, scalars
from distlab.ranks import tuning
from distlab.training import StopRequest, joining
from distlab.workloads import loop
from distlab.workloads.settings import Result, Settings


def join_and_train(
    settings: Settings, engine: str, wished: str, profile: bool
) -> Result | Explained:
    tuning.tune_this_rank()
    return train(settings, profile, joining.join(engine, wished))


def train(settings: Settings, profile: bool, device: torch.device) -> Result | Explained:
    """Return the result, or an error that every rank has alike, and that is no crash."""
    # Not sooner: while a rank waits for the others it has nothing to save, and should just end.
    stop = StopRequest()
    profiler = capture.profile(settings.workload) if profile else nullcontext()
    try:
        return loop.train(settings, device, stop, scalars.log, profiler)
    except Explained as error:
        return error
