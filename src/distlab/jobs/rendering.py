"""A job and a site, as a plain file for one scheduler. The text is in templates/."""

import re
from functools import cache

import jinja2

from distlab.core.findings import BadInput
from distlab.jobs import limits, outputs, quoting, units
from distlab.jobs.spec import Job, Site

TARGETS = ("slurm", "kubernetes", "pytorchjob", "trainjob")
STEPS = ("stage", "train", "infer", "export")
#: torchrun kills ranks 30 s after it passes on a signal, or after one of them ends. Its variable
#: covers only the first case, and torch 2.11 ignores that too.
_PATIENCE = (
    "from torch.distributed.elastic.multiprocessing.api import PContext; "
    'PContext.close.__defaults__ = None, int(os.environ["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"]); '
)
#: Kubernetes counts a pod that reaches its deadline as failed, and so too the others, which end
#: with it. Only an exit code can excuse them. A crash that repeats comes early, and still counts.
OUT_OF_TIME = 75
_EXCUSE = (
    "import time; late = time.monotonic() + {seconds}; "
    "sys.excepthook = lambda kind, *error: (sys.__excepthook__(kind, *error), os._exit("
    '{code} if kind.__name__ == "SignalException" or time.monotonic() > late else 1)); '
)


def _before_torchrun(job: Job, target: str) -> list[str]:
    """Return a line of Python that starts torchrun, if a job that saves needs one."""
    changes = _PATIENCE if job.warning > 30 else ""
    if target == "kubernetes":
        changes += _EXCUSE.format(seconds=job.time // 2, code=OUT_OF_TIME)
    start = "import os, sys; del sys.path[0], sys.argv[0]; from torch.distributed import run; "
    return ["python3", "-c", f"{start}{changes}run.main()"] if job.checkpoints and changes else []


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
    for key, place in (
        ("checkpoints", job.checkpoints and job.checkpoints.to),
        ("watch", job.watch),
    ):
        if target != "slurm" and re.match(r"/(?!work/)|\.\./", place or ""):
            raise BadInput(f"{key}: {place} is not on the volume. Give a relative path.")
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
            words=job.watched(words) if step == "train" else words,
            patient_torchrun=_before_torchrun(job, target),
            out_of_time=OUT_OF_TIME,
            image_source=job.image
            if is_file or "://" in (job.image or "")
            else f"docker://{job.image}",
            gpus=gpus,
            env=env | job.env,
        )
    )
