"""Find the IPython shell around this process, without importing IPython."""

import sys
from collections.abc import Callable
from typing import Any


def any_shell() -> Any:
    """Return the shell of a kernel or of a terminal, or None."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def kernel_shell() -> Any:
    """Return the shell of a Jupyter kernel. Return None in a script, a terminal or a rank."""
    return shell if hasattr(shell := any_shell(), "kernel") else None


def after_this_cell(action: Callable[[bool], None]) -> None:
    """Call `action(succeeded)` once, when the running cell has ended."""

    def once(result: Any) -> None:
        any_shell().events.unregister("post_run_cell", once)
        action(result is not None and result.success)

    any_shell().events.register("post_run_cell", once)
