"""In a kept rank: end every wait on Gloo, and give each process group new connections.

A call that has no partner would pair with the next cell's, and Gloo can't take one back. So its
connections are closed for good. Models and meshes keep their group objects, and
`probes.intercept` sends those groups' later calls through replacements.
"""

import os
import socket
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from inspect import signature
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from distlab.core import private
from distlab.machine import this_rank
from distlab.probes import emulator, intercept
from distlab.probes.patching import around
from distlab.ranks import engine_torch
from distlab.ranks.kept.messages import GroupName

#: A descriptor, and what it stood for: its number may since have gone to something else.
_Socket = tuple[int, str]


@dataclass
class _Group:
    group: dist.ProcessGroup
    timeout: timedelta
    sockets: set[_Socket]
    #: The replacement's backend, and then the replacement.
    parts: list[Any] = field(default_factory=list)


class Groups:
    """Follows every process group that this rank makes from now on."""

    def __init__(self) -> None:
        self._groups: dict[GroupName, _Group] = {}
        #: While a group is being made, the sockets from before it.
        self._before: set[_Socket] | None = None
        self._store_port, self._silence = int(os.environ.get("MASTER_PORT", 0)), ExitStack()
        parameters = signature(private.make_group.value)

        @around(*private.make_group.place)
        def make_group(original: Any, *args: Any, **kwargs: Any) -> Any:
            named, self._before = parameters.bind(*args, **kwargs).arguments, _sockets()
            try:
                made = original(*args, **kwargs)
                ranks = tuple(named["global_ranks_in_group"] or range(named["group_size"]))
                is_gloo = "gloo" in str(dist.BackendConfig(named["backend"]))
                if is_gloo and len(ranks) > 1 and this_rank.rank() in ranks:
                    group = _Group(made[0], named["timeout"], _sockets() - self._before)
                    self._groups[str(named["group_name"]), ranks] = group
            finally:
                self._before = None
            return made

    def names(self) -> frozenset[GroupName]:
        """Return the groups that have not been destroyed, and let go of the others."""
        for name, known in list(self._groups.items()):
            if known.group not in private.world.value.pg_map:
                self._close(self._groups.pop(name))
        return frozenset(self._groups)

    def cut(self) -> None:
        """Any thread may call this."""
        emulator.released.set()
        for known in list(self._groups.values()):
            _shut(known.sockets)
        if (before := self._before) is not None:  # it waits at the store for the other members
            self._silence.enter_context(engine_torch.silenced())  # or it prints a C++ stack
            _shut(_sockets() - before)
            _shut(before, only_to=self._store_port)

    def renew(self, names: Iterable[GroupName], number: int) -> None:
        """Connect these groups again, in the same order on every rank. Any others stay cut."""
        for known in self._groups.values():
            self._close(known)
        emulator.forget_calls()
        self._silence.close()
        with engine_torch.quietly():
            store = dist.TCPStore(engine_torch.ADDRESS, self._store_port)
            # New groups meet at the default group's store, whose connection may have been cut.
            if (default := dist.group.WORLD) in (table := private.world.value.pg_map):
                table[default] = table[default][0], dist.PrefixStore(f"after {number}", store)
            for name in filter(self._groups.__contains__, names):
                self._replace(name, dist.PrefixStore(f"renewed {number} {name}", store))

    def _replace(self, name: GroupName, store: dist.Store) -> None:
        known, before = self._groups[name], _sockets()
        place = store, name[1].index(this_rank.rank()), len(name[1])
        backend = dist.ProcessGroupGloo(*place, known.timeout)
        group, gloo = dist.ProcessGroup(*place), dist.ProcessGroup.BackendType.GLOO
        private.choose_backend(group, gloo)
        for device in ("cpu", "cuda"):
            private.add_backend(group, torch.device(device), gloo, backend)
        takes_cuda = "cuda:nccl" not in dist.get_backend_config(known.group)
        intercept.replacements[id(known.group)] = private.box_group(group), takes_cuda
        known.sockets, known.parts = _sockets() - before, [backend, group]

    def _close(self, known: _Group) -> None:
        _shut(known.sockets)
        intercept.replacements.pop(id(known.group), None)
        while known.parts:  # the backend goes last, since it lets go of the GIL as its threads end
            known.parts.pop()


def _sockets() -> set[_Socket]:
    found = set()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if (target := str(link.readlink())).startswith("socket:"):
                found.add((int(link.name), target))
    return found


def _shut(sockets: set[_Socket], only_to: int | None = None) -> None:
    """End the connections to this machine among these. Their owners still close the descriptors."""
    for descriptor, _ in sockets & _sockets():
        with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as connection:
            peer = connection.getpeername()
            is_local = isinstance(peer, tuple) and peer[0].endswith(("127.0.0.1", "::1"))
            if is_local and only_to in (None, peer[1]):
                connection.shutdown(socket.SHUT_RDWR)
