"""See the files that a rank's program is about to write from their start.

Appending loses nothing, and caches are their libraries' own business, so neither counts.
"""

import builtins
import io
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from distlab.probes.patching import around

#: Told the file's real path, and whether it gets text.
Listener = Callable[[Path, bool], None]
_NOT_RESULTS = re.compile(
    r"^/(dev(?!/shm/)|proc|sys)/|/(\.cache|\.config|\.triton|__pycache__|torchinductor_[^/]*)/"
    r"|/(site|dist)-packages/|\.lock$|\.tfevents\.[^/]*$"
)
_CACHES = ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_listeners: list[Listener] = []


def listen(listener: Listener) -> None:
    if not _listeners:
        around(builtins, "open")(_open)
        around(io, "open")(_open)
        around(torch, "save")(_save)
    _listeners.append(listener)


def include_safetensors() -> None:
    """Call this now and then: the program may import it at any time, and it writes from Rust."""
    module = sys.modules.get("safetensors.torch")
    if hasattr(module, "serialize_file") and not hasattr(
        vars(module)["serialize_file"], "__wrapped__"
    ):
        around(module, "serialize_file")(_save)


def _open(original: Any, file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
    if isinstance(mode, str) and "w" in mode:
        _announce(file, is_text="b" not in mode)
    return original(file, mode, *args, **kwargs)


def _save(original: Any, *args: Any, **kwargs: Any) -> Any:
    _announce(args[1] if args[1:] else kwargs.get("f"), is_text=False)
    return original(*args, **kwargs)


def _announce(file: Any, is_text: bool) -> None:
    if not isinstance(file, str | bytes | os.PathLike):
        return
    try:
        given = os.fsdecode(file)
        path = Path(os.path.realpath(given))
    except (OSError, ValueError, TypeError):  # the call itself will say so
        return
    cached = any(path.is_relative_to(os.environ[name]) for name in _CACHES if os.environ.get(name))
    if not cached and not _NOT_RESULTS.search(given) and not _NOT_RESULTS.search(str(path)):
        for listener in _listeners:
            listener(path, is_text)
