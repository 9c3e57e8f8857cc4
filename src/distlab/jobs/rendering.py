"""A job and a site, as a plain file for one scheduler. The text is in templates/."""

import re
from functools import cache

import jinja2

from distlab.core.findings import BadInput
from distlab.jobs import limits, outputs, quoting, units
from distlab.jobs.spec import Job, Site

TARGETS = ("slurm", "kubernetes", "pytorchjob")
STEPS = ("stage", "train", "infer", "export")
#: Goes before torchrun. It kills ranks 30 s after it passes on a signal, or after one of them ends.
#: Its variable covers only the first case, and torch 2.11 ignores that too.
_PATIENT_TORCHRUN = [
    "python3",
    "-c",
    "import os, sys; del sys.path[0], sys.argv[0]; from torch.distributed import run; "
    "from torch.distributed.elastic.multiprocessing.api import PContext; "
    'PContext.close.__defaults__ = None, int(os.environ["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"]); '
    "run.main()",
]


@cache
def templates() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader("distlab.jobs"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.filters.update(
        sh=quoting.shell,
        sh_path=quoting.shell_path,
        sh_line=quoting.shell_line,
        yaml=quoting.yaml,
        literal=quoting.for_kubernetes,
        for_torchrun=quoting.for_torchrun,
        clock=units.as_clock,
        size=units.as_size,
    )
    return made


def render(job: Job, site: Site, target: str, step: str = "train") -> str:
    for flag, value, known in (("--to", target, TARGETS), ("--step", step, STEPS)):
        if value not in known:
            raise BadInput(f"{flag} must be one of {', '.join(known)}, not {value!r}.")
    steps = [step for step in STEPS if step == "train" or getattr(job, step)]
    if step not in steps:
        raise BadInput(f"the job has no `{step}` key.")
    for key, sentence in limits.exceeded(limits.asked_by(job), site.limits):
        raise BadInput(f"{key}: {sentence}.")
    is_file = bool(job.image and re.search(r"^[./~$]|\.(sif|simg)$", job.image))
    if target != "slurm" and (is_file or not re.fullmatch(r"[\w.:/@-]+", job.image or "")):
        raise BadInput("image: Kubernetes needs one in a registry, as REGISTRY/NAME:TAG.")
    place = job.checkpoints.to if job.checkpoints else ""
    if target != "slurm" and re.match(r"/(?!work/)|\.\./", place):
        raise BadInput(f"checkpoints: {place} is not on the volume. Give a relative path.")
    if target == "slurm":
        template = "slurm.sh"
    else:
        template = f"{target}.yaml" if step == "train" else "step.yaml"
    words = outputs.export_command(job, target == "slurm") if step == "export" else job.words(step)
    gpus = job.gpus(step)
    env = {"OMP_NUM_THREADS": str(max(1, job.cpus // job.ranks))}
    if gpus:  # without them the step must fail, not use up its time on the CPU
        env["DISTLAB_DEVICE"] = "cuda"
    return (
        templates()
        .get_template(f"{template}.j2")
        .render(
            job=job,
            site=site,
            step=step,
            steps=steps,
            words=words,
            patient_torchrun=_PATIENT_TORCHRUN if job.checkpoints and job.warning > 30 else [],
            image_source=job.image
            if is_file or "://" in (job.image or "")
            else f"docker://{job.image}",
            gpus=gpus,
            env=env | job.env,
        )
    )
