"""Nodes that are really processes on this machine, to add and to take away."""

import os
import signal
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from distlab.core import process_tree
from distlab.core.findings import Finding, RunFailed
from distlab.jobs import loopback
from distlab.machine import gpus

GRACE_SECONDS = 30
_ON_THE_CPU = "Local nodes run on the CPU, since each would take the same GPU for its own."


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class LocalNodes:
    """Node n runs `command(n)`, and writes to `logs`/node-n.log. They end with this process.

    They listen on loopback alone, and get no GPU unless `env` sets CUDA_VISIBLE_DEVICES.
    """

    def __init__(
        self,
        command: Callable[[int], Sequence[object]],
        logs: str | Path,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._command, self._logs = command, Path(logs)
        # Every node would take the first GPU for its own, and all of the cores.
        shared = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
        env = env or {}
        if not env.get("CUDA_VISIBLE_DEVICES") and "DISTLAB_DEVICE" not in env:
            shared["DISTLAB_DEVICE"] = "cpu"
            if gpus.is_news(_ON_THE_CPU):
                print(_ON_THE_CPU)
        self._environment = {**os.environ, **shared, **env}
        self._environment |= loopback.variables(self._environment)
        self._nodes: list[subprocess.Popen[bytes]] = []
        self._read: Counter[int] = Counter()

    def __enter__(self) -> "LocalNodes":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def exit_codes(self) -> list[int | None]:
        """Each node's exit code, or None while it runs."""
        return [node.poll() for node in self._nodes]

    @property
    def running(self) -> list[int]:
        return [node for node, code in enumerate(self.exit_codes) if code is None]

    def log(self, node: int) -> str:
        return (self._logs / f"node-{node}.log").read_text(errors="replace")

    def new_lines(self, node: int) -> list[str]:
        """Return what a node has written since this was last asked."""
        ended = self._nodes[node].poll() is not None
        with (self._logs / f"node-{node}.log").open("rb") as file:
            file.seek(self._read[node])
            lines = [line for line in file if ended or line.endswith(b"\n")]
        self._read[node] += sum(map(len, lines))
        return [line.decode(errors="replace").rstrip() for line in lines]

    def add(self) -> int:
        node = len(self._nodes)
        self._logs.mkdir(parents=True, exist_ok=True)
        with (self._logs / f"node-{node}.log").open("wb") as log:
            command = self._command(node)
            self._nodes.append(
                process_tree.start(command, stdout=log, stderr=log, env=self._environment)
            )
        return node

    def preempt(self, node: int) -> None:
        """Take a node away with no warning: each of its processes gets SIGKILL."""
        process_tree.kill(self._nodes[node])

    def warn(self, node: int) -> None:
        """Send SIGTERM to a node's command, as a scheduler does before it takes the node."""
        self._nodes[node].send_signal(signal.SIGTERM)

    def stop(self) -> None:
        """Warn every node, and kill those that have not gone after GRACE_SECONDS."""
        deadline = time.monotonic() + GRACE_SECONDS
        for node in self.running:
            self.warn(node)
        for process in self._nodes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
        self.kill()

    def kill(self) -> None:
        for node in self.running:
            self.preempt(node)

    def wait_until(self, condition: Callable[[], object], seconds: float = 180) -> None:
        """Wait for a condition. Raise RunFailed if all nodes end or time runs out."""
        deadline = time.monotonic() + seconds
        while True:
            running = self.running
            if condition():
                return
            if not running or time.monotonic() > deadline:
                what = f"Nothing came of {seconds:g} s of waiting" if running else "The job ended"
                message = "\n".join([what, *self.log(0).splitlines()[-15:]])
                raise RunFailed([Finding("job-failed", "error", message, f"See {self._logs}.")])
            time.sleep(0.2)
