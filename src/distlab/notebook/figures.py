"""The course's look for matplotlib, kept off pyplot to leave the learner's own plots alone."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from distlab.core import stand_in
from distlab.notebook.frontend import PALETTE

DPI = 130
# Drawn finer than it is shown, so that it stays sharp on dense screens.
SHOWN_DPI = 92
_collecting: list[list[tuple[Figure, str]]] = []


def figure(width: float = 7.0, height: float = 3.2) -> Figure:
    return Figure(figsize=(width, height), dpi=DPI, layout="constrained", facecolor="white")


def style(axes: Axes, title: str, x: str = "", y: str = "") -> Axes:
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.set(xlabel=x, ylabel=y, axisbelow=True)
    axes.set_prop_cycle(color=PALETTE)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e6e6")
    return axes


def png(drawn: Figure) -> bytes:
    if stand_in.is_used() and not drawn.findobj(lambda part: part.get_gid() == stand_in.NAME):
        drawn.suptitle(
            f"{drawn.get_suptitle()}\nData: {stand_in.DESCRIPTION}".strip(),
            color=PALETTE[5],
            size=10,
            gid=stand_in.NAME,
        )
    buffer = io.BytesIO()
    drawn.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def shown_width(drawn: Figure) -> int:
    return round(drawn.get_figwidth() * SHOWN_DPI)


def bundle(drawn: Figure, description: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a figure as Jupyter's data and metadata."""
    metadata = {"image/png": {"width": shown_width(drawn), "alt": description}}
    return {"image/png": png(drawn), "text/plain": description}, metadata


@contextmanager
def collected() -> Iterator[list[tuple[Figure, str]]]:
    """Keep the figures of this block and their descriptions, in place of showing them."""
    _collecting.append([])
    try:
        yield _collecting[-1]
    finally:
        _collecting.pop()


def show(drawn: Figure, description: str) -> None:
    if _collecting:
        return _collecting[-1].append((drawn, description))
    from IPython.display import display

    data, metadata = bundle(drawn, description)
    display(data, metadata=metadata, raw=True)
