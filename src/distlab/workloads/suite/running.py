"""One run of one job file, on this machine or through Slurm."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from distlab.core import process_tree
from distlab.core.findings import BadInput
from distlab.core.storage import learner_folder
from distlab.jobs import loading, rendering
from distlab.jobs.spec import Job, Nodes, Site
from distlab.workloads.settings import ERROR_FILE, NAMES, lacking
from distlab.workloads.suite.report import Run, judge, read_result

_SAVING = ("--checkpoint", "--checkpoint-every")
_ENDED = r"COMPLETED|FAILED|CANCELLED|TIMEOUT|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|BOOT_FAIL|DEADLINE"


def job_file(name: str, shipped: Path) -> Path:
    """Find a job file. The learner's own copy comes before the one in `shipped`."""
    if name not in NAMES:
        if not os.path.isfile(name):  # noqa: PTH113 (never raises)
            raise BadInput(f"{name!r} is neither a file nor one of: {', '.join(NAMES)}.")
        return Path(name)
    own = learner_folder() / f"jobs/{name}.yaml"
    return own if own.exists() else shipped / f"{name}.yaml"


def run(
    path: Path,
    ranks: int,
    quick: bool,
    site: Site | None,
    folder: Path,
    device: str = "auto",
    size: str | None = None,
) -> Run:
    """Run a job file. A failure becomes the status. With "auto", the file picks the device."""
    name = path.stem
    result, log, error_file = (folder / f"{name}-{ranks}.{end}" for end in ("json", "log", "error"))
    try:
        job = loading.load_job(path)
        if job.command[:2] != ["distlab", "train"]:
            raise BadInput(f"{path}: the suite needs a command that begins `distlab train`.")
        workload = next((word for word in job.command if word in NAMES), None)
        if workload and (problem := lacking(workload)) and (not site or site.runtime == "none"):
            return Run(name, ranks, "skipped", problem)
        command = _without_checkpoints(job.command)
        extra = ["--time-to-target", f"--result={result}", *(["--quick"] if quick else [])]
        extra += [f"--size={size}"] if size else []
        on_gpus = device == "cuda" or (device == "auto" and job.gpus_per_node > 0)
        # Under Slurm, the rendered script demands the GPUs that it asks for.
        extra += [] if site and on_gpus else [f"--device={'cuda' if on_gpus else 'cpu'}"]
        env = job.env | {ERROR_FILE: str(error_file)}
        # The suite skips the step that would fill the job's own data folder.
        if job.stage and "DISTLAB_DATA" in os.environ:
            env["DISTLAB_DATA"] = os.environ["DISTLAB_DATA"]
        job = job.model_copy(update={"command": command + extra, "checkpoints": None, "env": env})
        problem = _through_slurm(job, ranks, on_gpus, site, log) if site else _here(job, ranks, log)
        if result.exists() and not problem:
            return judge(name, ranks, read_result(json.loads(result.read_text())), quick)
    except BadInput as error:
        return Run(name, ranks, "failed", str(error))
    return Run(
        name, ranks, "failed", f"{problem or 'it left no result'}. {_cause(error_file, log)}"
    )


def _without_checkpoints(command: list[str]) -> list[str]:
    """Drop the checkpoint flags: a resumed run measures little, and a save displaces the job's."""
    kept, words = [], iter(command)
    for word in words:
        if word in _SAVING:
            next(words, None)
        elif word.partition("=")[0] not in _SAVING:
            kept.append(word)
    return kept


def _cause(error_file: Path, log: Path) -> str:
    """Return the error that the command recorded, or else the last line of its log."""
    source = error_file if error_file.exists() else log
    lines = source.read_text(errors="replace").splitlines() if source.exists() else []
    error_file.unlink(missing_ok=True)
    return f"{''.join(lines[-1:])[:300]} See {log}".lstrip()


def _here(job: Job, ranks: int, log: Path) -> str | None:
    # Each rank gets the same cores however many there are, as on a cluster.
    threads = {"OMP_NUM_THREADS": str(max(1, job.cpus // job.ranks))}
    command = [sys.executable, "-m", *job.command, f"--ranks={ranks}"]
    with log.open("wb") as file:
        process = process_tree.start(
            command, stdout=file, stderr=file, env=os.environ | threads | job.env
        )
    try:
        code = process.wait(job.time)
    except subprocess.TimeoutExpired:
        return "it ran out of its job's time"
    finally:
        process_tree.kill(process)
    return f"its exit code was {code}" if code else None


def _slurm(*command: str, script: str = "") -> str:
    done = subprocess.run(command, input=script, text=True, capture_output=True)
    if done.returncode:
        raise BadInput(" ".join(done.stderr.split()))
    return done.stdout.strip()


def require_slurm() -> str:
    """Return the cluster's name."""
    if not shutil.which("sbatch"):
        raise BadInput("--slurm needs sbatch, and there is none here.")
    return "".join(re.findall(r"ClusterName\s*= (\S+)", _slurm("scontrol", "show", "config")))


def _through_slurm(job: Job, ranks: int, on_gpus: bool, site: Site, log: Path) -> str | None:
    """Submit the job, on as many of its nodes as share the ranks evenly."""
    nodes = max(count for count in range(1, min(ranks, job.nodes.max) + 1) if not ranks % count)
    each = ranks // nodes
    shape = {
        "nodes": Nodes(min=nodes, max=nodes),
        "ranks_per_node": each,
        "gpus_per_node": each if on_gpus else 0,
        "cpus_per_node": each * max(1, job.cpus // job.ranks),
    }
    script = rendering.render(job.model_copy(update=shape), site, "slurm")
    output = f"--output={str(log).replace('%', '%%')}"
    number = _slurm("sbatch", "--parsable", output, script=script).partition(";")[0]
    state = "PENDING"
    try:
        while state and not re.match(_ENDED, state):
            time.sleep(2)
            state = _slurm(
                "squeue", "--noheader", "--states=all", f"--jobs={number}", "--format=%T"
            )
    finally:
        if state and not re.match(_ENDED, state):
            subprocess.run(["scancel", number])
    return None if state in ("", "COMPLETED") else f"Slurm's job {number} ended as {state}"
