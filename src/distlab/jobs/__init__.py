"""Jobs of several nodes: job files, lint, rehearsals and the practice cluster."""

from typing import TYPE_CHECKING

from distlab.core import lazy

if TYPE_CHECKING:
    from distlab.jobs.nodes import LocalNodes, free_port
    from distlab.jobs.step_log import StepLog

__getattr__, __dir__ = lazy.exports(__name__)
