"""What the launcher needs of an engine. Each is a module with a `Rendezvous` and a `join`."""

from typing import Any, Protocol

NAMES = ("torch", "horovod")
#: Stands in for an engine when a script brings its own.
SCRIPT = "script"


class Rendezvous(Protocol):
    """Where one launch's ranks meet. The leader makes it, forks the ranks, then serves it."""

    def enter_rank(self, rank: int) -> dict[str, str]:
        """Close the leader's socket in a new rank, and return the variables to reach it."""

    def serve(self) -> None:
        """Run in the leader: start to answer."""


def load(name: str | None) -> Any:
    """Return the engine's module. With no engine, ranks get torchrun's variables and no group."""
    from distlab.ranks import engine_torch, scripts

    if name == "horovod":
        from distlab.ranks import engine_horovod

        return engine_horovod
    return scripts if name == SCRIPT else engine_torch
