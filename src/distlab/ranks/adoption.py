"""Let the ranks that a script starts by itself, as with `mp.spawn`, keep journals too.

A process below the script counts as a rank once it has made a default process group of several
ranks. It then leaves a link `WORLD.RANK.pid` in a folder that the caller reads, and writes its
journal to `WORLD.RANK` there. A world's name begins with its size.
"""

import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from inspect import signature
from itertools import count
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch.distributed as dist

from distlab.core import private
from distlab.diagnosis.records import Ended
from distlab.machine import this_rank
from distlab.probes import attach, failures, journal
from distlab.probes.patching import around
from distlab.ranks import engine_torch

_end_audit: list[Callable[[], None]] = []


@dataclass(frozen=True)
class Settings:
    """Where the journals go, and the `port` of the launcher's store."""

    folder: str
    port: int
    audit: bool


@cache  # a forked child has it all already
def install(settings: Settings) -> None:
    named_port = [0]

    @around(BaseProcess, "start")
    def start(original: Any, process: BaseProcess) -> None:
        vars(process)["run"] = _Run(process, vars(process).get("run"), settings)
        try:
            original(process)
        finally:
            del vars(process)["run"]

    @around(*private.create_store.place)
    def connect(
        original: Any, _: str, port: int, rank: int, size: int, *args: Any, **kwargs: Any
    ) -> Any:
        with engine_torch.quietly():
            store = original(engine_torch.ADDRESS, settings.port, rank, size, *args, **kwargs)
        # Each world needs a store of its own, and a script may start several, at one port.
        named_port[0], world = port, f"{port}/{size}"
        return dist.PrefixStore(f"{world}/{store.add(f'{world}/rank {rank}', 1)}", store)

    parameters = signature(private.make_group.value)

    @around(*private.make_group.place)
    def make_group(original: Any, *args: Any, **kwargs: Any) -> Any:
        made, named = original(*args, **kwargs), parameters.bind(*args, **kwargs).arguments
        is_default = not named["global_ranks_in_group"] and "fake" not in str(named["backend"])
        if is_default and named["group_size"] > 1:
            place = named_port[0], _address(named["store"])
            _adopt(settings, named["group_rank"], named["group_size"], place)
        return made


def _address(store: Any) -> object:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return getattr(store, "port", None) or getattr(store, "path", None)


def _adopt(settings: Settings, rank: int, size: int, place: object) -> None:
    end(None)
    for number in count():
        name = Path(settings.folder, f"{size}-{zlib.crc32(ascii(place).encode())}-{number}.{rank}")
        with suppress(FileExistsError):
            Path(f"{name}.pid").symlink_to(str(os.getpid()))
            break
    this_rank.adopted = rank, size
    attach.start(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
    if settings.audit:
        from distlab.probes.audit import hooks

        _end_audit[:] = [hooks.start()]


def end(error: BaseException | None) -> None:
    """Say that this process has done its part, if it is an adopted rank."""
    if this_rank.adopted and journal.is_open():
        for end_audit in _end_audit:
            end_audit()
        journal.write(Ended(failures.describe(error) if error else None))


@dataclass
class _Run:
    """Stands for a process's `run`, and so travels to the child however that is started."""

    process: BaseProcess
    own_run: Callable[[], None] | None
    settings: Settings

    def __call__(self) -> None:
        install(self.settings)
        try:
            self.own_run() if self.own_run else type(self.process).run(self.process)
        except SystemExit as leaving:  # mp.spawn turns an exception into this
            end((leaving.__context__ or leaving) if leaving.code else None)
            raise
        except BaseException as error:
            end(error)
            raise
        end(None)
