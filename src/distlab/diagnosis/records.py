"""What a rank writes in its journal. These are tuples, since one is made for every collective."""

from typing import Literal, NamedTuple

from distlab.diagnosis.evidence import Raised

#: The user's innermost lines in a stack, innermost first, as (file, line).
Site = tuple[tuple[str, int], ...]
Waits = Literal["last", "some", "setup", "stream", "device", "maybe", ""]

#: What made a call: one of two wrappers, an autograd function in backward, or the program itself.
Maker = Literal["ddp", "fsdp", "autograd", ""]


class Group(NamedTuple):
    """torch numbers groups in the order of their making, so ranks may disagree on a name."""

    name: str
    ranks: tuple[int, ...]


class Issued(NamedTuple):
    """A collective, send or receive that is about to start. Peers and roots are global ranks.

    `shapes` are those that must agree between ranks. `stream` is a tag, or Horovod's name for the
    tensor: calls pair off in order within one group and stream. `unused` names parameters that
    DDP is still waiting for, and `handling` is an exception that was on its way out. A rank
    `has_joined` once it has called DDP's or Horovod's `join`. A wrapper's call is
    `in_training` if it is part of backward, or on a line that has led to a backward pass before.

    A call `on_gpu` goes through NCCL. It is `pairwise` if it uses a communicator of only two ranks
    and not the group's. Calls that start together share a `batch`. One that `holds` the stream
    needs no `wait()`: the GPU's later work follows it.
    """

    time: float
    group: Group
    operation: str
    site: Site
    shapes: tuple[tuple[int, ...], ...] = ()
    dtype: str = ""
    peer: int | None = None
    stream: int | str = 0
    reduction: str = ""
    on_gpu: bool = False
    main_thread: bool = True
    unused: tuple[str, ...] = ()
    handling: Raised | None = None
    pairwise: bool = False
    batch: float = 0.0
    holds: bool = False
    has_joined: bool = False
    made_by: Maker = ""
    in_training: bool = False


class Waited(NamedTuple):
    """From `time` on, the GPU's work follows the NCCL calls that were issued at these times."""

    time: float
    calls: tuple[float, ...]


class Dropped(NamedTuple):
    """The handle of the isend that was issued at `time` was freed, and nobody had waited for it."""

    time: float


class StackSample(NamedTuple):
    """A look at a rank that has issued nothing for a moment.

    Its main thread has been asleep for `asleep` seconds. It `waits` for its own last call, for
    some call that we can't name, or for none. With `helpers`, other threads may yet communicate.

    A rank that uses NCCL need not sleep, and only stands still. It may also wait inside a call, for
    NCCL's `setup`, or for its stream, for its whole device, or `maybe` for the GPU.
    `stopped` is the time of the `Waited` at which the stream has stood meanwhile.
    """

    time: float
    site: Site
    waits: Waits
    asleep: float
    helpers: bool
    stopped: float | None = None


class Awaiting(NamedTuple):
    """Horovod waits with the GIL held, so no sample is possible. It says so first, and after."""

    time: float
    site: Site
    call: tuple[Group, int | str] | None


class Ended(NamedTuple):
    """A rank that a script started by itself has returned, or has raised this error."""

    error: Raised | None


class Audited:
    """The base of the audit's records, which are in `audit/records.py`."""


Record = Issued | Waited | Dropped | StackSample | Awaiting | Ended | Audited
