"""Show a profile's breakdown in a notebook. The viewer shares its templates."""

import math
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from distlab.core import runs
from distlab.core.findings import BadInput
from distlab.notebook import frontend
from distlab.profiling import wording
from distlab.profiling.summary import Summary, summarize


def tick(longest: float) -> float:
    """Return a round distance between an axis's ticks, such that four reach past `longest`."""
    unit = 10 ** math.floor(math.log10(max(longest, 1) / 4))
    return next(unit * factor for factor in (1, 2, 2.5, 5, 10) if 4 * unit * factor >= longest)


def per_step(summary: Summary, kind: str) -> dict[str, float]:
    """Return the microseconds a step of each cost that is among the largest on every rank."""
    ranks = [
        {cost.name: cost.total_us / len(rank.steps) for cost in getattr(rank, kind)}
        for rank in summary.ranks
    ]
    shared = [name for name in ranks[0] if all(name in costs for costs in ranks)]
    return {name: sum(costs[name] for costs in ranks) / len(ranks) for name in shared}


#: What templates/profile_parts.html needs.
HELPERS: dict[str, Any] = {
    "PARTS": wording.PARTS,
    "all_clear": wording.all_clear,
    "tick": tick,
    "amount": wording.amount,
    "change": wording.change,
    "milliseconds": wording.milliseconds,
    "per_step": per_step,
    "provenance": wording.provenance,
    "rank_colour": frontend.rank_colour,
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
        link = frontend.viewer_link(
            f"compare?{pair}" if paths[1:] else f"runs/{quote(paths[0].name)}/"
        )
    text = "\n\n".join("\n".join([title, *wording.overview(summary)]) for title, summary in shown)
    frontend.show(text, frontend.render("profile.html", shown=shown, link=link, **HELPERS))


def _title(path: Path) -> str:
    try:
        return str(runs.read_record(path).name)
    except ValueError:
        return path.name
