"""`distlab.log`, in a launched rank, a notebook's own kernel, a script, or under torchrun."""

import operator
from typing import Any

from distlab.core import runs
from distlab.core.findings import BadInput
from distlab.machine import this_rank
from distlab.profiling import destination


def log(step: int | None = None, *, total_steps: int | None = None, **values: Any) -> None:
    """Record numbers by name, as in `log(step=10, loss=0.3)`, for the live plot and TensorBoard.

    With `total_steps` the notebook also shows a progress bar. Without `step`, calls are counted.
    """
    numbers = {name: _number(name, value) for name, value in values.items()}
    destination.counts.update(("log", name) for name in numbers)
    if step is None:
        step = max((destination.counts["log", name] for name in numbers), default=0)
    total = None if total_steps is None else _whole("total_steps", total_steps)
    destination.record(runs.Scalars(this_rank.rank(), _whole("step", step), numbers, total))


def _number(name: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        what = f"has shape {tuple(value.shape)}" if hasattr(value, "shape") else f"is {value!r:.60}"
        raise BadInput(f"distlab.log takes single numbers, and {name} {what}.") from None


def _whole(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise BadInput(f"distlab.log needs a whole number for {name}, not {value!r:.60}.") from None
