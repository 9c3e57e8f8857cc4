"""Scripts under `distlab.watch`, on two nodes of this machine."""

import json
import sys
from contextlib import contextmanager

from distlab.jobs.nodes import LocalNodes, free_port
from distlab.journals.explanation import explain
from support import reference_data

MARK = "  # <- here"
STUCK = "distlab.watch: the ranks are stuck"
#: The shared faults that hang or crash.
LOUD = [
    "uneven_batches.py",
    "validation_on_rank_zero.py",
    "different_sizes.py",
    "both_receive_first.py",
    "unused_layer.py",
    "killed_rank.py",
]


def shared_fault(name):
    """Its text for four ranks, and its case."""
    text = reference_data(f"faults/{name}").read_text().replace("1 - rank", "rank ^ 1")
    return text, json.loads(reference_data("faults/cases.json").read_text())[name]


def assert_explained(name, journals):
    text, case = shared_fault(name)
    finding = explain(journals).findings[0]
    print(finding)
    assert finding.code in case["codes"], str(finding)
    marked = {n for n, line in enumerate(text.splitlines(), 1) if line.endswith(MARK)}
    assert marked <= {place.line for place in finding.locations}
    assert all(word.lower() in str(finding).lower() for word in case["mentions"]), str(finding)
    return finding


@contextmanager
def on_two_nodes(text, folder, *options, ranks=2, journals=None):
    """Under plain torchrun. The nodes are called n0 and n1."""
    (script := folder / "train.py").write_text(text)
    port = free_port()

    def command(node):
        return [
            *("env", f"DISTLAB_HOST=n{node}", sys.executable, "-m", "torch.distributed.run"),
            *(
                "--nnodes=2",
                f"--node-rank={node}",
                f"--nproc-per-node={ranks}",
            ),
            *("--master-addr=127.0.0.1", f"--master-port={port}", "-m", "distlab.watch"),
            *("--journal", journals(node) if journals else folder / "journals", *options, script),
        ]

    with LocalNodes(command, folder / "logs") as nodes:
        nodes.add(), nodes.add()
        yield nodes


def log_of(nodes):
    return nodes.log(0) + nodes.log(1)


def wait_for_an_outcome(nodes):
    nodes.wait_until(lambda: STUCK in log_of(nodes) or not nodes.running)
