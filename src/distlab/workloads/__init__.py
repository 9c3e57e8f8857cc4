"""One module a workload, the loop that they share, and the suite that compares them."""

from typing import TYPE_CHECKING

from distlab.core import lazy

if TYPE_CHECKING:
    from distlab.workloads.workload import load

__getattr__, __dir__ = lazy.exports(__name__)
