"""In a rank: `display`, figures and tqdm's bars, which the caller's notebook shows.

IPython takes half a second to import, so only a rank that shows something rich does so.
"""

import builtins
import io
import os
import sys
from functools import cache, partial
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from distlab.core.importing import after_import
from distlab.machine import this_rank
from distlab.ranks import dialogue, wire

_RICH = tuple(
    f"_repr_{kind}_" for kind in ("mimebundle", "html", "markdown", "latex", "svg", "png", "jpeg")
)
_WIDGET = "application/vnd.jupyter.widget-view+json"  # its other half would be in no kernel
_numbers = count(1)
_bars: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
_in_notebook = False
#: The keys of the outputs since `clear_output`, and of those that are next to be replaced.
_shown: list[str] = []
_cleared: list[str] = []


def install(in_notebook: bool) -> None:
    global _in_notebook
    _in_notebook = in_notebook
    vars(builtins)["display"] = display
    if in_notebook:
        after_import("IPython.core.display_functions", _serve_ipython)
        after_import("tqdm.std", _serve_tqdm)
        after_import("tqdm.notebook", _do_without_widgets)


def display(
    *values: Any, raw: bool = False, display_id: Any = None, metadata: Any = None, **_: Any
) -> Any:
    """Show values as a notebook's cell would, under this rank's number."""
    if display_id is True:
        display_id = f"id {next(_numbers)}"
    for value in values:
        is_rich = raw or display_id or any(hasattr(type(value), method) for method in _RICH)
        if not (_in_notebook and is_rich):
            print(repr(value))
            continue
        data, details = (value, {}) if raw else _formatter().format(value)
        data = {kind: content for kind, content in data.items() if kind != _WIDGET}
        key = display_id or (_cleared.pop(0) if _cleared else str(next(_numbers)))
        _shown.append(key)
        dialogue.exchange(wire.Shown(key, data, details | (metadata or {})))
    if display_id and _in_notebook:
        from IPython.display import DisplayHandle

        return DisplayHandle(display_id)
    return None


def clear_output(wait: bool = False) -> None:
    """Let this rank's next rich outputs replace its last ones."""
    _cleared[:], _shown[:] = _shown or _cleared, []


def show_open_figures() -> None:
    """Do as a notebook does when a cell ends."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if _in_notebook and pyplot and pyplot.get_fignums() and "inline" in pyplot.get_backend():
        pyplot.show()
    _shown[:] = _cleared[:] = []


@cache
def _formatter() -> Any:
    from IPython.core.formatters import DisplayFormatter
    from IPython.core.pylabtools import print_figure

    formatter = DisplayFormatter()
    formatter.ipython_display_formatter.enabled = False  # it would need a shell
    as_png = partial(print_figure, fmt="png", base64=True)
    formatter.formatters["image/png"].for_type_by_name("matplotlib.figure", "Figure", as_png)
    return formatter


def _serve_ipython(module: Any) -> None:
    # matplotlib's inline backend, which the kernel's environment names, calls this `display` too.
    module.display, module.clear_output = display, clear_output


def _serve_tqdm(module: Any) -> None:
    draw, rank = module.tqdm.display, os.getpid()

    def send(bar: Any, msg: str | None = None, pos: int | None = None) -> bool:
        if bar not in _bars and (bar.fp in (sys.stderr, sys.stdout) and os.getpid() == rank):
            _bars[bar] = next(_numbers)
            bar.fp, bar.sp = io.StringIO(), lambda _: None  # for the new lines that it writes
        if bar not in _bars or not this_rank.send_to_parent:
            return draw(bar, msg, pos)
        this_rank.send_to_parent(wire.Bar(_bars[bar], str(bar) if msg is None else msg))
        return True

    module.tqdm.display = send


def _do_without_widgets(module: Any) -> None:
    plain = sys.modules["tqdm.std"]
    module.tqdm = module.tqdm_notebook = plain.tqdm
    module.trange = module.tnrange = plain.trange
