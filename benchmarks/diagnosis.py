"""What diagnosis, the audit and a comparison cost; how soon a hang is explained; false alarms.

    .venv/bin/python benchmarks/diagnosis.py [cost] [calls] [compare] [delay] [alarms]

For the cost, the three variants take turns in short runs, and each is compared with the unwatched
run of its own round. The median ratio counts.
"""

import multiprocessing
import random
import statistics
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from report import Report

import distlab
from distlab.machine import host

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from programs import HOROVOD, PRELUDE, Program, healthy, loud

ROUNDS = 40
WAYS: dict[str, dict] = {
    "off": {"env": {"DISTLAB_NO_DIAGNOSIS": 1}},
    "diagnosis": {},
    "audit": {"audit": True},
}


def train() -> tuple[float, float]:
    """Images a second at 64 a rank, and the sum of the weights."""
    import torch
    from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

    from distlab.data import fashion_mnist
    from distlab.workloads.fashion import classifier

    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(classifier())
    optimizer, data = (
        torch.optim.Adam(model.parameters()),
        TensorDataset(*fashion_mnist("test", 128 * 35)),
    )
    for step, (images, labels) in enumerate(DataLoader(data, 64, sampler=DistributedSampler(data))):
        if step == 5:
            start = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return 30 * 128 / (time.perf_counter() - start), sum(
        parameter.sum().item() for parameter in model.parameters()
    )


def microseconds_a_call() -> float:
    import torch

    tensor, times = torch.zeros(1), []
    for _ in range(2000):
        start = time.perf_counter()
        torch.distributed.all_reduce(tensor)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def cost(report: Report) -> None:
    rounds = [
        {
            way: distlab.launch(train, device="cpu", **WAYS[way]).results[0]
            for way in random.sample(list(WAYS), 3)
        }
        for _ in range(ROUNDS)
    ]
    for way, most in (("diagnosis", 0.03), ("audit", 0.2)):
        losses = [1 - timings[way][0] / timings["off"][0] for timings in rounds]
        low, middle, high = statistics.quantiles(losses)
        report.at_most(f"throughput lost to {way} (quartiles {low:.3f}, {high:.3f})", middle, most)
    results = {weights for timings in rounds for _, weights in timings.values()}
    report.at_most("different results among all those runs", len(results), 1)


def calls(report: Report) -> None:
    rounds = [
        [
            distlab.launch(microseconds_a_call, device="cpu", **WAYS[way]).results[0]
            for way in ("off", "diagnosis")
        ]
        for _ in range(21)
    ]
    off, watched = map(statistics.median, zip(*rounds, strict=True))
    what = f"an all-reduce of one number: watched {watched:.0f} us / unwatched {off:.0f} us"
    report.at_most(what, watched / off, 1.4)


def compare(report: Report) -> None:
    """Ten steps of the course's script, beside torchrun on 2 ranks and then on 1."""
    script = [
        Path(__file__).parents[1] / "workspace/scripts/train_ddp.py",
        "--epochs=1",
        "--samples=1280",
    ]
    torchrun = ["torch.distributed.run", "--standalone", "--nproc-per-node"]

    def seconds(*command: object) -> float:
        start = time.monotonic()
        subprocess.run(
            [sys.executable, "-m", *map(str, (*command, *script))], check=True, capture_output=True
        )
        return time.monotonic() - start

    rounds = [
        (seconds("distlab", "compare", "-n", 2), seconds(*torchrun, 2) + seconds(*torchrun, 1))
        for _ in range(5)
    ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    report.at_most(
        f"compare ({ours:.1f} s) over two torchrun launches ({theirs:.1f} s)", ours / theirs, 0.5
    )


def launch(program: Program, **options: bool) -> list:
    source = PRELUDE + HOROVOD * (program.engine == "horovod") + textwrap.dedent(program.source)
    return distlab.launch(
        lambda: exec(compile(source, "train.py", "exec"), {}),
        ranks=program.ranks,
        engine=program.engine,
        device="cpu",
        **options,
    ).findings


def delay(report: Report) -> None:
    distlab.launch(int)
    seconds = {}
    for name, program in loud.PROGRAMS.items():
        start = time.monotonic()
        try:
            launch(program)
        except distlab.RunFailed:
            seconds[name] = time.monotonic() - start
        else:
            seconds[name] = float("inf")
    slowest = max(seconds, key=seconds.__getitem__)
    report.at_most(
        f"from launch to explanation, slowest of {len(seconds)} ({slowest})", seconds[slowest], 5
    )


def spin() -> None:
    while True:
        pass


def alarms(report: Report) -> None:
    """Three or four ranks, beside two busy processes for each core."""
    programs = [program for name, program in healthy.PROGRAMS.items() if "checkpoint" not in name]
    spinners = [multiprocessing.Process(target=spin, daemon=True) for _ in range(2 * host.cores())]
    for spinner in spinners:
        spinner.start()
    raised = 0
    for number in range(200):
        try:
            raised += bool(launch(programs[number % len(programs)], audit=True))
        except distlab.RunFailed as failure:
            raised += 1
            print(failure)
    for spinner in spinners:
        spinner.kill()
    report.at_most("false alarms in 200 healthy launches, oversubscribed", raised, 0)


if __name__ == "__main__":
    report = Report()
    parts = {part.__name__: part for part in (cost, calls, compare, delay, alarms)}
    for name in sys.argv[1:] or parts:
        parts[name](report)
    sys.exit(report.exit_code)
