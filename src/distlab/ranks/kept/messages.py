"""What a caller and its kept ranks tell each other, beside the messages of every launch."""

import signal
from dataclasses import dataclass

from distlab.probes.link import Link

#: Raises KeyboardInterrupt in the user's code. Programs have their own handlers for SIGINT.
INTERRUPT = signal.SIGRTMIN + 4

#: A process group's name and ranks.
GroupName = tuple[str, tuple[int, ...]]
#: A DDP or FSDP model's ranks, and a name that they agree on.
ModelName = tuple[tuple[int, ...], str]


@dataclass(frozen=True)
class Call:
    """Run the call in the payload's file, once you have taken the variables named in `takes`."""

    number: int
    takes: frozenset[str]
    audit: bool
    link: Link | None
    #: torch names a group by a count, in which a failure may have left some ranks behind.
    groups_made: int
    #: The caller's `sys.path` and directory.
    surroundings: tuple[list[str], str]
    #: The last exception is no longer wanted for the debugger.
    forgets_error: bool


@dataclass(frozen=True)
class Called:
    """Comes just before a rank's report. Its variables are its `own`, or as they were `given`."""

    own: frozenset[str]
    given: frozenset[str]
    #: Those of its own that it has not merely imported.
    made: frozenset[str]
    has_taken: bool
    groups_made: int
    #: A call of torch.distributed raised, or was dropped, so the journal may be ahead of the truth.
    disturbed: bool
    #: A DDP or FSDP model has communicated.
    used_wrapper: bool
    gpu_bytes: int


@dataclass(frozen=True)
class Rest:
    """The call is over on every rank."""


@dataclass(frozen=True)
class Hold:
    """Answer with your `Progress`, and begin no further training step until `StopAfter`."""


@dataclass(frozen=True)
class Progress:
    """A rank has finished `steps`. If it is still training, two more should take `seconds`."""

    steps: int
    seconds: float


@dataclass(frozen=True)
class StopAfter:
    steps: int | None


@dataclass(frozen=True)
class Cut:
    """Close Gloo's connections, so that every wait for another rank ends in an error."""


@dataclass(frozen=True)
class Inspect:
    """Leave any unfinished training step, and answer with your `Condition`."""


@dataclass(frozen=True)
class Condition:
    """A rank's groups and, for each model, what its ranks must have in common.

    None stands for a model that can't go on.
    """

    groups: frozenset[GroupName]
    models: dict[ModelName, object]


@dataclass(frozen=True)
class Repair:
    """Give the `groups` new connections, and make the `broken` models refuse to run."""

    number: int
    groups: tuple[GroupName, ...]
    broken: frozenset[ModelName]
    clear_gradients: bool


@dataclass(frozen=True)
class Repaired:
    pass


@dataclass(frozen=True)
class Debug:
    """Open the debugger where the last exception was raised, and report as after a call."""
