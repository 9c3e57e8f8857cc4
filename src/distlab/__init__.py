"""Launch, check and explain distributed PyTorch code from a notebook.

Importing this package imports no torch. Inside IPython it also registers `%%ranks` and starts to
warm the fork server, so that the first launch is quick.
"""

from typing import TYPE_CHECKING

from distlab.core import lazy
from distlab.core.ipython import any_shell

if TYPE_CHECKING:
    from distlab.api import check, compare, doctor, launch, solved, start
    from distlab.core.findings import RunFailed
    from distlab.machine.gpus import gpu_count
    from distlab.machine.this_rank import device
    from distlab.profiling.capture import profile
    from distlab.profiling.scalars import log
    from distlab.profiling.spans import span

__getattr__, __dir__ = lazy.exports(__name__)

if any_shell():
    import distlab.notebook.magic

    distlab.notebook.magic.register(any_shell())
