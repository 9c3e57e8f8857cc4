"""Launch, check and explain distributed PyTorch code from a notebook.

Importing this package imports no torch. Inside IPython it also registers `%%ranks` and starts to
warm the fork server, so that the first launch is quick.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distlab.api.checking import check, solved
    from distlab.api.examining import doctor
    from distlab.api.launching import launch
    from distlab.api.logging import log
    from distlab.api.profiling import profile
    from distlab.context import device
    from distlab.findings import RunFailed
    from distlab.gpus import gpu_count
    from distlab.profiling.spans import span

__all__ = [
    "RunFailed",
    "check",
    "device",
    "doctor",
    "gpu_count",
    "launch",
    "log",
    "profile",
    "solved",
    "span",
]

_HOMES = {
    "RunFailed": "distlab.findings",
    "check": "distlab.api.checking",
    "device": "distlab.context",
    "doctor": "distlab.api.examining",
    "gpu_count": "distlab.gpus",
    "launch": "distlab.api.launching",
    "log": "distlab.api.logging",
    "profile": "distlab.api.profiling",
    "solved": "distlab.api.checking",
    "span": "distlab.profiling.spans",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'distlab' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()) is not None:
    import_module("distlab.api.magic").register(_shell)
