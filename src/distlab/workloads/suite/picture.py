"""The suite's picture."""

from distlab.core.text import plural
from distlab.notebook import figures
from distlab.workloads.suite.report import Report


def suite_picture(report: Report) -> bytes:
    """A row for each workload, with a bar for each number of ranks."""
    measured = [(it, it.result) for it in report.runs if it.result]
    names = list(dict.fromkeys(it.name for it, _ in measured))
    counts = sorted({it.ranks for it, _ in measured})
    drawn = figures.figure(9, 1.5 + 0.22 * len(names) * (len(counts) + 0.5))
    panels = drawn.subplots(1, 3, sharey=True)
    titles = ("Throughput", "Scaling efficiency", "Peak memory")
    for axes, title, unit in zip(panels, titles, ("samples/s", "%", "MB a rank"), strict=True):
        figures.style(axes, title, unit).grid(False, axis="y")
    height = 0.8 / max(1, len(counts))
    for place, count in enumerate(counts):
        own = [it for it in measured if it[0].ranks == count]
        rows = [names.index(it.name) - 0.4 + (place + 0.5) * height for it, _ in own]
        columns = (
            [it.samples_per_second or 0 for _, it in own],
            [100 * (report.efficiency(it) or 0) for it, _ in own],
            [it.peak_memory_mb or 0 for _, it in own],
        )
        for axes, values in zip(panels, columns, strict=True):
            bars = axes.barh(rows, values, height, label=f"{plural(count, 'rank')}")
            axes.bar_label(bars, [f"{it:,.0f}" if it else "" for it in values], padding=2, size=8)
            axes.margins(x=0.2)
    if any(it.samples_per_second for _, it in measured):
        panels[0].set_xscale("log")
        panels[0].set_xlim(left=1)
        panels[2].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    generated = {it.name for it in report.runs if it.on_stand_in}
    labels = [f"{name} (stand-in data)" if name in generated else name for name in names]
    panels[0].set_yticks(range(len(names)), labels)
    panels[0].invert_yaxis()
    drawn.supxlabel(f"Measured on {report.machine}", size=9)
    return figures.png(drawn)
