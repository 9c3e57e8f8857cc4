"""Read the matrix that `nvidia-smi topo -m` prints, however it was pasted."""

import re
from dataclasses import dataclass, field
from itertools import combinations, takewhile

from distlab.core.findings import BadInput
from distlab.core.text import plural

#: From the fastest path to the slowest. SOC is what old drivers call SYS.
MEANINGS = {
    "NV": "NVLink; the number counts the links",
    "PIX": "through one PCIe switch",
    "PXB": "through several PCIe switches",
    "PHB": "through a CPU's PCIe host bridge",
    "NODE": "between host bridges of one NUMA node",
    "SYS": "between NUMA nodes, usually two CPU sockets",
    "SOC": "between NUMA nodes, usually two CPU sockets",
}
_GPU = re.compile(r"GPU(\d{1,4})")
_LINK = re.compile(r"X|NV\d+|PIX|PXB|PHB|NODE|SYS|SOC")
# Escape codes, also as they look once the escape character has been lost or spelled out.
_ANSI = re.compile(r"(?:\x1b|\^\[|\\e|\\x1b|\\033|␛|\ufffd)?\[[\d;]*m")
_RANGES = re.compile(r"\d+(-\d+)?(,\d+(-\d+)?)*")
_PEER_ACCESS = re.compile(r"X|OK|CNS|GNS|TNS|NS|DR|U")
_CELL = re.compile(rf"{_LINK.pattern}|[-,\d]+|N/A")
_DAMAGED = "Was the paste damaged? Save it again with `nvidia-smi topo -m > topology.txt`."
#: Each GPU's line number and cells.
_Rows = dict[int, tuple[int, list[str]]]


@dataclass(frozen=True)
class Topology:
    """A machine's wiring. `links[a, b]` names the path between two GPUs, in either order.

    `cpus` and `numa` give each GPU's nearest cores and NUMA node, and `nics[gpu][name]` its path to
    each network card, where the matrix has them. `nodes` is each NUMA node's cores.
    """

    gpus: tuple[int, ...] = ()
    links: dict[tuple[int, int], str] = field(default_factory=dict)
    cpus: dict[int, str] = field(default_factory=dict)
    numa: dict[int, str] = field(default_factory=dict)
    nics: dict[int, dict[str, str]] = field(default_factory=dict)
    nodes: dict[str, str] = field(default_factory=dict)
    title: str = ""

    def as_json(self) -> dict[str, object]:
        pairs = {f"{a}-{b}": self.links[a, b] for a, b in combinations(self.gpus, 2)}
        return {"gpus": len(self.gpus), "links": pairs, "numa_nodes": self.nodes}


def kind(link: str) -> str:
    return link.rstrip("0123456789")


