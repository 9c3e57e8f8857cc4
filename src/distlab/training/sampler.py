"""A place in the data that means the same on any number of ranks."""

from collections.abc import Iterator

import numpy

from distlab.core.findings import BadInput
from distlab.training.world import World


class ResumableSampler:
    """Cuts each epoch's shuffled order into global batches, and gives this rank its share of each.

    Only `advance` moves it, so call that after each optimizer step. A DataLoader reads ahead, and a
    place that moved with the reading would count samples that were never trained on.

    Nothing is padded or dropped: an epoch's last batch may be short, and a share of it empty.
    """

    def __init__(
        self,
        samples: int,
        batch_size: int,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        world = World.current()
        self.rank = world.rank if rank is None else rank
        self.world_size = world.size if world_size is None else world_size
        if samples < 1:
            raise BadInput("There are no samples to train on.")
        if batch_size < self.world_size:
            raise BadInput(
                f"A global batch of {batch_size} is too small for {self.world_size} ranks."
            )
        self.samples, self.batch_size, self.seed = samples, batch_size, seed
        self.epoch = self.offset = 0
        self._shuffled: tuple[int, numpy.ndarray] | None = None

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.samples // self.batch_size)

    def batch(self) -> list[int]:
        """Return the indices of the whole global batch for the coming step."""
        return self._order()[self.offset : self.offset + self.batch_size].tolist()

    def share(self) -> list[int]:
        """Return this rank's indices for the coming step."""
        return self.batch()[self.rank :: self.world_size]

    def advance(self) -> None:
        self.offset += self.batch_size
        if self.offset >= self.samples:
            self.epoch, self.offset = self.epoch + 1, 0

    def __iter__(self) -> Iterator[list[int]]:
        """Yield this rank's shares of the rest of the epoch, as a DataLoader's `batch_sampler`."""
        order, size = self._order(), self.batch_size
        return (
            order[start : start + size][self.rank :: self.world_size].tolist()
            for start in range(self.offset, self.samples, size)
        )

    def __len__(self) -> int:
        return len(range(self.offset, self.samples, self.batch_size))

    def state_dict(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("samples", "seed", "epoch", "offset")}

    def load_state_dict(self, state: dict[str, int]) -> None:
        if (state["samples"], state["seed"]) != (self.samples, self.seed):
            raise BadInput(
                f"The saved place is in {state['samples']:,} samples shuffled with seed "
                f"{state['seed']}, not {self.samples:,} with seed {self.seed}."
            )
        self.epoch, self.offset = state["epoch"], state["offset"]

    def _order(self) -> numpy.ndarray:
        if not self._shuffled or self._shuffled[0] != self.epoch:
            # NumPy promises that RandomState's stream never changes, so an upgrade keeps the order.
            random = numpy.random.RandomState([self.seed, self.epoch])
            self._shuffled = self.epoch, random.permutation(self.samples)
        return self._shuffled[1]
