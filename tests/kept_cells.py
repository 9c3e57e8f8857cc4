"""Run source text on kept ranks as `%%ranks --keep` would, with no kernel."""

import inspect
import itertools
import os
import signal
import threading

import pytest

from distlab.notebook import cells

SUM = "total = torch.tensor([rank + 1.0]); dist.all_reduce(total); total.item()"
_numbers = itertools.count(1)


def cell(ranks, source, **options):
    source = inspect.cleandoc(source) if source.startswith("\n") else source
    return ranks.run(cells.compile_cell(source, f"<cell {next(_numbers)}>", True), **options)


def interrupted(ranks, source, seconds, **options):
    """Press the stop button after a while, and return what it says."""
    threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt) as interrupt:
        cell(ranks, source, **options)
    return str(interrupt.value)
