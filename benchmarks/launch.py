"""Launch time, memory and throughput, beside torchrun and accelerate's notebook_launcher.

    tools/private-network .venv/bin/python benchmarks/launch.py [PART...]

The parts are speed, other_sizes, memory, training and imports.
Every launcher runs the same functions, each in a process tree of its own. The exit code is 1 if a
target is missed.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from report import Report

REPEATS = 7
ROUNDS = 3


def one_step(scratch: str) -> None:
    import torch

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(32, 64)).sum().backward()
    optimizer.step()


def hold(scratch: str) -> None:
    """One step, then stay alive while the memory is measured."""
    one_step(scratch)
    Path(scratch, f"ready-{os.environ['RANK']}").touch()
    while not Path(scratch, "release").exists():
        time.sleep(0.05)


def train(scratch: str) -> None:
    import torch

    from distlab.workloads.fashion import classifier

    model = torch.nn.parallel.DistributedDataParallel(classifier())
    optimizer = torch.optim.Adam(model.parameters())
    images, labels = torch.randn(128, 1, 28, 28), torch.randint(10, (128,))
    for steps in (30, 300):  # the first pass warms up
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    if os.environ["RANK"] == "0":
        samples = steps * len(images) * torch.distributed.get_world_size()
        Path(scratch, "result").write_text(str(samples / (time.perf_counter() - start)))


def with_group(work: str, scratch: str) -> None:
    import torch.distributed as dist

    dist.init_process_group("gloo")
    globals()[work](scratch)
    dist.barrier()


def drive(launcher: str, work: str, ranks: int, repeats: int, scratch: str) -> list[float]:
    """In a process of its own: the seconds that each launch took."""
    if launcher == "distlab":
        import distlab
    elif launcher == "notebook_launcher":
        import torch._dynamo  # noqa: F401 (pre-imported, as our fork server has it)
        from accelerate import notebook_launcher
    seconds = []
    for _ in range(repeats):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        start = time.perf_counter()
        if launcher == "distlab":
            distlab.launch(globals()[work], scratch, ranks=ranks, device="cpu")
        elif launcher == "notebook_launcher":
            notebook_launcher(with_group, (work, scratch), num_processes=ranks, use_port=str(port))
        else:
            torchrun = [sys.executable, "-m", "torch.distributed.run", f"--master-port={port}"]
            subprocess.run(
                [*torchrun, f"--nproc-per-node={ranks}", __file__, "rank", work, scratch],
                check=True,
            )
        seconds.append(time.perf_counter() - start)
    return seconds


def start(launcher: str, work: str, ranks: int, repeats: int, scratch: str) -> subprocess.Popen:
    command = [
        sys.executable,
        __file__,
        "drive",
        json.dumps([launcher, work, ranks, repeats, scratch]),
    ]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def finish(driver: subprocess.Popen) -> list[float]:
    output, _ = driver.communicate(timeout=600)
    if driver.returncode:
        raise SystemExit(f"{driver.args} failed")
    return json.loads(output.splitlines()[-1])


def launch_seconds(ranks: int) -> list[float]:
    """Each launcher's median. They take turns, so that a slow spell hits them all."""
    seconds: dict[str, list[float]] = {"distlab": [], "torchrun": [], "notebook_launcher": []}
    for _ in range(3):
        for launcher, times in seconds.items():
            if launcher == "torchrun":
                times += finish(start(launcher, "one_step", ranks, 1, ""))
            else:  # these two pay for their imports in the first launch
                times += finish(start(launcher, "one_step", ranks, 1 + REPEATS, ""))[1:]
    return [statistics.median(times) for times in seconds.values()]


def megabytes(launcher: str, ranks: int) -> float:
    """The proportional set size of the caller and everything below it."""
    with tempfile.TemporaryDirectory() as scratch:
        driver = start(launcher, "hold", ranks, 1, scratch)
        while len(list(Path(scratch).glob("ready-*"))) < ranks and driver.poll() is None:
            time.sleep(0.2)
        total, root = 0, psutil.Process(driver.pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        Path(scratch, "release").touch()
        finish(driver)
    return total / 1e6


def throughput(launcher: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        finish(start(launcher, "train", 2, 1, scratch))
        return float(Path(scratch, "result").read_text())


def command_seconds(*arguments: str) -> float:
    seconds = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def speed(report: Report, ranks: int = 4, targets: tuple[float, float] = (85, 1.5)) -> None:
    ours, theirs, notebook = launch_seconds(ranks)
    what = f"{ranks} ranks: torchrun {theirs:.2f} s / ours {ours:.3f} s"
    report.at_least(what, theirs / ours, targets[0])
    what = f"{ranks} ranks: notebook_launcher {notebook:.3f} s / ours"
    report.at_least(what, notebook / ours, targets[1])


def other_sizes(report: Report) -> None:
    for ranks in (2, 8):
        speed(report, ranks, (40, 1))


def memory(report: Report) -> None:
    ours, theirs = megabytes("distlab", 8), megabytes("torchrun", 8)
    report.at_most(f"8 ranks: ours {ours:.0f} MB / torchrun {theirs:.0f} MB", ours / theirs, 0.22)
    report.at_most("32 ranks: MB", megabytes("distlab", 32), 1000)


def training(report: Report) -> None:
    pairs = [(throughput("distlab"), throughput("torchrun")) for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    report.at_least(f"images/s: ours {ours:.0f} / torchrun {theirs:.0f}", ours / theirs, 0.97)


def imports(report: Report) -> None:
    report.at_most("import distlab: seconds", command_seconds("-c", "import distlab"), 0.5)
    report.at_most("distlab --help: seconds", command_seconds("-m", "distlab", "--help"), 0.5)


def main() -> int:
    report = Report()
    parts = {part.__name__: part for part in (speed, other_sizes, memory, training, imports)}
    for name in sys.argv[1:] or parts:
        parts[name](report)
    return report.exit_code


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["rank", work, scratch]:
            with_group(work, scratch)
            os._exit(0)  # the other two launchers skip the interpreter's shutdown too
        case ["drive", arguments]:
            print(json.dumps(drive(*json.loads(arguments))))
        case _:
            sys.exit(main())
