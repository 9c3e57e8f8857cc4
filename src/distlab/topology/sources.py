"""A topology from this machine, or from a saved file."""

import os
from dataclasses import replace
from pathlib import Path

from distlab.core import reading
from distlab.machine import host
from distlab.topology.matrix import Topology, parse


def this_machine() -> Topology:
    """Read the NUMA nodes from the kernel, and the GPU matrix from nvidia-smi if there is one."""
    folders = (host.ROOT / "sys/devices/system/node").glob("node[0-9]*")
    nodes = {
        folder.name[4:]: (folder / "cpulist").read_text().strip()
        for folder in sorted(folders, key=lambda path: int(path.name[4:]))
    }
    nodes = {node: cores for node, cores in nodes.items() if cores} or {
        "0": f"0-{(os.cpu_count() or 1) - 1}"
    }
    matrix = host.nvidia_smi("topo", "-m")
    gpus = parse(matrix, "nvidia-smi topo -m") if "GPU0" in matrix else Topology()
    return replace(gpus, nodes=nodes, title="This machine")


def from_file(path: str | Path) -> Topology:
    """Read saved `nvidia-smi topo -m` output. "-" is standard input."""
    text = reading.decode(reading.read_bytes(path, limit_mb=1), path, errors="replace")
    return parse(text, str(path))
