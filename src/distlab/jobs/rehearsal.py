"""Run a job's commands on this machine, with one real torchrun for each node."""

import os
import re
import shutil
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from distlab.core.findings import BadInput
from distlab.core.text import plural
from distlab.jobs import outputs, pods, quoting, sandbox
from distlab.jobs.nodes import LocalNodes, free_port
from distlab.jobs.spec import Job, is_inside
from distlab.jobs.yaml_file import Document
from distlab.machine import gpus, host
from distlab.ranks import launcher

Say = Callable[[str], None]
#: A job that is larger than this machine is cut down to this many nodes, of this many ranks.
SMALL = 2
#: torch says this at each connection on a machine that has no name server.
_HARMLESS = "The hostname of the client socket cannot be retrieved"
#: A job's own values of these are meant for the cluster. Its host names and interfaces aren't here.
_LOCAL = {
    "CUDA_VISIBLE_DEVICES": "",
    "DISTLAB_DEVICE": "cpu",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_PATH = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ.get('PATH', '')}"


def rehearse_job(job: Job, say: Say, in_place: bool = False) -> bool:
    """Run the steps stage, train and infer, in this environment and a copy of this folder."""
    nodes, ranks = job.nodes.min, job.ranks
    if nodes * ranks > max(SMALL * SMALL, host.cores()):
        nodes, ranks = min(nodes, SMALL), min(ranks, SMALL)
        say(f"This machine is small, so the job is cut down to {nodes} nodes of {ranks} ranks.")
    if job.gpus_per_node:
        selectors = _gpus(nodes * ranks, say)
    else:
        selectors = []
        say("The job asks for no GPUs, so it runs on the CPU.")
    with tempfile.TemporaryDirectory(prefix="distlab-") as scratch:
        torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}"]
        torchrun += [
            f"--nproc-per-node={ranks}",
            "--master-addr=127.0.0.1",
            f"--master-port={free_port()}",
        ]
        steps = [
            step for step in ("stage", "train", "infer") if step == "train" or getattr(job, step)
        ]
        for step in steps:
            _require_program(job.words(step)[0])
        folder, made = Path.cwd(), outputs.known(job)
        if copied := sandbox.needs_a_copy(job) and not in_place:
            folder = sandbox.copy_of(folder, Path(scratch), made)
            say("It runs in a temporary copy of this folder, so that it replaces nothing here.")
        if made:
            say("Checkpoints and results go to a temporary folder, apart from the real job's.")
        job = sandbox.redirected(job, Path(scratch), copied)
        for step in steps:
            words, commands = job.words(step), []
            for node in range(nodes if step == "train" else 1):
                each = job.watched(words, f"--journal={scratch}/journals", "--stop")
                launch = ["env", f"DISTLAB_HOST=node-{node}", *torchrun, f"--node-rank={node}"]
                launch += quoting.for_torchrun(each)
                command = launch if step == "train" else words
                if own := selectors[node * ranks : (node + 1) * ranks][: job.gpus(step)]:
                    device = f"DISTLAB_DEVICE={job.env.get('DISTLAB_DEVICE', 'cuda')}"
                    command = ["env", f"CUDA_VISIBLE_DEVICES={','.join(own)}", device, *command]
                commands.append(["env", f"--chdir={folder}", f"PWD={folder}", *command])
            if not _run(step, commands, job.env, Path(scratch), say):
                return False
    return True


def rehearse_manifest(documents: Sequence[Document], name: object, say: Say) -> bool:
    """Run each Job's and Pod's command on the CPU. A temporary folder stands for each volume."""
    found = [
        pod for document in documents for pod in pods.find(document) if pod.kind in ("Job", "Pod")
    ]
    if not found:
        raise BadInput(f"{name} holds no Job or Pod to rehearse.")
    note = "A manifest is always rehearsed on the CPU."
    if any(_asks_for_gpus(container) for pod in found for _, container in pod.containers):
        note += " To try GPUs, rehearse a job file. `distlab doctor` lists those that are here."
    say(note)
    with tempfile.TemporaryDirectory(prefix="distlab-") as scratch:
        redirection = sandbox.Redirection(Path(scratch))
        for pod in found:
            container = pod.containers[0][1]
            if not pods.items(container, "command"):
                raise BadInput(
                    f"{name}: {pod.name} has no command. Only its image knows what to run."
                )
            if pod.count > 8:
                raise BadInput(
                    f"{name}: {pod.name} has {pod.count} pods. Rehearse it with 8 or fewer."
                )
            if Path(pods.command(container)[0]).name == "rclone":
                raise BadInput(f"{name}: {pod.name} would write to a real bucket. Leave it out.")
            port = free_port()
            commands = [
                _localised(container, index, port, scratch, redirection)
                for index in range(pod.count)
            ]
            if not _run(pod.name, commands, {}, Path(scratch), say):
                return False
    return True


