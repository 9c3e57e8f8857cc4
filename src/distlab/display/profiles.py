"""Show a profile's breakdown: as text, in a notebook, and in parts that the viewer shares."""

import math
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from distlab import runs
from distlab.display import notebook
from distlab.findings import BadInput
from distlab.profiling import Summary, summarize
from distlab.profiling.breakdown import Cost, RankSummary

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
    """How the figures came about, as in "2 ranks · CPU · 8 steps · measured"."""
    first, count = summary.ranks[0], len(summary.ranks)
    of = f" of {first.world_size}" if (first.world_size or 0) > count else ""
    steps = f"{len(first.steps)} step{'s' * (len(first.steps) != 1)}"
    how = f"measured over an {first.link}" if first.link else "measured"
    if summary.kernels_missing:
        how = "no kernels recorded, so times are the CPU's"
    return f"{count}{of} rank{'s' * bool(count > 1 or of)} · {first.device} · {steps} · {how}"


def change(before: Summary, after: Summary) -> str:
    if before.kernels_missing or after.kernels_missing:
        return "These can't be compared: a GPU run's kernels were not recorded (no-kernels)."
    was, now = before.step_us, after.step_us
    text = f"The mean step went from {milliseconds(was)} ms to {milliseconds(now)} ms"
    if not was or not now or 0.97 < was / now < 1.03:
        return f"{text}: about the same."
    return f"{text}: {max(was / now, now / was):.2f} times as {'fast' if now < was else 'slow'}."


def all_clear(summary: Summary) -> str:
    """What to say when there is no advice."""
    idle = sum(rank.mean_step.idle_us for rank in summary.ranks) / len(summary.ranks)
    said = "Little of the step goes to waiting for data, for the link or for a late rank."
    if idle > 0.4 * summary.step_us:
        said += (
            f" But {idle / summary.step_us:.0%} of it is idle. Look in the timeline for the gaps: "
            "slow Python, tiny operators, or loading that no DataLoader or span marks."
        )
    return said


def tick(longest: float) -> float:
    """A round number, of which four reach past `longest`."""
    unit = 10 ** math.floor(math.log10(max(longest, 1) / 4))
    return next(unit * it for it in (1, 2, 2.5, 5, 10) if 4 * unit * it >= longest)


def per_step(summary: Summary, kind: str) -> dict[str, float]:
    """Microseconds a step and rank, for the `kind` of costs that are among every rank's dearest."""
    ranks = [
        {cost.name: cost.total_us / len(rank.steps) for cost in getattr(rank, kind)}
        for rank in summary.ranks
    ]
    shared = [name for name in ranks[0] if all(name in costs for costs in ranks)]
    return {name: sum(costs[name] for costs in ranks) / len(ranks) for name in shared}


#: What templates/profile_parts.html needs.
HELPERS: dict[str, Any] = {
    "PARTS": PARTS,
    "all_clear": all_clear,
    "tick": tick,
    "amount": amount,
    "change": change,
    "milliseconds": milliseconds,
    "per_step": per_step,
    "provenance": provenance,
    "rank_colour": notebook.rank_colour,
}


def breakdown(*profiles: str | os.PathLike[str]) -> None:
    """Show where the time went in a folder or file of traces. Give two for before and after."""
    if not 1 <= len(profiles) <= 2:
        raise BadInput("breakdown shows one profile, or two side by side.")
    paths = [Path(profile).absolute() for profile in profiles]
    try:
        shown = [(_title(path), summarize(path)) for path in paths]
    except BadInput as error:
        if len(paths) == 1 and (paths[0] / "run.json").exists():  # no reason to fail a launch
            return print(f"distlab: {error}")
        raise
    link = ""
    if all(path.parent == runs.runs_folder() for path in paths):
        pair = urlencode([("run", path.name) for path in paths])
        link = notebook.viewer_link(
            f"compare?{pair}" if paths[1:] else f"runs/{quote(paths[0].name)}/"
        )
    text = "\n\n".join("\n".join([title, *_overview(summary)]) for title, summary in shown)
    notebook.show(text, notebook.render("profile.html", shown=shown, link=link, **HELPERS))


def _title(path: Path) -> str:
    try:
        return str(runs.read_record(path).name)
    except ValueError:
        return path.name


def as_text(summary: Summary) -> str:
    lines = _overview(summary)
    first = summary.ranks[0]
    totals = [
        [
            str(it.rank),
            str(it.collectives),
            *map(milliseconds, (it.compute_us, it.communication_us, it.exposed_communication_us)),
            it.file,
        ]
        for it in summary.ranks
    ]
    totals = [row for row, it in zip(totals, summary.ranks, strict=True) if not it.kernels_missing]
    lines += _table(
        "Whole trace (ms)",
        ["Rank", "Collectives", "Compute", "Communication", "Exposed", "File"],
        totals,
    )
    traffic = [
        [
            str(it.calls),
            amount(it.bytes),
            milliseconds(it.total_us),
            amount(it.bytes_per_second, "/s"),
            it.operation,
        ]
        for it in first.traffic[:_ROWS]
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
    # A name in a trace may hold a terminal's escape codes.
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", "\n".join(lines))


def _costs(costs: list[Cost]) -> list[list[str]]:
    return [[f"{it.calls:,}", milliseconds(it.total_us), it.name[:72]] for it in costs[:_ROWS]]


def _overview(summary: Summary) -> list[str]:
    def row(it: RankSummary) -> list[str]:
        parts = (getattr(it.mean_step, part) for part, _, _ in PARTS)
        return [str(it.rank), *map(milliseconds, (it.step_us, *parts)), ""]

    header = ["Rank", "Step", *(label.removesuffix(" communication") for _, label, _ in PARTS), ""]
    rows = [row(it) for it in summary.ranks if not it.kernels_missing]
    lines = [provenance(summary), *_table("Mean step (ms)", header, rows)]
    return [
        *lines,
        "",
        "\n\n".join(map(str, summary.findings)) or f"No advice. {all_clear(summary)}",
    ]


def _table(title: str, header: list[str], rows: list[list[str]]) -> list[str]:
    """Every column but the last holds numbers."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [
        "  ".join(["", *map(str.rjust, row[:-1], widths), row[-1]]).rstrip()
        for row in [header, *rows]
    ]
    return ["", title, *lines] if rows else []
