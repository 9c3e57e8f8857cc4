"""Which files in a learner's folder are known to be work. Any other may be private."""

import json
import re
from collections.abc import Collection
from pathlib import PurePosixPath

from distlab.course import progress

_WRITTEN = (".ipynb", ".py", ".md", ".sh", ".sbatch", ".slurm", ".png", ".svg")
_DESCRIBED = (".yaml", ".yml", ".json")
_PRIVATE_NAME = re.compile(
    r"secret|credential|passw|(^|[\W_])(token|keys?|env)(\W|$)", re.IGNORECASE
)
_KEY = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY|(?<![\w+/])(AKIA[0-9A-Z]{16}|hf_[A-Za-z]{34}|gh[pousr]_\w{36}"
    rb"|github_pat_\w{50,}|sk-(ant|proj)-[\w-]{30,}|AIza[\w-]{35})(?![\w+/])"
)
#: A key that is written out, as in `export WANDB_API_KEY=3f...` or `HF_TOKEN: "hf..."`.
_ASSIGNED = re.compile(
    rb"\b[A-Z_]*(SECRET|PASSWORD|TOKEN|API_KEY|KAGGLE_KEY)[A-Z_]*[\\\"'\]]* *[=:] *[\\\"']*"
    rb"(?=[\w/+-]*[a-zA-Z])(?=[\w/+-]*\d)[\w/+-]{16,}"
)
_OBJECTS = ("Job", "Pod", "Service", "PersistentVolumeClaim", "Deployment", "PyTorchJob", "JobSet")
UNKNOWN = "not a notebook, script, job file or result"


def could_be_work(name: str, course: Collection[str]) -> bool:
    """Judge by the name alone, so that other files are never opened."""
    return name in course or PurePosixPath(name).suffix.lower() in (*_WRITTEN, *_DESCRIBED)


def why_not_work(name: str, content: bytes, course: Collection[str]) -> str | None:
    """Return why a file may not be work, or None. `course` names the course's own files."""
    path = PurePosixPath(name)
    if _KEY.search(content) or _ASSIGNED.search(content):
        return "it seems to hold a key or a password"
    if name in course or name == progress.FILE or path.suffix == ".ipynb":
        return None
    if _PRIVATE_NAME.search(path.name):
        return "by its name, it may be private"
    if path.suffix.lower() == ".json":
        return None if _is_result(content) else UNKNOWN
    if path.suffix.lower() in _DESCRIBED:
        return None if _is_job(content.decode(errors="replace")) else UNKNOWN
    return None


def _is_result(content: bytes) -> bool:
    try:
        keys = json.loads(content).keys()
    except (ValueError, AttributeError, RecursionError):
        return False
    return any(known <= keys for known in ({"weights_sha256"}, {"ok", "runs"}, {"ok", "findings"}))


def _is_job(text: str) -> bool:
    """Return true for a job file, a site profile, or a manifest that holds no Secret."""
    if kinds := re.findall(r"(?m)^\ufeff?kind: *[\"']?(\w+)", text):
        return set(kinds) <= set(_OBJECTS)
    keys = set(re.findall(r"(?m)^\ufeff?(\w+):", text))
    return {"name", "command"} <= keys or bool(keys & {"partition", "storage_class", "gpu_type"})
