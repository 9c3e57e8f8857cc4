"""What a job is known to write: to export that alone, and to keep a rehearsal away from it."""

import posixpath
import re
from collections.abc import Callable, Collection, Sequence

from distlab.core.findings import BadInput
from distlab.jobs.spec import Job, is_inside

#: distlab's own options whose value is written to.
FLAGS = ("--result", "--checkpoint")


def rewritten(
    words: Sequence[str], flags: Collection[str], change: Callable[[str], str]
) -> list[str]:
    """Return a command with `change` applied to the value of each of these options."""
    result = []
    for before, word in zip(["", *words], words, strict=False):
        flag, equals, value = word.partition("=")
        if before in flags:
            word = change(word)
        elif equals and flag in flags:
            word = f"{flag}={change(value)}"
        result.append(word)
    return result


def known(job: Job) -> list[str]:
    """Return the job's outputs, its results and its checkpoints, as it names them."""
    found = [*job.outputs, *([job.checkpoints.to] if job.checkpoints else [])]

    def note(value: str) -> str:
        found.append(value)
        return value

    # To another program, --checkpoint may name weights to start from.
    rewritten(job.command, FLAGS if _is_our_training(job) else ["--result"], note)
    rewritten(job.infer or [], ["--result"], note)
    return found


def _is_our_training(job: Job) -> bool:
    return job.command[:2] == ["distlab", "train"]


def export_command(job: Job, on_slurm: bool) -> list[str]:
    """Return rclone's command. Its `copy` deletes nothing in the bucket, as `sync` would."""
    scheme, _, path = (job.export or "").partition("://")
    remote = ":s3,env_auth:" if scheme == "s3" else ":gcs,env_auth,bucket_policy_only:"
    if not (on_slurm or job.storage.claim or job.outputs):
        # The volume began empty. Hidden files at its top are a program's settings, not results.
        filters = ["--exclude=/.*", "--exclude=/.*/**"]
    else:
        filters = [f"--include=/{pattern}" for pattern in _patterns(job, on_slurm)]
    return ["rclone", "copy", "--verbose", *filters, ".", remote + path]


def _patterns(job: Job, on_slurm: bool) -> list[str]:
    patterns = []
    for path in known(job):
        path = path if on_slurm else re.sub("^/work(/|$)", "./", path)
        if is_inside(path):
            literal = re.sub(r"[][\\*?{}]", r"\\\g<0>", posixpath.normpath(path))
            patterns += [literal, f"{literal}/**"]
        elif posixpath.normpath(path) == "." and _is_our_training(job):
            patterns.append("step-*/**")
    if not patterns:
        raise BadInput(
            "export: the working directory may hold other things, so only what the job makes is "
            "copied. Name that, as in `outputs: [model.pt, logs]`."
        )
    return list(dict.fromkeys(patterns))
