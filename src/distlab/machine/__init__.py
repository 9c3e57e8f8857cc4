"""What this machine has: cores, memory, GPUs, this rank's device, and a build of Horovod."""

from typing import TYPE_CHECKING

from distlab.core import lazy

if TYPE_CHECKING:
    from distlab.machine.host import cores

__getattr__, __dir__ = lazy.exports(__name__)
