"""Put a machine's NUMA nodes and GPU matrix into words."""

from distlab.core.text import table
from distlab.topology.matrix import MEANINGS, Topology, kind


def node_lines(machine: Topology) -> list[list[str]]:
    lines = []
    for node, cores in machine.nodes.items():
        near = ", ".join(str(gpu) for gpu in machine.gpus if machine.numa.get(gpu) == node)
        lines.append([f"NUMA node {node}", f"cores {cores}", f"GPUs {near}" if near else "no GPU"])
    return lines or [["NUMA nodes are not in this matrix"]]


def matrix_rows(machine: Topology) -> list[list[str]]:
    cards = list(dict.fromkeys(name for paths in machine.nics.values() for name in paths))
    rows = [["", *(f"GPU{gpu}" for gpu in machine.gpus), *cards]]
    for gpu in machine.gpus:
        to_gpus = [machine.links.get((gpu, other), "X") for other in machine.gpus]
        rows.append([f"GPU{gpu}", *to_gpus, *(machine.nics[gpu].get(card, "") for card in cards)])
    return rows


def legend(rows: list[list[str]]) -> list[str]:
    used = {kind(cell) for row in rows[1:] for cell in row}
    return [
        f"{'NV#' if name == 'NV' else name:4}  {meaning}"
        for name, meaning in MEANINGS.items()
        if name in used
    ]


def as_text(machine: Topology) -> str:
    lines = [machine.title, "", *("   ".join(parts) for parts in node_lines(machine))]
    if machine.gpus:
        matrix = matrix_rows(machine)
        lines += ["", *table(matrix), "", *legend(matrix)]
    return "\n".join(lines).strip()
