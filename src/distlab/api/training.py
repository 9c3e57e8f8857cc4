"""`distlab train` and `distlab evaluate`: start ranks or join them, and say how it went."""

import json
import os
import signal
import sys
import textwrap
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from distlab import context, stand_in
from distlab.api import reports
from distlab.api.signals import Relay
from distlab.findings import BadInput, Explained, RunFailed
from distlab.ranks import launcher
from distlab.workloads.settings import Result, Settings, lacking, require_device_name

if TYPE_CHECKING:
    import torch

    from distlab.training import StopRequest


def train(
    settings: Settings,
    *,
    ranks: int | None,
    engine: str | None,
    device: str | None,
    profile: bool,
    report: Path | None,
) -> int:
    """Gives the exit code. After a signal that is 128 plus its number, so that no scheduler takes
    the run for finished."""
    if problem := lacking(settings.workload):
        raise BadInput(problem)
    stand_in.mark(settings.data == stand_in.NAME)  # whatever the notebook that ran this has used
    launched_by, device = _launcher_engine(), _wished(device)
    lead = not launched_by or context.rank() == 0
    if report and lead:
        reports.check(report, "--result", _files(settings.data))
    if launched_by:
        _require_agreement(launched_by, engine, ranks)
        outcome = _as_worker(settings, launched_by, device, profile)
    else:
        ranks = ranks if ranks is not None else _default_ranks(device)
        options = launcher.Options(ranks, engine or "torch", device.partition(":")[0])
        relay, status = Relay(settings.workload, ranks), "failed"
        try:
            outcome = launcher.run(_on_our_rank, (settings, profile), options, relay)[0][0]
            if isinstance(outcome, Result):
                status = "failed" if outcome.failure else "finished"
                status = "interrupted" if outcome.stopped_by else status
        except RunFailed as failure:
            if relay.received:
                name, status = signal.Signals(relay.received[0]).name, "interrupted"
                print(f"distlab: stopped by {name}, with no new checkpoint.", file=sys.stderr)
                return 128 + relay.received[0]
            print(failure, file=sys.stderr)
            return 1
        finally:
            relay.close(status)
    if isinstance(outcome, Explained):
        raise BadInput(str(outcome))
    if lead:
        _announce(outcome, report)
    if outcome.stopped_by:
        return 128 + signal.Signals[outcome.stopped_by]
    return 1 if outcome.unsaved or outcome.failure else 0


def evaluate(
    target: str,
    workload: str | None,
    *,
    data: str | None,
    device: str | None = None,
    report: Path | None,
    as_json: bool,
) -> int:
    """Gives the exit code."""
    from distlab.training import CheckpointError
    from distlab.workloads import scoring

    if report:
        reports.check(report, "--result", _files(data))
    try:
        result = scoring.evaluate(target, workload, data, context.settle_device(_wished(device)))
    except CheckpointError as error:
        raise BadInput(str(error)) from None
    text = f"{result}\nFrom {result.checkpoint}"
    print(json.dumps(result.as_json(), indent=1) if as_json else _sample(result) + text)
    if result.failure:
        print(f"distlab: this model is of no use: {result.failure}.", file=sys.stderr)
    if report:
        _store(result, report)
    return 1 if result.failure else 0


def _files(data: str | None) -> list[str]:
    return [data, *data.split(",")] if data else []


def _store(result: Result, path: Path) -> None:
    """Write the result, unless that would replace a finished run's with a lesser one."""
    earlier = reports.read(path)
    finished = earlier and not (earlier.get("stopped_by") or earlier.get("failure"))
    repeated = not result.steps_this_run and earlier.get("weights_sha256") == result.weights_sha256
    if finished and (result.stopped_by or result.failure or (repeated and earlier.get("seconds"))):
        print(f"distlab: {path} keeps the result of the run that finished.", file=sys.stderr)
    else:
        reports.write(path, result.as_json())


def _launcher_engine() -> str | None:
    """The engine that goes with whoever started this process as a rank, if anybody did."""
    if "HOROVOD_RANK" in os.environ or "OMPI_COMM_WORLD_RANK" in os.environ:
        return "horovod"
    return "torch" if {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys() else None


def _require_agreement(launched_by: str, engine: str | None, ranks: int | None) -> None:
    command = "torchrun" if launched_by == "torch" else "horovodrun"
    if engine not in (None, launched_by):
        raise BadInput(f"--engine {engine} can't run under {command}. Leave --engine out.")
    if ranks not in (None, context.world_size()):
        raise BadInput(
            f"--ranks is {ranks}, but {command} started {context.world_size()}. Leave --ranks out."
        )


def _wished(flag: str | None) -> str:
    """Return the flag's device, else the job's: a job that Slurm gave GPUs must use them."""
    if flag is not None:
        require_device_name(flag)
        return flag
    granted = os.environ.get("SLURM_GPUS_ON_NODE", "0") not in ("", "0")
    return "cuda" if granted and not os.environ.get("DISTLAB_DEVICE") else context.wish()


def _default_ranks(device: str) -> int:
    if device == "cpu":
        return 2
    return len(launcher.usable_gpus(os.environ.get("CUDA_VISIBLE_DEVICES")).usable) or 2


def _as_worker(settings: Settings, engine: str, wished: str, profile: bool) -> Result | Explained:
    from distlab.ranks import tuning
    from distlab.training import StopRequest, joining

    tuning.tune_this_rank()
    device = joining.join(engine, wished)
    # Not sooner: while a rank waits for the others it has nothing to save, and should just end.
    return _work(settings, profile, device, StopRequest())


def _on_our_rank(settings: Settings, profile: bool) -> Result | Explained:
    from distlab.training import StopRequest

    return _work(settings, profile, context.device(), StopRequest())


def _work(
    settings: Settings, profile: bool, device: "torch.device", stop: "StopRequest"
) -> Result | Explained:
    from distlab.api import logging, profiling
    from distlab.workloads import loop

    profiler = profiling.profile(settings.workload) if profile else nullcontext()
    try:
        return loop.train(settings, device, stop, logging.log, profiler)
    except Explained as error:  # every rank has the same one, and it is no crash
        return error


def _sample(result: Result) -> str:
    """A learner's text may hold control characters, which a terminal would obey."""
    shown = "".join(it if it.isprintable() or it in "\n\t" else " " for it in result.sample or "")
    return shown and f"A sample:\n{textwrap.indent(shown, '  | ', lambda _: True)}\n"


def _announce(result: Result, report: Path | None) -> None:
    if result.stopped_by:
        kept = f"Run the same command to go on from {result.checkpoint}"
        kept = kept if result.checkpoint else "Nothing was saved. --checkpoint says where to save."
        print(f"Stopped by {result.stopped_by} at step {result.steps}. {kept}")
    elif not result.failure:
        print(f"{_sample(result)}{result}")
    sys.stdout.flush()
    if result.failure:
        print(f"distlab: training failed: {result.failure}.", file=sys.stderr)
    if result.unsaved:
        print(f"distlab: {result.unsaved}", file=sys.stderr)
    if report:
        _store(result, report)
