"""One module a workload, and the loop that they share."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distlab.workloads.workload import Workload


def load(name: str, quick: bool = False, size: str = "small") -> "Workload":
    """A workload with its default data, to look at or to time."""
    from distlab.workloads import settings, workload

    return workload.load(settings.Settings(name, quick=quick, size=size))
