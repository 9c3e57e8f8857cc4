"""What the options of sbatch or srun come to, and whether the site allows that."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from distlab.jobs import limits, units
from distlab.jobs.lint import options
from distlab.jobs.lint.fault import Fault
from distlab.jobs.lint.options import Options
from distlab.jobs.lint.words import Word
from distlab.jobs.spec import Site

_LONG = {
    "N": "nodes",
    "n": "ntasks",
    "c": "cpus-per-task",
    "t": "time",
    "G": "gpus",
    "p": "partition",
    "A": "account",
    "tasks-per-node": "ntasks-per-node",
}
#: The options of sbatch and srun whose value may be the next word.
_VALUED = {
    *_LONG, *_LONG.values(), *"ABCDJLMSTWabdeimopqrwx", "account", "chdir", "comment", "constraint",
    "container-image", "container-mounts", "container-name", "container-workdir", "cpu-bind",
    "dependency", "distribution", "error", "exclude", "export", "gpu-bind", "gpus-per-node",
    "gpus-per-task", "gres", "job-name", "jobid", "mail-type", "mail-user", "mem", "mem-per-cpu",
    "mem-per-gpu", "mpi", "nodelist", "ntasks-per-gpu", "open-mode", "output", "partition", "qos",
    "reservation", "signal", "wait",
}  # fmt: skip


@dataclass(frozen=True)
class Shape:
    """What an allocation or an srun comes to. None where the text does not say."""

    nodes: int | None
    tasks_per_node: int | None
    gpus: int | None


def split(line: Word) -> list[Word]:
    text = re.sub(r"\s#.*", "", line.text)
    try:
        return [Word(part, line.line) for part in shlex.split(text)]
    except ValueError:
        return [Word(part, line.line) for part in text.split()]


def read(words: Sequence[Word], everywhere: bool = False) -> Options:
    found = options.read(words, _VALUED.__contains__)
    values = dict(found.values)
    while everywhere and found.rest:  # past the value of an option that we don't know
        found = options.read(found.rest[1:], _VALUED.__contains__)
        values |= found.values
    return Options(
        {_LONG.get(name, name): value for name, value in values.items()}, found.complete, found.rest
    )


def _count(word: Word | None) -> int | None:
    """Return the number of GPUs in "4" or "a100:4"."""
    match = re.fullmatch(r"(?:[^,:]+:)?([0-9]{1,9})", word.text) if word else None
    return int(match[1]) if match else None


def shape_of(given: Options, default: Shape) -> Shape:
    nodes, tasks = default.nodes, given.number("ntasks")
    per_node = given.number("ntasks-per-node")
    if word := given.get("nodes"):
        match = re.fullmatch(r"([0-9]{1,9})(-\1)?", word.text)
        nodes = int(match[1]) or None if match else None
    elif tasks and per_node:
        nodes = -(-tasks // per_node)
    if tasks and nodes:
        nodes, per_node = min(nodes, tasks), -(-tasks // nodes)
    elif not given.get("ntasks", "ntasks-per-node", "ntasks-per-gpu"):
        per_node = default.tasks_per_node
    gpus = default.gpus
    if word := given.get("gpus-per-node"):
        gpus = _count(word)
    elif (word := given.get("gres")) and (kinds := re.findall(r"\bgpu\b:?([^,]*)", word.text)):
        gpus = _count(Word(kinds[0] or "1", 0)) if len(kinds) == 1 else None
    elif word := given.get("gpus-per-task"):
        gpus = count * per_node if (count := _count(word)) and per_node else None
    elif word := given.get("gpus"):
        gpus = count // nodes if (count := _count(word)) and nodes and not count % nodes else None
    if gpus and (each := given.number("ntasks-per-gpu")):
        per_node = per_node or gpus * each
    return Shape(nodes, per_node, gpus)


def check_limits(asked: Options, shape: Shape, site: Site) -> Iterator[Fault]:
    def text(name: str) -> str:
        return word.text if (word := asked.get(name)) else ""

    cpus = (asked.number("cpus-per-task") or 1) * (shape.tasks_per_node or 1)
    memory = units.slurm_mebibytes(text("mem"))
    for name, count in (("mem-per-cpu", cpus), ("mem-per-gpu", shape.gpus or 0)):
        memory = memory or (units.slurm_mebibytes(text(name)) or 0) * count
    least = _count(Word(text("nodes").partition("-")[0], 0))
    wanted = {
        "nodes": (shape.nodes or least, ("nodes", "ntasks")),
        "gpus_per_node": (shape.gpus, ("gpus-per-node", "gres", "gpus-per-task", "gpus")),
        "cpus_per_node": (cpus, ("cpus-per-task", "ntasks-per-node", "ntasks")),
        "memory_per_node": (memory, ("mem", "mem-per-cpu", "mem-per-gpu")),
        "time": (units.slurm_seconds(text("time")), ("time",)),
    }
    for key, said in limits.exceeded({key: entry[0] for key, entry in wanted.items()}, site.limits):
        word = asked.get(*wanted[key][1])
        yield Fault(word.line if word else 1, "site-limit", said, "Ask for less.")


def check_names(asked: Options, site: Site, first_line: int) -> Iterator[Fault]:
    """Check the partition and the account, where the site's profile has them."""
    if (word := asked.get("partition")) and site.partitions and "$" not in word.text:
        for name in (name for name in word.text.split(",") if name not in site.partitions):
            said = f"The site's profile has no partition called {name}"
            fix = (
                f"Use {' or '.join(site.partitions)}, or add it to the profile's other_partitions."
            )
            yield Fault(word.line, "unknown-partition", said, fix)
    if site.account and not asked.get("account"):
        said = "The script names no account, and the site's profile has one"
        fix = f"Add: #SBATCH --account={site.account}"
        yield Fault(first_line, "no-account", said, fix, "warning")
