"""What the audit writes in a rank's journal."""

from dataclasses import dataclass
from typing import Literal

from distlab.diagnosis.records import Audited, Group, Site

#: Why some parameters are taken to be one model on the ranks of a group:
#:   synchronised  DDP, Horovod's optimizer or the program itself averages their gradients
#:   sharded       each rank has a part of them, so only their learning rates can be compared
#:   inside        they are in a wrapped model, and came too late for its wrapper
#:   outside       they are trained together with a wrapped model
#:   alone         the ranks exchange nothing
#:   sampled       likewise, and a DistributedSampler feeds them
Basis = Literal["synchronised", "sharded", "inside", "outside", "alone", "sampled"]
Use = Literal["training", "evaluation", "unknown"]
#: In the order in which one step reaches them.
Stage = Literal["input", "loss", "sent", "gradient", "weights"]
#: How many of the smallest checksums stand for the samples of one epoch.
SKETCH = 256


@dataclass(frozen=True)
class Weights(Audited):
    """A checksum for each parameter of a model, just before or after a step.

    Ranks are at the same point of training if `moment` is equal. An empty one is the run's end.
    Before a step there are also the learning `rates`, and a checksum of the optimizer's `settings`.
    """

    group: Group
    model: str
    basis: Basis
    moment: tuple[int, ...]
    step: int
    updated: bool
    sums: dict[str, int]
    rates: dict[str, float]
    settings: int
    site: Site


@dataclass(frozen=True)
class Retracted(Audited):
    """The ranks exchange tensors in some way of their own, so `model` may be meant to differ."""

    model: str


@dataclass(frozen=True)
class DataParallel(Audited):
    """These ranks should train on different samples."""

    ranks: tuple[int, ...]


@dataclass(frozen=True)
class Trained(Audited):
    """Checksums of the model's input and of the loss, in this rank's nth backward pass."""

    number: int
    inputs: int
    loss: int | None
    site: Site


@dataclass(frozen=True)
class WorkerShare:
    """What one loader worker gave: checksums of its first batches, and a sketch of its samples."""

    batches: tuple[int, ...]
    sketch: frozenset[int]


@dataclass(frozen=True)
class Epoch(Audited):
    """One pass over a data set. `sketch` is the smallest checksums of the samples trained on.

    A `stream` is an IterableDataset. It has the `shares` of its loader's first two `workers`.
    Those are None for a sampler that is used with no loader.
    """

    dataset: int
    length: int
    site: Site
    sampler: str
    shuffles: bool
    shard: int | None
    seed: int | None
    drawn: int
    order: int
    use: Use
    optimizer: int
    sketch: frozenset[int]
    stream: bool
    workers: int | None
    shares: tuple[WorkerShare, ...]


@dataclass(frozen=True)
class Samples(Audited):
    """The samples that a rank trained on, or evaluated at `site`: all keys up to `ceiling`.

    A key is a checksum of a sample's content, or of its position in the data set.
    """

    use: Use
    known_by: Literal["content", "position"]
    keys: frozenset[int]
    ceiling: int
    site: Site


@dataclass(frozen=True)
class Stepped(Audited):
    """How many steps this rank's busiest optimizer has taken, each after a backward pass."""

    count: int


@dataclass(frozen=True)
class Idle(Audited):
    """From `step` to the end, an optimizer found no gradient, though the model had some.

    It holds `others` than the model's parameters, or copies that FSDP had `gathered` for a while,
    or the right ones with their gradients `cleared`.
    """

    step: int
    cause: Literal["others", "gathered", "cleared"]
    site: Site


@dataclass(frozen=True)
class NonFinite(Audited):
    """The first NaN or infinity that a rank met in one step, after so many `calls` in that step.

    Its weights were `spoiled` by the step, or the step was `applied` with finite gradients, or it
    was `skipped`, like all the later ones.
    """

    step: int
    calls: int
    stage: Stage
    outcome: Literal["spoiled", "applied", "skipped", ""]
    site: Site


@dataclass(frozen=True)
class Wrote(Audited):
    """The rank has written this file from its start."""

    path: str
    site: Site


@dataclass(frozen=True)
class AuditStopped(Audited):
    """The audit could not go on, so what it has not found says nothing."""

    reason: str
