"""Wrap one of torch's functions, inside a rank only."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from distlab.core import private


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a function of (original, *args), to have it called in place of `owner.name`."""

    def install(replacement: Callable[..., Any]) -> Callable[..., Any]:
        original = getattr(owner, name)

        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        never_compile(wrapper, replacement)
        setattr(owner, name, wrapper)
        return replacement

    return install


def never_compile(*functions: Callable[..., Any]) -> None:
    """Keep torch.compile from making graphs of our wrappers, which would soon use up its limit on
    recompiling. Unlike `torch.compiler.disable`, this leaves what they call as it was."""
    if private.COMPILER_MODULE in sys.modules and not private.UNCOMPILED.problem:
        for function in functions:
            private.skip_code(function.__code__)
