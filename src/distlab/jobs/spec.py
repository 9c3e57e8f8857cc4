"""The job file and the site profile. Values arrive as text, and each field converts its own."""

import hashlib
import posixpath
import re
import shlex
import unicodedata
from collections.abc import Callable
from itertools import takewhile
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from distlab.jobs import units

VERSION = 1
_LAUNCHERS = (
    "torchrun",
    "srun",
    "horovodrun",
    "mpirun",
    "accelerate",
    "deepspeed",
    "torch.distributed.run",
    "torch.distributed.launch",
)
_YES_OR_NO = ("no", "off", "false", "none", "null", "~", "yes", "on", "true")


class Clash(ValueError):
    """Values that are each fine alone. `key` is the one to point at."""

    def __init__(self, key: str, why: str) -> None:
        super().__init__(why)
        self.key = key


def _plain_text(text: str) -> str:
    if re.search(r"[\x00\ud800-\udfff]", text):
        raise ValueError("this holds a character that no program can be given")
    return text


def _like(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return AfterValidator(check)


def _from_text(convert: Callable[[str], int]) -> BeforeValidator:
    return BeforeValidator(lambda value: convert(str(value)))


def _words(value: Any) -> Any:
    if isinstance(value, str):
        value = re.sub(r"\\\n|(?<= )\\ ", " ", value).strip()  # YAML may have folded the lines
        unquoted = re.sub(r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", "x", value)
        if re.search(r"[;&|<>\n]", unquoted):
            raise ValueError(
                "no shell runs this, so it can't hold ; & | < > or a second line. Put quotes "
                "around text, or write [bash, -c, '...']"
            )
        value = shlex.split(value)
    return value


def _require_program(words: list[str]) -> list[str]:
    if not words or not words[0] or words[0].startswith("-"):
        raise ValueError("this names no program")
    if re.match(r"\w+=", words[0]):
        raise ValueError("variables go under env, not before the command")
    if words[0] in _LAUNCHERS or (words[1:2] == ["-m"] and set(words[2:3]) & set(_LAUNCHERS)):
        raise ValueError(
            "give what one rank runs, such as `python train.py`. The launcher is added for you"
        )
    return words


def _python_part(words: list[str]) -> tuple[list[str], list[str]] | None:
    """Split a command into Python with its options, and the script or module that it runs."""
    if words[0] == "distlab":
        return ["python3"], ["-m", *words]
    if words[0].endswith(".py"):
        return ["python"], words
    options = list(takewhile(lambda word: re.fullmatch("-[uOB]+", word), words[1:]))
    rest = words[1 + len(options) :]
    runs_code = rest and (rest[0] == "-m" or not rest[0].startswith("-"))
    is_python = re.fullmatch(r"python[0-9.]*", posixpath.basename(words[0]))
    return ([words[0], *options], rest) if is_python and runs_code else None


def is_inside(path: str) -> bool:
    """Return whether a path lies in the working directory, and is not that directory itself."""
    first = posixpath.normpath(path).partition("/")[0]
    return "://" not in path and first not in ("", ".", "..", "~")


def _require_inside(path: str) -> str:
    if not is_inside(path):
        raise ValueError(f"{path!r} is not a file or a folder inside the working directory")
    if re.search(r"[*?]|^\$", path):
        raise ValueError(
            f"no shell reads {path!r}. Give whole names, or the folder that holds them"
        )
    return path


def _span(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    if not (match := re.fullmatch(r"([0-9]+)(?: *[-:] *([0-9]+))?", str(value))):
        raise ValueError(f"{value!r} is neither a number nor {{min: 2, max: 4}}")
    return {"min": match[1], "max": match[2] or match[1]}


Text = Annotated[str, AfterValidator(_plain_text)]
Filled = Annotated[Text, Field(min_length=1)]
Word = Annotated[str, _like(r"[\w.,:+@/-]+", "one word, without spaces or quotes")]
Label = Annotated[
    str, _like(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "a Kubernetes name: a-z, 0-9 and -")
]
Variable = Annotated[str, _like(r"[A-Za-z_][A-Za-z0-9_]*", "a name for a variable")]
Count = Annotated[int, Field(ge=1, le=100_000)]
Seconds = Annotated[int, _from_text(units.seconds), WithJsonSchema({"type": "string"})]
Mebibytes = Annotated[int, _from_text(units.mebibytes), WithJsonSchema({"type": "string"})]
_SCALAR = {"type": ["string", "number", "boolean"]}
Command = Annotated[
    list[Text],
    BeforeValidator(_words),
    AfterValidator(_require_program),
    WithJsonSchema({"type": ["string", "array"], "items": _SCALAR}),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Nodes(Section):
    min: Count
    max: Count

    @model_validator(mode="after")
    def _in_order(self) -> "Nodes":
        if self.min > self.max:
            raise Clash("min", f"{self.min} is more than the maximum, {self.max}")
        return self


class Storage(Section):
    size: Mebibytes = Field(default="10Gi", validate_default=True)
    """Kubernetes: of the volume that is claimed for the working directory."""
    claim: Label | None = None
    """Kubernetes: a claim that exists already, to use instead."""
    folder: Filled | None = None
    """Slurm: the working directory. It may begin with ~ or $NAME. Default: where sbatch is run."""


class Checkpointing(Section):
    to: Filled
    """A folder, s3://... or gs://...."""
    flag: Text = "--checkpoint"
    """This flag and `to` are added to the train and infer commands. "" adds nothing."""
    warning: Seconds | None = None
    """How long a save may take. Default: two minutes, or a quarter of the time if that is less."""


class Job(Section):
    version: Annotated[int, Field(ge=1, le=VERSION)] = VERSION
    name: Filled
    command: Command
    """What each rank runs. No shell reads it."""
    image: Filled | None = None
    """A registry's image, or for Slurm a .sif file."""
    conda: Filled | None = None
    """Slurm: an environment's name or path. It is used in preference to the image."""
    site: Filled | None = None
    """The site profile, unless --site names another."""
    nodes: Annotated[Nodes, BeforeValidator(_span, json_schema_input_type=int | str | Nodes)] = (
        Nodes(min=1, max=1)
    )
    ranks_per_node: Count | None = None
    """Default: one a GPU, or 1."""
    gpus_per_node: Annotated[int, Field(ge=0, le=1024)] = 0
    cpus_per_node: Count | None = None
    """Default: one a rank."""
    memory_per_node: Mebibytes = Field(default="4G", validate_default=True)
    time: Seconds = Field(default="1h", validate_default=True)
    storage: Storage = Storage()
    checkpoints: Annotated[
        Checkpointing | None,
        BeforeValidator(
            lambda value: {"to": value} if isinstance(value, str) else value,
            json_schema_input_type=str | Checkpointing,
        ),
    ] = None
    watch: Filled | None = None
    """A folder for the ranks' journals, which `distlab explain` reads. The image needs distlab."""
    env: dict[Variable, Annotated[Text, WithJsonSchema(_SCALAR)]] = {}
    secret: Label | None = None
    """Kubernetes: a Secret whose keys become variables, such as a bucket's credentials."""
    stage: Command | None = None
    """Run once before training, to put data in the working directory."""
    infer: Command | None = None
    """Run once after training."""
    export: (
        Annotated[str, _like(r"(s3|gs)://[^/\s\x00][^\x00]*", "s3://BUCKET/... or gs://BUCKET/...")]
        | None
    ) = None
    """The bucket that what the job made is copied to at the end."""
    outputs: list[Annotated[Filled, AfterValidator(_require_inside)]] = []
    """Files and folders that the job makes, beside its checkpoints and its --result files."""

    @model_validator(mode="after")
    def _consistent(self) -> "Job":
        if self.gpus_per_node and self.ranks != self.gpus_per_node:
            raise Clash(
                "ranks_per_node",
                f"{self.ranks} ranks don't fit {self.gpus_per_node} GPUs. Leave it out, for one "
                "rank a GPU",
            )
        if self.watch:
            if self.watch.lower() in _YES_OR_NO or self.watch[0] in "$~" or "://" in self.watch:
                raise Clash("watch", f"give a folder, such as journals, not {self.watch!r}")
            if not _python_part(self.command):
                why = "the command must be `python FILE`, `python -m MODULE` or distlab's own"
                raise Clash("watch", why)
        if saving := self.checkpoints:
            if saving.to.lower() in _YES_OR_NO:
                raise Clash(
                    "checkpoints", f"give a place, not {saving.to!r}. For none, leave the key out"
                )
            if saving.to[0] in "$~":
                why = "no shell reads this. Give a path from storage.folder, which may begin so"
                raise Clash("checkpoints", why)
            if saving.flag in (word.partition("=")[0] for word in self.command if word):
                raise Clash(
                    "command", f"{saving.flag} is added from `checkpoints`. Leave it out here"
                )
            if self.warning > self.time / 2:
                raise Clash("checkpoints", "the warning would take more than half of the time")
        elif self.elastic:
            raise Clash(
                "nodes", "an elastic job restarts at each change, so it needs `checkpoints`"
            )
        return self

    @property
    def elastic(self) -> bool:
        return self.nodes.min != self.nodes.max

    @property
    def ranks(self) -> int:
        return self.ranks_per_node or self.gpus_per_node or 1

    @property
    def cpus(self) -> int:
        return self.cpus_per_node or self.ranks

    @property
    def warning(self) -> int:
        asked = self.checkpoints.warning if self.checkpoints else None
        return asked or min(120, self.time // 4)

    @property
    def slug(self) -> str:
        """The name as both schedulers can take it. Names that lose characters still differ."""
        name = unicodedata.normalize("NFD", self.name)
        letters = "".join(char for char in name.lower() if not unicodedata.combining(char))
        slug = re.sub(r"[^a-z0-9]+", "-", letters).strip("-")
        if re.fullmatch(r"[A-Za-z][A-Za-z0-9 _.-]{0,39}", name):
            return slug
        short = slug[:29].strip("-") if slug[:1].isalpha() else f"job-{slug[:25]}".strip("-")
        return f"{short}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"

    def gpus(self, step: str) -> int:
        """Return how many GPUs a step asks for on each node."""
        return {"train": self.gpus_per_node, "infer": min(self.gpus_per_node, 1)}.get(step, 0)

    def words(self, step: str) -> list[str]:
        """Return the whole command of the step "train", "stage" or "infer"."""
        words = list(self.command if step == "train" else getattr(self, step))
        if (saving := self.checkpoints) and saving.flag and step != "stage":
            words += [saving.flag, saving.to]
        return ["python", *words] if words[0].endswith(".py") else words

    def watched(self, words: list[str], *options: str) -> list[str]:
        """Return a rank's command under `distlab.watch`, if the job asks for that."""
        if not self.watch or not (parts := _python_part(words)):
            return words
        return [*parts[0], "-m", "distlab.watch", f"--journal={self.watch}", *options, *parts[1]]


class Limits(Section):
    nodes: Count | None = None
    gpus_per_node: Annotated[int, Field(ge=0)] | None = None
    cpus_per_node: Count | None = None
    memory_per_node: Mebibytes | None = None
    time: Seconds | None = None


class Toleration(Section):
    key: Word
    value: Word | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = "NoSchedule"


class Site(Section):
    version: Annotated[int, Field(ge=1, le=VERSION)] = VERSION
    partition: Word | None = None
    other_partitions: list[Word] = []
    """Slurm: further partitions that a script may name."""
    account: Word | None = None
    reservation: Word | None = None
    qos: Word | None = None
    gpu_type: Word | None = None
    modules: list[Filled] = []
    runtime: Literal["singularity", "apptainer", "none"] = "singularity"
    """Slurm: what runs an image. With none, a job keeps the submitter's environment."""
    namespace: Label | None = None
    storage_class: Label | None = None
    gpu_resource: Word = "nvidia.com/gpu"
    gpu_label: Word = "nvidia.com/gpu.product"
    """Kubernetes: the node label that `gpu_type` is a value of."""
    node_selector: dict[Word, Word] = {}
    tolerations: list[Toleration] = []
    limits: Limits = Limits()
    bare_pod_limits: Limits = Limits()
    """Kubernetes: further limits on a Pod that no Job owns."""
    max_limit_over_request: Annotated[float, Field(ge=1)] | None = None

    @property
    def partitions(self) -> list[str]:
        return [*filter(None, (self.partition or "").split(",")), *self.other_partitions]
