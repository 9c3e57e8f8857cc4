"""Everything that diagnosis attaches to a rank. DISTLAB_NO_DIAGNOSIS leaves it all out."""

import os
import sys
from functools import cache

from distlab.core import private
from distlab.probes import calls_torch, journal, shortcut, stack_samples


def _is_wanted() -> bool:
    return not os.environ.get("DISTLAB_NO_DIAGNOSIS")


@cache
def prepare() -> None:
    """Install the hooks. The fork server does this once for all launches: it starts no thread."""
    if not _is_wanted() or private.DIAGNOSIS.problem:
        return
    calls_torch.install()
    shortcut.install()
    stack_samples.install()
    if "horovod.torch" in sys.modules and not private.HOROVOD_CALLS.problem:
        from distlab.probes import calls_horovod

        calls_horovod.install()


def start(descriptor: int) -> None:
    """Begin this rank's journal, in an open file."""
    if _is_wanted():
        prepare()
        is_sampled = journal.is_open()
        journal.begin(descriptor)
        if private.DIAGNOSIS.works() and not is_sampled:
            stack_samples.start()
