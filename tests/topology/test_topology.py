"""Reading GPU matrices as people paste them."""

import json
import os
import subprocess
from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distlab import topology
from distlab.core.findings import BadInput
from distlab.topology.examples import EXAMPLES
from support import DISTLAB, ROOT, reference_data

LEGEND = (
    "\nLegend:\n\n  X    = Self\n  SYS  = Connection traversing PCIe\n\nNIC Legend:\n\n  NIC0: "
    "mlx5_0\n"
)


def command(*arguments, **options):
    return subprocess.run(
        [*DISTLAB, "topology", *arguments], capture_output=True, text=True, **options
    )


@pytest.mark.parametrize(
    ("name", "gpus", "links", "nodes"),
    [
        ("dgx1_v100", 8, {"NV1": 8, "NV2": 8, "SYS": 12}, {"0": "0-19,40-59", "1": "20-39,60-79"}),
        ("asus_esc8000a", 4, {"NODE": 2, "SYS": 4}, {"0": "0-31", "1": "32-63"}),
        ("puget_wrx90", 2, {"PHB": 1}, {"0": "0-23"}),
        ("6gpu_legacy_soc", 6, {"PIX": 3, "PHB": 4, "SOC": 8}, {}),
    ],
)
@pytest.mark.reference
def test_real_matrices(name, gpus, links, nodes):
    read = json.loads(command("--from", reference_data(f"topology/{name}.txt"), "--json").stdout)
    assert (read["gpus"], Counter(read["links"].values()), read["numa_nodes"]) == (
        gpus,
        links,
        nodes,
    )


@given(
    data=st.data(),
    gpus=st.integers(1, 12),
    cards=st.lists(st.sampled_from(["NIC0", "NIC1", "mlx5_0"]), unique=True),
    gap=st.sampled_from(["\t", " ", "    ", "\xa0\xa0", " | "]),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    underline=st.sampled_from(["{}", "\x1b[4m{}\x1b[0m", "[4m{}[0m"]),
    prompt=st.sampled_from(
        ["", "\ufeff", "me@gpu01:~$ nvidia-smi topo -m\n", "GPU 0: A100 (UUID: GPU-1)\n```\n"]
    ),
)
def test_any_matrix_survives_any_paste(data, gpus, cards, gap, newline, underline, prompt):
    kinds = st.sampled_from(["NV1", "NV18", "PIX", "PXB", "PHB", "NODE", "SYS"])
    links = {pair: data.draw(kinds) for pair in combinations(range(gpus), 2)}
    names = [f"GPU{gpu}" for gpu in range(gpus)]
    lines = [
        gap
        + underline.format(
            gap.join([*names, *cards, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"])
        )
    ]
    for a, name in enumerate(names):
        cells = [links.get((min(a, b), max(a, b)), " X ") for b in range(gpus)]
        lines.append(gap.join([name, *cells, *["PXB"] * len(cards), "0-3,8-11", "1", "N/A"]))
    lines += [gap.join([card, *["PXB"] * gpus, " X "]) for card in cards]
    read = topology.parse((prompt + "\n".join(lines) + LEGEND).replace("\n", newline))
    assert read.as_json()["links"] == {f"{a}-{b}": kind for (a, b), kind in links.items()}
    assert (len(read.gpus), read.nodes, read.nics[0]) == (
        gpus,
        {"1": "0-3,8-11"},
        dict.fromkeys(cards, "PXB"),
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no GPU matrix"),
        (EXAMPLES["bridged"].rpartition("GPU3 ")[0], "missing for GPU3"),
        (EXAMPLES["bridged"].partition("NUMA Affinity")[2], "header line"),
        (EXAMPLES["bridged"][:-32], "line 6: GPU3 has 2 entries"),
        (EXAMPLES["bridged"].replace("NV4", "NVL", 1), "line 3: 'NVL'"),
        (EXAMPLES["bridged"].replace("NV4", "NV2", 1), "line 5.*the way back is NV2"),
        (EXAMPLES["bridged"] * 2, "one machine's matrix at a time"),
    ],
)
def test_a_broken_matrix_is_refused_with_its_line(text, said):
    with pytest.raises(BadInput, match=said):
        topology.parse(text)


def test_files_stdin_and_errors_on_the_command_line(tmp_path):
    (path := tmp_path / "windows.txt").write_text(EXAMPLES["pcie"], encoding="utf-16")
    assert "NUMA node 1   cores 16-31   GPUs 4, 5, 6, 7" in command("--from", path).stdout
    assert (
        json.loads(command("--from", "-", "--json", input=EXAMPLES["mesh"]).stdout)["links"]["0-5"]
        == "NV2"
    )
    for bad in (tmp_path, tmp_path / "absent", "/dev/zero"):
        done = command("--from", bad)
        assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
        assert str(bad) in done.stderr


def test_this_machine_joins_numa_nodes_with_nvidia_smis_matrix(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{EXAMPLES['bridged']}{LEGEND}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    machine = topology.this_machine()
    assert machine.links[2, 0] == "NV4"
    assert machine.nodes["0"].startswith("0")


ROWS = "GPU0 X PHB SYS 0-7 0 N/A\nGPU1 PHB X PIX 8-15 1 N/A\n"
MATRIX = f"GPU0 GPU1 NIC0 CPU Affinity NUMA Affinity GPU NUMA ID\n{ROWS}"
PEER_ACCESS = "GPU0 GPU1\nGPU0 X OK\nGPU1 CNS X\n"


@pytest.mark.parametrize(
    "text",
    [MATRIX + PEER_ACCESS, PEER_ACCESS + MATRIX, f"GPU1 is slow:\n{MATRIX}GPU0 is fine"],
)
def test_other_tables_in_a_paste_are_passed_over(text):
    assert topology.parse(text) == topology.parse(MATRIX)
    assert topology.parse(text).nodes == {"0": "0-7", "1": "8-15"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (MATRIX.replace("PIX 8-15", "PIX8-15"), "line 3: 'PIX8-15'"),
        (MATRIX.replace("8-15 1", "8-151"), "line 3: GPU1's affinity"),
        (MATRIX.replace("8-15 1 N/A", "8-1"), "line 3: GPU1's affinity"),
        (MATRIX.replace(" PIX", ""), "line 3: GPU1 has 0 link"),
        (MATRIX.replace(" 0 N/A", "\n0 N/A"), "line 3: the line above is wrapped"),
        (MATRIX + MATRIX.replace("GPU0", "GPU2").replace("GPU1", "GPU3"), "line 5: a second"),
        (PEER_ACCESS, "no GPU matrix"),
    ],
)
def test_a_damaged_paste_gives_no_map(text, said):
    with pytest.raises(BadInput, match=said):
        topology.parse(text)


def test_the_pastes_that_were_once_misread():
    assert topology.from_file(ROOT / "tests/inputs/then-peer-access.txt").as_json() == {
        "gpus": 2,
        "links": {"0-1": "PHB"},
        "numa_nodes": {"0": "0-7"},
    }
    with pytest.raises(BadInput, match=r"line 3: 'NODENODE'"):
        topology.from_file(ROOT / "tests/inputs/fused-cells.txt")
