"""What `distlab.watch` costs, how soon it explains a hang, and how fast `distlab explain` reads.

    .venv/bin/python benchmarks/journals.py [cost] [delay] [reading]

For the cost, a watched job and a plain one are both up, and take turns in short runs. The one that
waits is suspended, with its keepers. The median ratio counts.
"""

import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from report import Report

from distlab.core import process_tree
from distlab.jobs import loopback
from distlab.journals.explanation import explain

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import made_journals
from watched import STUCK, log_of, on_two_nodes

ROUNDS, RANKS = 30, 1024
TRAIN = """
import os, sys, time, torch, torch.distributed as dist
from distlab.workloads.fashion import classifier
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(classifier())
optimizer = torch.optim.Adam(model.parameters())
images, labels = torch.randn(64, 1, 28, 28), torch.randint(10, [64])
with open(f"{sys.argv[1]}.{dist.get_rank()}", "w", buffering=1) as log:
    print(os.getpgid(0), file=log)
    while True:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        print(time.monotonic(), file=log)
"""
HANG = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
print("waits from", time.monotonic(), flush=True)
dist.recv(torch.ones(1), dist.get_rank() ^ 1)
"""


def cost(report: Report, folder: Path) -> None:
    (script := folder / "train.py").write_text(TRAIN)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    ways = {"plain": [], "watched": ["-m", "distlab.watch", "--journal", folder / "journals"]}
    environment = os.environ | loopback.variables(os.environ) | {"OMP_NUM_THREADS": "1"}
    # Whether glibc gives back each step's memory is luck, which can set two plain jobs 20% apart.
    environment |= dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(1 << 30))

    def lines(way: str, rank: int) -> list[str]:
        log = folder / f"{way}.{rank}"
        return log.read_text().split("\n")[:-1] if log.exists() else []

    def tell(way: str, number: int) -> None:
        for rank in (0, 1):
            os.killpg(int(lines(way, rank)[0]), number)

    def speed(way: str) -> float:
        tell(way, signal.SIGCONT)
        began = time.monotonic() + 0.2
        time.sleep(1.7)
        tell(way, signal.SIGSTOP)
        steps = [moment for moment in map(float, lines(way, 0)[1:]) if moment > began]
        return (len(steps) - 1) / (steps[-1] - steps[0])

    jobs = [
        process_tree.start([*torchrun, *words, script, folder / way], env=environment)
        for way, words in ways.items()
    ]
    try:
        while min(len(lines(way, rank)) for way in ways for rank in (0, 1)) < 20:
            time.sleep(0.2)
        tell("plain", signal.SIGSTOP)
        losses = [1 - speed("watched") / speed("plain") for _ in range(ROUNDS)]
    finally:
        for way, job in zip(ways, jobs, strict=True):
            tell(way, signal.SIGKILL)
            process_tree.kill(job)
    low, middle, high = statistics.quantiles(losses)
    report.at_most(f"throughput lost to watching (quartiles {low:.3f}, {high:.3f})", middle, 0.03)


def delay(report: Report, folder: Path) -> None:
    with on_two_nodes(HANG, folder) as nodes:
        nodes.wait_until(lambda: STUCK in log_of(nodes))
        began = max(float(part.split()[0]) for part in log_of(nodes).split("waits from")[1:])
        report.at_most(
            "seconds from a hang on two nodes to its explanation", time.monotonic() - began, 15
        )


def reading(report: Report, folder: Path) -> None:
    """A day at ten calls a second, after which one rank is in another collective."""
    usual, other = made_journals.call(RANKS), made_journals.call(RANKS, "barrier", 7)
    for rank in range(RANKS):
        calls = [*[usual] * 256, other if rank == 700 else usual]
        made_journals.write(folder, rank, RANKS, calls, "last", earlier=864_000)
    ratios = []
    for _ in range(9):
        start = time.perf_counter()
        size = sum(len(path.read_bytes()) for path in folder.glob("*/*"))
        middle = time.perf_counter()
        said = str(explain(folder).findings[0])
        ratios.append((time.perf_counter() - middle) / (middle - start))
    print(f"{size / 1e6:.0f} MB read in {middle - start:.3f} s\n{said}")
    report.at_most(
        "explain, over reading the bytes of 1,024 journals", statistics.median(ratios), 10
    )


if __name__ == "__main__":
    report = Report()
    for part in sys.argv[1:] or ("cost", "delay", "reading"):
        with tempfile.TemporaryDirectory() as scratch:
            {"cost": cost, "delay": delay, "reading": reading}[part](report, Path(scratch))
    sys.exit(report.exit_code)
