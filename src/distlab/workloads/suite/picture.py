"""The suite's picture."""

from distlab.core.text import plural
from distlab.notebook import figures
from distlab.workloads.suite.report import Report


def suite_picture(report: Report) -> bytes:
    """Draw a row for each workload, with a bar for each number of ranks."""
    measured = [(run, run.result) for run in report.runs if run.result]
    names = list(dict.fromkeys(run.name for run, _ in measured))
    counts = sorted({run.ranks for run, _ in measured})
    drawn = figures.figure(9, 1.5 + 0.22 * len(names) * (len(counts) + 0.5))
    panels = drawn.subplots(1, 3, sharey=True)
    titles = ("Throughput", "Scaling efficiency", "Peak memory")
    for axes, title, unit in zip(panels, titles, ("samples/s", "%", "MB a rank"), strict=True):
        figures.style(axes, title, unit).grid(False, axis="y")
    height = 0.8 / max(1, len(counts))
    for place, count in enumerate(counts):
        own = [pair for pair in measured if pair[0].ranks == count]
        rows = [names.index(run.name) - 0.4 + (place + 0.5) * height for run, _ in own]
        columns = (
            [result.samples_per_second or 0 for _, result in own],
            [100 * (report.efficiency(run) or 0) for run, _ in own],
            [result.peak_memory_mb or 0 for _, result in own],
        )
        for axes, values in zip(panels, columns, strict=True):
            bars = axes.barh(rows, values, height, label=f"{plural(count, 'rank')}")
            axes.bar_label(
                bars, [f"{value:,.0f}" if value else "" for value in values], padding=2, size=8
            )
            axes.margins(x=0.2)
    if any(result.samples_per_second for _, result in measured):
        panels[0].set_xscale("log")
        panels[0].set_xlim(left=1)
        panels[2].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    generated = {run.name for run in report.runs if run.on_stand_in}
    labels = [f"{name} (stand-in data)" if name in generated else name for name in names]
    panels[0].set_yticks(range(len(names)), labels)
    panels[0].invert_yaxis()
    drawn.supxlabel(f"Measured on {report.machine}", size=9)
    return figures.png(drawn)
