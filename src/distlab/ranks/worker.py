"""The life of one rank: take on the caller's settings, join the others, run, report, wait."""

import atexit
import faulthandler
import gc
import io
import multiprocessing
import os
import socket
import sys
import tempfile
import types
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import numpy
import torch

from distlab.core import private
from distlab.core.storage import shorten_tmpdir
from distlab.machine import this_rank
from distlab.probes import attach, emulator, failures, gpu_waits
from distlab.probes.audit import hooks as audit_hooks
from distlab.ranks import (
    adoption,
    calling,
    debugger,
    dialogue,
    displays,
    engines,
    stacks,
    tuning,
    wire,
)
from distlab.ranks.kept.rank import KeptRank


def run(
    request: wire.Request,
    rank: int,
    rendezvous: dict[str, str],
    payload: int,
    descriptors: wire.Descriptors,
    scratch: str,
) -> None:
    channel = _connect(descriptors)

    def finish_here() -> NoReturn:
        _report(channel, calling.returned(None, parcel, descriptors.result))
        os._exit(0)

    this_rank.finish_here = finish_here
    try:
        _become_fresh_process(scratch, request.is_script)
        _take_on_settings(request, rank, rendezvous)
        if not request.is_script:
            displays.install(request.in_notebook)
        kept = KeptRank(channel, payload, descriptors.result, scratch) if request.kept else None
        _join(request, rank)
        if request.link and not kept:
            emulator.emulate(request.link, Path(scratch))
        attach.start(descriptors.journal)
        if kept:
            kept.serve()
            return _leave()
        if request.may_spawn and private.SPAWNING.works():
            port = int(rendezvous["MASTER_PORT"])
            adoption.install(adoption.Settings(scratch, port, request.audit))
        end_audit = audit_hooks.start() if request.audit else lambda: None
        parcel = calling.read(payload)
        try:
            result = calling.call(parcel)
        finally:
            end_audit()
        adoption.end(None)
        report: object = calling.returned(result, parcel, descriptors.result)
    except BaseException as error:
        report = failures.describe(error)
    _report(channel, report)
    _leave()


def _join(request: wire.Request, rank: int) -> None:
    device = torch.device(request.devices[rank] or "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if request.engine:
        engines.load(request.engine).join(request.backend, device)


def _report(channel: wire.Channel, report: object) -> None:
    """Tell the caller how this rank's code has ended, and wait until it may leave."""
    _flush_files()
    with suppress(EOFError, ConnectionError):
        channel.send(report)
        gpu_waits.finished = True
        # If we left now, slower ranks would see a reset connection and get the blame.
        while channel.receive() == wire.WAIT_FOR_GPU:
            channel.send(calling.wait_for_gpus())


def _leave() -> None:
    # No destroy_process_group(): with a DDP model still alive it sometimes hangs.
    atexit._run_exitfuncs()
    _flush_files()


def _connect(descriptors: wire.Descriptors) -> wire.Channel:
    """Point the standard streams and reports at the caller."""
    for standard, given in enumerate((descriptors.stdin, descriptors.stdout, descriptors.stderr)):
        os.dup2(given, standard)
        os.close(given)
    sys.stdout, sys.stderr = (
        os.fdopen(standard, "w", 1, "utf-8", "backslashreplace", closefd=False)
        for standard in (1, 2)
    )
    sys.__stdout__, sys.__stderr__ = sys.stdout, sys.stderr  # type: ignore[misc]
    stacks.dump_on_demand(descriptors.stack)
    faulthandler.enable(descriptors.stack)
    dialogue.begin(wire.Channel(socket.socket(fileno=descriptors.dialogue)))
    debugger.install()
    channel = wire.Channel(socket.socket(fileno=descriptors.messages))
    this_rank.send_to_parent = channel.send
    return channel


def _become_fresh_process(scratch: str, script: bool) -> None:
    """Undo what a fork has in common with its siblings and a new interpreter would not."""
    os.setpgid(0, 0)
    torch.default_generator.seed()
    numpy.random.seed()
    sys.modules["__main__"] = types.ModuleType("__main__")
    # A cached module is trusted if its source has the same size and the same whole second.
    sys.dont_write_bytecode = True
    # DataLoader workers can find a notebook's classes only if they are forked.
    multiprocessing.set_start_method(None if script else "fork", force=True)
    if not script:
        atexit._clear()  # torch's handlers would slow every launch
    # Their sockets go where the leader cleans up, even after a kill.
    multiprocessing.current_process()._config["tempdir"] = scratch  # type: ignore[attr-defined]
    tempfile.tempdir = None


def _take_on_settings(request: wire.Request, rank: int, rendezvous: dict[str, str]) -> None:
    size = str(len(request.devices))
    os.environ.clear()
    os.environ.update(request.environment)
    os.environ.update(
        rendezvous,
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE=size,
        LOCAL_WORLD_SIZE=size,
        DISTLAB_DEVICE=request.devices[rank] or request.environment.get("DISTLAB_DEVICE", ""),
        DISTLAB_LINK=str(request.link or ""),
        GLOO_SOCKET_IFNAME="lo",
        NCCL_SOCKET_IFNAME="lo",
    )
    os.chdir(request.directory)
    shorten_tmpdir()  # for the programs that a rank starts, such as torch_shm_manager
    os.sched_setaffinity(0, request.cpus)
    sys.path[:], sys.argv[:] = request.path, request.argv
    tuning.tune_this_rank()
    torch.set_num_threads(request.threads)


def _flush_files() -> None:
    # A rank ends without the interpreter's shutdown, which would flush files left open.
    writers = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for file in (
        sys.stdout,
        sys.stderr,
        *(file for file in gc.get_objects() if type(file) in writers),
    ):
        with suppress(OSError, ValueError):
            file.flush()