def parse(text: str, title: str = "pasted matrix") -> Topology:
    """Read one matrix, passing over whatever surrounds it. `title` names it in errors."""
    header, rows = _find_table(text, title)
    gpus = [int(found[1]) for word in header if (found := _GPU.fullmatch(word))]
    if len(set(gpus)) < len(gpus) or set(gpus) != set(rows):
        named = ", ".join(f"GPU{gpu}" for gpu in sorted(set(gpus) ^ set(rows))) or "a GPU"
        raise BadInput(
            f"{title}: a row or a column is missing for {named}. Is the matrix cut short?"
        )
    cards = list(takewhile(lambda word: word not in ("CPU", "NUMA", "GPU"), header[len(gpus) :]))
    links, to_cards = {}, {}
    cpus: dict[int, str] = {}
    numa: dict[int, str] = {}
    for gpu, (number, cells) in rows.items():
        where = f"{title}, line {number}"
        if len(cells) < len(gpus):
            raise BadInput(
                f"{where}: GPU{gpu} has {len(cells)} entries, and there are {len(gpus)} GPUs."
            )
        for other, cell in zip(gpus, cells, strict=False):
            if not _LINK.fullmatch(cell) or (cell == "X") != (other == gpu):
                raise BadInput(f"{where}: {cell!r} can't be the link from GPU{gpu} to GPU{other}.")
            if other != gpu:
                links[gpu, other] = cell
                if links.get((other, gpu), cell) != cell:
                    raise BadInput(
                        f"{where}: GPU{gpu} to GPU{other} is {cell}, but the way back is "
                        f"{links[other, gpu]}."
                    )
        paths = list(takewhile(_LINK.fullmatch, cells[len(gpus) :]))
        affinities = cells[len(gpus) + len(paths) :]
        for cell in (cell for cell in affinities if not _RANGES.fullmatch(cell) and cell != "N/A"):
            raise BadInput(f"{where}: {cell!r} is neither a link nor a list of cores. {_DAMAGED}")
        to_cards[gpu] = paths
        for table, cell in zip((cpus, numa), affinities, strict=False):
            if cell != "N/A":
                table[gpu] = cell
    for gpu, paths in to_cards.items():
        if len(paths) != len(cards):
            raise BadInput(
                f"{title}, line {rows[gpu][0]}: GPU{gpu} has {plural(len(paths), 'link')} to "
                f"network cards, and the header names {len(cards)}. {_DAMAGED}"
            )
    nics = {gpu: dict(zip(cards, paths, strict=True)) for gpu, paths in to_cards.items()}
    _require_whole_affinities(rows, cpus, title)
    # Old drivers give no NUMA column. Each distinct set of cores is then one node.
    distinct = list(dict.fromkeys(cpus.values()))
    numa = {gpu: numa.get(gpu, str(distinct.index(cores))) for gpu, cores in cpus.items()}
    nodes = {numa[gpu]: cores for gpu, cores in cpus.items()}
    return Topology(tuple(sorted(gpus)), links, cpus, numa, nics, nodes, title)


def _require_whole_affinities(rows: _Rows, cpus: dict[int, str], title: str) -> None:
    """Refuse a row in which a lost or merged cell has shifted the cores and the NUMA node."""
    width = max(len(cells) for _, cells in rows.values())
    for gpu, cores in cpus.items():
        number, cells = rows[gpu]
        spans = [list(map(int, span.split("-"))) for span in cores.split(",")]
        if len(cells) < width or any(span != sorted(span) for span in spans):
            raise BadInput(f"{title}, line {number}: GPU{gpu}'s affinity is not whole. {_DAMAGED}")


def _find_table(text: str, title: str) -> tuple[list[str], _Rows]:
    """Return the header's words and the rows, of the one table that is a matrix of links."""
    tables: list[tuple[list[str], _Rows]] = [([], {})]
    last_row = -1
    for number, line in enumerate(text.splitlines(), 1):
        words = re.sub('[|"\ufeff\u200b]', " ", _ANSI.sub("", line)).lstrip("> \t").split()
        if not words:
            continue
        if not (first := _GPU.fullmatch(words[0])):
            if number == last_row + 1 and all(map(_CELL.fullmatch, words)):
                raise BadInput(f"{title}, line {number}: the line above is wrapped. {_DAMAGED}")
        elif not any(_LINK.fullmatch(word) or _PEER_ACCESS.fullmatch(word) for word in words):
            tables.append((words, {}))
        else:
            if int(first[1]) in tables[-1][1]:
                tables.append(([], {}))
            tables[-1][1][int(first[1])], last_row = (number, words[1:]), number
    found = [(header, rows) for header, rows in tables if rows]
    # `nvidia-smi topo -p2p` prints a table of the same shape. For one GPU, it is only an X.
    links = [
        (header, rows)
        for header, rows in found
        if not all(_PEER_ACCESS.fullmatch(cell) for _, cells in rows.values() for cell in cells)
    ] or [(header, rows) for header, rows in found[:1] if len(rows) == 1]
    if not links:
        raise BadInput(
            f"{title} has no GPU matrix. Save one with `nvidia-smi topo -m > topology.txt`."
        )
    if len(links) > 1:
        raise BadInput(
            f"{title}, line {min(links[1][1].values())[0]}: a second matrix begins. Give one "
            "machine's matrix at a time."
        )
    if not links[0][0]:  # without it, a lost row would turn its GPU's column into a network card's
        raise BadInput(f"{title} lacks the matrix's header line, which begins with GPU0.")
    return links[0]
