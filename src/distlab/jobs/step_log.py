"""What each rank of an elastic job did at each step, written by the ranks and read by the lab."""

import json
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Step:
    """One rank's part in one step. `attempt` grows each time that the ranks meet anew."""

    attempt: float
    step: int
    epoch: int
    rank: int
    world_size: int
    loss: float
    samples: list[int]
    time: float
    pid: int


class StepLog:
    def __init__(self, folder: str | Path) -> None:
        self._folder = Path(folder)
        self._steps: list[Step] = []
        self._read: dict[Path, int] = {}

    def write(self, **step: object) -> None:
        """Record one step. It takes the fields of a Step, but for `time` and `pid`."""
        line = json.dumps(asdict(Step(**step, time=time.time(), pid=os.getpid())))  # type: ignore[arg-type]
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / f"steps-{os.getpid()}.jsonl").open("a") as file:
            file.write(f"{line}\n")

    def steps(self) -> list[Step]:
        """Return the steps so far, in order of time. A line that a kill cut short is left out."""
        for path in self._folder.glob("steps-*.jsonl"):
            with path.open("rb") as file:
                file.seek(self._read.get(path, 0))
                lines = [line for line in file if line.endswith(b"\n")]
            self._read[path] = self._read.get(path, 0) + sum(map(len, lines))
            self._steps += [Step(**json.loads(line)) for line in lines]
        self._steps.sort(key=lambda step: step.time)
        return list(self._steps)

    def streak(self, world_size: int) -> int:
        """Return how many steps the latest attempt has made, if it has this many ranks."""
        steps = [step for step in self.steps() if step.rank == 0]
        return sum(
            step.attempt == steps[-1].attempt and step.world_size == world_size for step in steps
        )

    def committed(self) -> list[Step]:
        """Return the steps that no later attempt has done again."""
        steps, began = self.steps(), dict[float, int]()
        for step in steps:
            began[step.attempt] = min(step.step, began.get(step.attempt, step.step))
        return [
            step
            for step in steps
            if all(step.step < first for attempt, first in began.items() if attempt > step.attempt)
        ]
