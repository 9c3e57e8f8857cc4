"""Put a profile's figures into words and tables."""

from distlab.core.text import plural, printable, table
from distlab.profiling.breakdown import Cost, RankSummary
from distlab.profiling.summary import Summary

#: A step's parts in the order that they are drawn: the field, its label and its background. The
#: hidden part is striped in the colours of the two things that run at once.
PARTS = (
    ("data_wait_us", "Data wait", "#CC79A7"),
    ("compute_alone_us", "Compute", "#0072B2"),
    (
        "hidden_communication_us",
        "Hidden communication",
        # JupyterLab strips gradients from a notebook that it does not yet trust.
        "#73895A; background-image: repeating-linear-gradient(135deg, #0072B2 0 4px, #E69F00 "
        "4px 7px)",
    ),
    ("exposed_communication_us", "Exposed communication", "#E69F00"),
    ("optimizer_us", "Optimizer", "#009E73"),
    ("idle_us", "Idle", "#C3CAD2"),
)
_ROWS = 5


def milliseconds(microseconds: float) -> str:
    return f"{microseconds / 1000:,.{2 if abs(microseconds) < 1000 else 1}f}"


def amount(size: float | None, per: str = "") -> str:
    if size is None:
        return "unknown"
    power = sum(size >= 999.5 * 1000**step for step in range(4))
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}{per}"


def provenance(summary: Summary) -> str:
    """Return how the figures came about, as in "2 ranks · CPU · 8 steps · measured"."""
    first, count = summary.ranks[0], len(summary.ranks)
    size = first.world_size or 0
    ranks = f"{count} of {size} ranks" if size > count else plural(count, "rank")
    steps = f"{plural(len(first.steps), 'step')}"
    how = f"measured over an {first.link}" if first.link else "measured"
    if summary.kernels_missing:
        how = "no kernels recorded, so times are the CPU's"
    return f"{ranks} · {first.device} · {steps} · {how}"


def change(before: Summary, after: Summary) -> str:
    if before.kernels_missing or after.kernels_missing:
        return "These can't be compared: a GPU run's kernels were not recorded (no-kernels)."
    was, now = before.step_us, after.step_us
    text = f"The mean step went from {milliseconds(was)} ms to {milliseconds(now)} ms"
    if not was or not now or 0.97 < was / now < 1.03:
        return f"{text}: about the same."
    return f"{text}: {max(was / now, now / was):.2f} times as {'fast' if now < was else 'slow'}."


def all_clear(summary: Summary) -> str:
    """Return what to say when there is no advice."""
    idle = sum(rank.mean_step.idle_us for rank in summary.ranks) / len(summary.ranks)
    said = "Little of the step goes to waiting for data, for the link or for a late rank."
    if idle > 0.4 * summary.step_us:
        said += (
            f" But {idle / summary.step_us:.0%} of it is idle. Look in the timeline for the gaps: "
            "slow Python, tiny operators, or loading that no DataLoader or span marks."
        )
    return said


def as_text(summary: Summary) -> str:
    lines = overview(summary)
    first = summary.ranks[0]
    totals = [
        [
            str(rank.rank),
            str(rank.collectives),
            *map(
                milliseconds,
                (rank.compute_us, rank.communication_us, rank.exposed_communication_us),
            ),
            rank.file,
        ]
        for rank in summary.ranks
    ]
    totals = [
        row for row, rank in zip(totals, summary.ranks, strict=True) if not rank.kernels_missing
    ]
    lines += _table(
        "Whole trace (ms)",
        ["Rank", "Collectives", "Compute", "Communication", "Exposed", "File"],
        totals,
    )
    traffic = [
        [
            str(kind.calls),
            amount(kind.bytes),
            milliseconds(kind.total_us),
            amount(kind.bytes_per_second, "/s"),
            kind.operation,
        ]
        for kind in first.traffic[:_ROWS]
    ]
    lines += _table(
        f"Collectives, rank {first.rank}",
        ["Calls", "Size", "Total ms", "Bandwidth", "Operation"],
        traffic,
    )
    for title, costs in (
        ("Spans", first.spans),
        ("Operators", first.operators),
        ("Kernels", first.kernels),
    ):
        lines += _table(f"{title}, rank {first.rank}", ["Calls", "Total ms", "Name"], _costs(costs))
    return printable("\n".join(lines), keep="\n")  # a name in a trace may hold escape codes


def _costs(costs: list[Cost]) -> list[list[str]]:
    return [
        [f"{cost.calls:,}", milliseconds(cost.total_us), cost.name[:72]] for cost in costs[:_ROWS]
    ]


def overview(summary: Summary) -> list[str]:
    def row(rank: RankSummary) -> list[str]:
        parts = (getattr(rank.mean_step, part) for part, _, _ in PARTS)
        return [str(rank.rank), *map(milliseconds, (rank.step_us, *parts)), ""]

    header = ["Rank", "Step", *(label.removesuffix(" communication") for _, label, _ in PARTS), ""]
    rows = [row(rank) for rank in summary.ranks if not rank.kernels_missing]
    lines = [provenance(summary), *_table("Mean step (ms)", header, rows)]
    return [
        *lines,
        "",
        "\n\n".join(map(str, summary.findings)) or f"No advice. {all_clear(summary)}",
    ]


def _table(title: str, header: list[str], rows: list[list[str]]) -> list[str]:
    """Return a table under its title. Every column but the last holds numbers."""
    lines = table([header, *rows], right=range(len(header) - 1))
    return ["", title, *(f"  {line}" for line in lines)] if rows else []
