"""The live plot of what `distlab.log` receives: one panel a scalar, one line a rank."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from distlab.core.runs import Scalars
from distlab.notebook.frontend import rank_colour

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PANELS = 3
POINTS = 1000


@dataclass
class _Curve:
    """At most POINTS points. When it fills, it drops every other one and takes half as many."""

    points: list[tuple[int, float]] = field(default_factory=list)
    stride: int = 1
    seen: int = 0

    def add(self, step: int, value: float) -> None:
        if self.seen % self.stride == 0:
            self.points.append((step, value))
        self.seen += 1
        if len(self.points) >= POINTS:
            self.points, self.stride = self.points[::2], self.stride * 2


class Curves:
    def __init__(self) -> None:
        self._curves: dict[str, dict[int, _Curve]] = defaultdict(lambda: defaultdict(_Curve))

    def __bool__(self) -> bool:
        return bool(self._curves)

    def add(self, scalars: Scalars) -> None:
        for name, value in scalars.values.items():
            self._curves[name][scalars.rank].add(scalars.step, value)

    def draw(self) -> "Figure":
        from distlab.notebook import figures

        shown = list(self._curves.items())[:PANELS]
        drawn = figures.figure(width=3.2 + 2.2 * len(shown), height=2.5)
        for axes, (name, ranks) in zip(
            drawn.subplots(1, len(shown), squeeze=False)[0], shown, strict=True
        ):
            figures.style(axes, name.replace("$", r"\$"), "step")
            axes.xaxis.get_major_locator().set_params(integer=True, nbins=5)
            for rank, curve in sorted(ranks.items()):
                marker = "o" if len(curve.points) <= 12 else ""
                steps, values = zip(*curve.points, strict=True)
                axes.plot(
                    steps,
                    values,
                    color=rank_colour(rank),
                    lw=1.2,
                    marker=marker,
                    ms=4,
                    label=f"rank {rank}",
                )
            if 1 < len(ranks) <= 8:
                axes.legend(frameon=False, fontsize=8, ncols=1 + (len(ranks) > 4))
        return drawn
