"""How long `make lab` takes to give a working link in a fresh clone, against a plain pip install.

python3 benchmarks/first_link.py

It measures the last commit, and needs the package index and room for one environment. A first
install, which is not timed, warms pip's cache and the disk's for both. Horovod's cache and the
data's start empty.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from report import Report

ROOT = Path(__file__).parents[1]


@contextmanager
def fresh_clone() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="distlab-") as scratch:
        subprocess.run(
            ["git", "clone", "--quiet", ROOT, clone := Path(scratch, "clone")], check=True
        )
        os.sync()  # or the last environment's writes would be charged to this one
        yield clone


def pip_seconds(environment: dict[str, str], project: str = ".") -> float:
    with fresh_clone() as clone:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "venv", clone / ".venv"], check=True)
        pip = [clone / ".venv/bin/pip", "install", "--quiet", "-c", "constraints.txt", project]
        subprocess.run(pip, cwd=clone, env=environment, check=True)
        return time.perf_counter() - start


def link_seconds(environment: dict[str, str]) -> float:
    with fresh_clone() as clone:
        empty = {
            "XDG_CACHE_HOME": str(clone.parent / "cache"),
            "DISTLAB_DATA": str(clone.parent / "data"),
            "DISTLAB_WORKSPACE": str(clone.parent / "workspace"),
        }
        start = time.perf_counter()
        with subprocess.Popen(
            ["make", "lab", f"PYTHON={sys.executable}"],
            cwd=clone,
            env=environment | empty,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as make:
            try:
                links = (line.split()[1] for line in make.stdout or () if "ipynb?token=" in line)
                link = next(links, None) or sys.exit("`make lab` ended and gave no link.")
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                with direct.open(link, timeout=60) as page:
                    if b"jupyter-config-data" not in page.read():
                        sys.exit(f"{link} is not JupyterLab.")
                return time.perf_counter() - start
            finally:
                os.killpg(make.pid, signal.SIGTERM)
                make.communicate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="distlab-") as pip_cache:
        shared = {**os.environ, "PIP_CACHE_DIR": pip_cache}
        shared.pop("DISTLAB_OFFLINE", None)
        pip_seconds(shared, ".[labs]")
        plain, lab = pip_seconds(shared), link_seconds(shared)
    print(f"pip install: {plain:.0f} s. make lab, to a working link: {lab:.0f} s.")
    report = Report()
    report.at_most("make lab to a working link, over a plain pip install", lab / plain, 1.3)
    sys.exit(report.exit_code)
