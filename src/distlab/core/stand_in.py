"""Remember that this process has used generated data in place of the real data.

Whatever it then draws or saves says so. The mark is a variable, so ranks and scripts inherit it.
"""

import os
from collections.abc import Callable

#: What `--data`, results and checkpoints call it.
NAME = "stand-in"
DESCRIPTION = "a generated stand-in, not the real data"
VARIABLE = "DISTLAB_USED_STAND_IN"
#: A function for each data set that has a stand-in. It says whether the real data is present.
data_sets: list[Callable[[], bool]] = []


def mark(used: bool = True) -> None:
    if used:
        os.environ[VARIABLE] = "1"
    else:
        os.environ.pop(VARIABLE, None)


def is_used() -> bool:
    return VARIABLE in os.environ


def real_data_is_missing() -> bool:
    return not all(is_present() for is_present in data_sets)
