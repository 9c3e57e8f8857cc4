"""Run every CUDA path that this machine allows, within ten minutes, and write a report.

It needs no network, no Jupyter and no Horovod, and takes distlab from this clone. The exit code is
0 if all that ran has passed, 1 after a failure or if time ran out, and 2 if nothing could be run.
"""

import argparse
import os
import platform
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parents[1]
NEEDS = (
    *("cloudpickle", "filelock", "fsspec", "isal", "jinja2", "matplotlib", "msgspec", "numpy"),
    *("nvtx", "platformdirs", "psutil", "pytest", "rich", "tensorboard", "torch", "typer"),
    "webencodings",
)
#: With what comes before and after the tests, this stays under ten minutes.
SECONDS = 560
OUT_OF_TIME = "the time ran out"


def give_up(message: str) -> NoReturn:
    print(f"test-gpu: {message}", file=sys.stderr)
    sys.exit(2)


def run_tests(options: argparse.Namespace) -> int:
    import pytest
    import torch

    from distlab.machine.gpus import DOCTOR
    from distlab.ranks import launcher

    deadline = time.monotonic() + options.seconds
    here = launcher.usable_gpus(os.environ.get("CUDA_VISIBLE_DEVICES"))
    if not here.usable:
        give_up(f"{here.why_none}, so nothing was tested. {DOCTOR}")
    outcomes: dict[str, tuple[str, str, float]] = {}

    class Recorder:
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call(self) -> Iterator[None]:
            if (left := deadline - time.monotonic()) <= 0:
                pytest.skip(OUT_OF_TIME)
            signal.signal(signal.SIGALRM, lambda *_: pytest.fail(OUT_OF_TIME))
            signal.setitimer(signal.ITIMER_REAL, left)
            try:
                return (yield)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)

        def pytest_collectreport(self, report: Any) -> None:
            if report.failed:
                outcomes[report.nodeid] = "failed", str(report.longrepr), 0.0

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.when == "call" or not report.passed:
                why = report.longrepr[2] if report.skipped else report.longreprtext
                why = why.removeprefix("Skipped: ")
                outcomes[report.nodeid] = report.outcome, why, report.duration

    tests = str(ROOT / "tests/gpu")
    isolated = [
        "-c",
        os.devnull,
        "--rootdir",
        tests,
        "--confcutdir",
        tests,
        "-p",
        "no:cacheprovider",
    ]
    shown = ["-q", "--tb=short", "-k", options.k]
    code = pytest.main([tests, *isolated, *shown], plugins=[Recorder()])
    cards = ", ".join(
        f"{n} × {name}" for name, n in Counter(gpu.name for gpu in here.usable).items()
    )
    machine = f"{cards}; torch {torch.__version__}; Python {platform.python_version()}"
    if options.pretend:
        machine += ". These are pretend GPUs: nothing here ran on hardware"
    elif options.double:
        machine += ". One card counted as two, and NCCL went over sockets: times mean nothing"
    options.report.write_text(as_markdown(machine, outcomes))
    print(f"The report is {options.report}")
    return int(bool(code) or any(why == OUT_OF_TIME for _, why, _ in outcomes.values()))


def as_markdown(machine: str, outcomes: dict[str, tuple[str, str, float]]) -> str:
    counts = Counter(outcome for outcome, _, _ in outcomes.values())
    lines = ["# distlab on GPUs", "", f"{machine}.", ""]
    lines.append(
        ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "failed", "skipped")) + "."
    )
    for kind in filter(counts.get, ("failed", "skipped", "passed")):
        lines += ["", f"## {kind.capitalize()}", ""]
        for test, (outcome, why, seconds) in outcomes.items():
            if outcome == kind:
                lines.append(f"- `{test}`: {why if kind == 'skipped' else f'{seconds:.0f} s'}")
                lines += ["", "```", why, "```", ""] if kind == "failed" else []
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    stand_ins = parser.add_mutually_exclusive_group()
    stand_ins.add_argument("--pretend", action="store_true", help="use two pretend GPUs")
    stand_ins.add_argument("--double", action="store_true", help="let one real GPU count as two")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the limit on the tests")
    parser.add_argument("-k", default="", help="run only the tests that match, as with pytest")
    parser.add_argument("--prepared", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.report = options.report.absolute()
    if options.prepared:
        return run_tests(options)
    if missing := [name for name in NEEDS if not find_spec(name)]:
        give_up(f"This needs more packages: {sys.executable} -m pip install {' '.join(missing)}")
    if not os.access(options.report.parent, os.W_OK):
        give_up(f"{options.report} can't be written.")
    # A new process, since the pretend GPUs must be in place before Python starts.
    paths = [
        ROOT / "src",
        *([ROOT / "tests/gpu/pretend"] if options.pretend or options.double else []),
    ]
    paths += filter(None, [os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    environment |= {"DISTLAB_OFFLINE": "1", **({"PRETEND_GPUS": "2"} if options.pretend else {})}
    environment.pop("DISTLAB_DEVICE", None)
    if options.double:
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        environment |= {"DOUBLED_GPU": "1", "CUDA_VISIBLE_DEVICES": f"{first},-1"}
    return subprocess.call([sys.executable, __file__, *sys.argv[1:], "--prepared"], env=environment)


if __name__ == "__main__":
    sys.exit(main())
