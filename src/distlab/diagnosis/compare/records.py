"""What the two runs of a comparison report."""

from dataclasses import dataclass, field

from distlab.diagnosis.records import Site


@dataclass(frozen=True)
class Gap:
    """One parameter's gradient on a rank, `g`, beside that of one process, `r`, as dot products."""

    name: str
    gg: float
    rr: float
    gr: float
    apart: float  # of g - r with itself


@dataclass(frozen=True)
class Step:
    """One optimizer step, with so many batches, backward passes and scheduler steps before it.

    One process also has the `gaps` to each rank, unless the step could not be compared.
    """

    site: Site
    rates: dict[str, float]
    batches: int
    backwards: int
    scheduled: int
    gaps: dict[int, list[Gap]] = field(default_factory=dict)


@dataclass
class Observed:
    """One process's run, as far as it went."""

    steps: list[Step] = field(default_factory=list)
    #: Why it can't be compared.
    refusal: str = ""
    #: We have ended it, perhaps just before it would `save` this file.
    stopped: bool = False
    save: str = ""
    neutralised: set[str] = field(default_factory=set)
    low_precision: bool = False
    #: Its steps draw random numbers that the other run does not get.
    other_randomness: bool = False
    #: A checksum of each parameter at the start, unless it is sharded.
    starts: dict[str, int] = field(default_factory=dict)
    combines_activations: bool = False
    #: The size that the program asks for, and whether it read a loader's length before training.
    batch_size: int | None = None
    counts_batches: bool = False
    #: Only for one process: all ranks had the same batches; or it takes several for each of theirs.
    same_batches: bool = False
    accumulates_more: bool = False
