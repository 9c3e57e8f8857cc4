"""How labs on one machine keep out of each other's way, whichever users run them.

A claim is a name in Linux's abstract socket namespace: every user sees it, only one can take it,
and it ends with its process.
"""

import errno
import socket
from contextlib import ExitStack


def claim(name: str, held: ExitStack) -> bool:
    """Claim a name for as long as `held` is open. Return false if somebody else has it."""
    holder = socket.socket(socket.AF_UNIX)
    try:
        holder.bind(f"\0distlab-{name}")
    except OSError as error:
        holder.close()
        return error.errno != errno.EADDRINUSE
    held.enter_context(holder)
    return True