def _asks_for_gpus(container: Mapping[str, Any]) -> bool:
    limits = pods.dig(container, "resources", "limits")
    return isinstance(limits, dict) and any("gpu" in str(name) for name in limits)


def _localised(
    container: Mapping[str, Any],
    index: int,
    port: int,
    scratch: str,
    redirection: sandbox.Redirection,
) -> list[str]:
    """Put this machine's addresses and folders into a pod's command."""
    mounts = {
        str(mount.get("mountPath")).rstrip("/")
        for mount in pods.mappings(container, "volumeMounts")
    }
    mounts -= {"/dev/shm", ""}

    def moved(text: str) -> str:
        either = "|".join(map(re.escape, mounts)) or "(?!)"
        return re.sub(rf"(?<![\w/.:-])({either})(?![\w.-])", lambda match: scratch + match[0], text)

    for mount in mounts:
        Path(scratch + os.path.normpath(f"/{mount}")).mkdir(parents=True, exist_ok=True)
    known = {"JOB_COMPLETION_INDEX": str(index)}
    for variable in pods.mappings(container, "env"):
        source = str(pods.dig(variable, "valueFrom", "fieldRef", "fieldPath") or "")
        if source or "value" in variable:
            stand_in = (
                "127.0.0.1" if "IP" in source else str(index) if "index" in source else "rehearsal"
            )
            value = stand_in if source else pods.expand(str(variable["value"]), known)
            known[str(variable.get("name"))] = value
    words = [pods.expand(word, known) for word in pods.command(container)]
    _require_program(words[0])

    def away(place: str) -> str:
        return place if is_inside(place) else redirection(place)

    line = "\0".join(outputs.rewritten(list(map(moved, words)), outputs.FLAGS, away))
    for option, value in (
        ("master[-_]addr", "127.0.0.1"),
        ("master[-_]port", str(port)),
        ("rdzv[-_]endpoint", f"127.0.0.1:{port}"),
    ):
        line = re.sub(rf"(--{option}[=\0 ])[^\0\s]+", rf"\g<1>{value}", line)
    line = re.sub(r"is_host=\w+", f"is_host={index == 0}", line)
    known |= (
        {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)} if "MASTER_ADDR" in known else {}
    )
    folder = moved(str(container.get("workingDir", "")))
    folder = folder if folder.startswith(scratch) and ".." not in folder else scratch
    Path(folder).mkdir(parents=True, exist_ok=True)
    variables = (f"{name}={moved(known[name])}" for name in known if name not in ("PATH", *_LOCAL))
    return ["env", f"--chdir={folder}", *variables, *line.split("\0")]


def _gpus(ranks: int, say: Say) -> list[str]:
    """Return entries for CUDA_VISIBLE_DEVICES, or none if there is not one for each rank."""
    found = launcher.usable_gpus(os.environ.get("CUDA_VISIBLE_DEVICES"))
    if why := found.why_too_few(ranks):
        say(f"{why}, so the rehearsal runs on the CPU. {gpus.DOCTOR}")
        return []
    return [gpu.selector for gpu in found.usable]


def _require_program(program: str) -> None:
    if not shutil.which(program, path=_PATH):
        raise BadInput(f"{program} is not a program on this machine, so it can't be rehearsed.")


def _run(
    step: str, commands: list[list[str]], env: Mapping[str, str], scratch: Path, say: Say
) -> bool:
    say(f"{step}: on {plural(len(commands), 'node')}")
    environment = {"PATH": _PATH, "PYTHONUNBUFFERED": "1", **env, **_LOCAL}
    with LocalNodes(commands.__getitem__, scratch, environment) as job:
        for _ in commands:
            job.add()
        while True:
            codes = job.exit_codes
            for node in range(len(codes)):
                for line in job.new_lines(node):
                    if _HARMLESS not in line:
                        say(f"[node {node}] {line.replace(str(scratch), '<temporary>')}")
            if failed := [node for node, code in enumerate(codes) if code]:
                say(f"{step}: node {failed[0]} failed, with exit code {codes[failed[0]]}.")
                return False
            if None not in codes:
                return True
            time.sleep(0.2)
