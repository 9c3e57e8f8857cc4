"""Draw a machine's NUMA nodes and GPU matrix: as a picture in a notebook, and as text elsewhere."""

from typing import TYPE_CHECKING

from distlab.core.ipython import kernel_shell
from distlab.topology.matrix import MEANINGS, Topology, kind
from distlab.topology.wording import as_text, legend, matrix_rows, node_lines

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Darker is faster.
_SHADES = {"NV": "#08519c", "PIX": "#6baed6", "PXB": "#9ecae1", "PHB": "#c6dbef", "NODE": "#e6f0fa"}
_ACROSS = "#fdd9b5"


def topology(machine: Topology) -> None:
    """Show a machine's cores, NUMA nodes and links."""
    if not kernel_shell():
        return print(as_text(machine))
    from distlab.notebook import figures

    rows = len(machine.gpus)
    heights = [0.95, 0.45 + 0.36 * rows] if rows else [0.95]
    drawn = figures.figure(7.6, sum(heights) + 0.35)
    panels = drawn.subplots(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    panels[0].set_title(machine.title, loc="left", fontsize=11, fontweight="bold", parse_math=False)
    _draw_nodes(panels[0], machine)
    if rows:
        _draw_matrix(panels[1], machine)
    figures.show(drawn, as_text(machine))


def _draw_nodes(axes: "Axes", machine: Topology) -> None:
    from matplotlib.patches import Rectangle

    nodes = node_lines(machine)
    axes.set(xlim=(0, max(2, len(nodes))), ylim=(0, 1))
    axes.axis("off")
    for index, lines in enumerate(nodes):
        axes.add_patch(Rectangle((index + 0.01, 0.04), 0.96, 0.92, fc="#f1f3f6", ec="#aab3bd"))
        axes.text(
            index + 0.49,
            0.5,
            "\n".join(lines),
            ha="center",
            va="center",
            fontsize=10 if len(nodes) < 5 else 7,
        )


def _draw_matrix(axes: "Axes", machine: Topology) -> None:
    from matplotlib.patches import Rectangle

    table = matrix_rows(machine)
    columns = max(len(table[0]), 8)
    axes.set(xlim=(0, columns), ylim=(len(table), 0), xticks=[], yticks=[], frame_on=False)
    axes.set_xlabel("\n".join(legend(table)), loc="left", family="monospace", fontsize=8)
    for y, row in enumerate(table):
        for x, cell in enumerate(row):
            if kind(cell) in MEANINGS:
                axes.add_patch(
                    Rectangle((x, y), 1, 1, fc=_SHADES.get(kind(cell), _ACROSS), ec="white", lw=2)
                )
            colour = "white" if kind(cell) == "NV" else "black"
            axes.text(
                x + 0.5,
                y + 0.55,
                cell,
                ha="center",
                va="center",
                color=colour,
                fontsize=min(9, 115 / columns),
                parse_math=False,
            )
