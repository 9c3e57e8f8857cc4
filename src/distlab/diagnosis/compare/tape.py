"""The folder in which the run on N ranks leaves what the run on one needs."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

#: Stands for a rank, in the names of the files that one process leaves.
ALONE = -1


@dataclass(frozen=True)
class Tape:
    """A comparison of so many `ranks`, over at most so many `steps`."""

    folder: Path
    ranks: int
    steps: int
    #: A file that is older than this is the user's.
    began: float

    def path(self, rank: int, *name: object) -> Path:
        return self.folder / "-".join(map(str, (rank, *name)))

    def get(self, rank: int, *name: object) -> Any:
        """Return what was left under this name, or None."""
        try:
            return pickle.loads(self.path(rank, *name).read_bytes())
        except FileNotFoundError:
            return None

    def of_all(self, *name: object) -> dict[int, Any]:
        found = {rank: self.get(rank, *name) for rank in range(self.ranks)}
        return {rank: value for rank, value in found.items() if value is not None}
