"""Remember that this process has used generated pictures in place of Fashion-MNIST.

Whatever it then draws or saves says so. The mark is a variable, so ranks and scripts inherit it.
"""

import os

#: What `--data` calls it.
NAME = "stand-in"
DESCRIPTION = "a generated stand-in, not Fashion-MNIST"
VARIABLE = "DISTLAB_USED_STAND_IN"


def mark(used: bool = True) -> None:
    if used:
        os.environ[VARIABLE] = "1"
    else:
        os.environ.pop(VARIABLE, None)


def is_used() -> bool:
    return VARIABLE in os.environ
