"""The mistakes that people make in sbatch scripts."""

import codecs
import re
from collections.abc import Iterator, Sequence

from distlab.jobs.lint import allocation, shell, slips, steps
from distlab.jobs.lint.allocation import Shape
from distlab.jobs.lint.fault import Fault, in_every_reading, not_followed
from distlab.jobs.lint.options import Options
from distlab.jobs.lint.words import Mark, Word
from distlab.jobs.spec import Site


def check(content: bytes, text: str, site: Site) -> Iterator[Fault]:
    yield from _check_bytes(content, text)
    text = re.sub(r"\r\n?", "\n", text)
    lines = text.split("\n")
    first = next(
        (n for n, line in enumerate(lines, 1) if line.strip()[:1] not in "#"), len(lines) + 1
    )
    directives = [
        Word(line[7:], n) for n, line in enumerate(lines, 1) if re.match(r"#SBATCH\s", line)
    ]
    words = [word for line in directives if line.line < first for word in allocation.split(line)]
    asked = allocation.read(words, everywhere=True)
    shape = allocation.shape_of(asked, Shape(None, 1, None))
    variables = {name: [Word(value, 0)] for name, value in _in_batch(asked, shape).items()}
    readings = shell.readings(Word.block(text, 1), variables, _in_task)

    for number, line in enumerate(lines, 1):
        if number > first and number in readings[0].comments and re.match(r"#SBATCH\s+-", line):
            said = (
                f"Slurm ignores this line, since it comes after the first command, on line {first}"
            )
            yield Fault(number, "late-directive", said, "Move it up, above every command.")
    for word in words:
        if re.search(r"\$[({\w]", word.text) and not word.text.startswith("--wrap"):
            fix = (
                "Write the value out, or pass it on sbatch's command line. In file names, %j "
                "is the job's id and %u the user."
            )
            yield Fault(
                word.line,
                "directive-variable",
                "No shell reads #SBATCH lines, so $ stays as it is",
                fix,
                "warning",
            )
    if odd := list(slips.in_options(words)):
        yield from odd
    elif parts := [word for word in words if word.text in ("hetjob", "packjob")]:
        yield not_followed(parts[0].line, "the job has several parts")
    else:
        yield from allocation.check_limits(asked, shape, site)
        yield from allocation.check_names(asked, site, directives[0].line if directives else 1)
        yield from in_every_reading(
            script.slips_or(steps.check(script.commands, asked, shape)) for script in readings
        )


def _check_bytes(content: bytes, text: str) -> Iterator[Fault]:
    if content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield Fault(
            1,
            "no-shebang",
            "A byte order mark comes before #!, so sbatch refuses the file",
            "Save it as UTF-8 without a BOM.",
        )
    elif not text.startswith("#!"):
        yield Fault(
            1,
            "no-shebang",
            "sbatch refuses a file that does not begin with #!",
            "Make the very first line #!/bin/bash.",
        )
    if found := re.search(r"\r\n|\A[^\n]*\r[^\n]*\Z", text):
        line = text.count("\n", 0, found.start()) + 1
        yield Fault(
            line,
            "crlf",
            "The file has Windows line endings, which sbatch refuses",
            r"Save it with LF endings, or run: sed -i 's/\r$//' FILE",
        )


def _in_batch(asked: Options, shape: Shape) -> dict[str, str]:
    """Return what Slurm sets for the batch shell, which runs once, on the first node."""
    tasks = shape.nodes * shape.tasks_per_node if shape.nodes and shape.tasks_per_node else None
    values = {
        **dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), shape.nodes),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), asked.number("ntasks") or tasks),
        "SLURM_NTASKS_PER_NODE": shape.tasks_per_node,
        "SLURM_GPUS_ON_NODE": shape.gpus,
        "SLURM_GPUS_PER_NODE": asked.number("gpus-per-node"),
        "SLURM_GPUS_PER_TASK": asked.number("gpus-per-task"),
        **dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID"), Mark.BATCH_RANK),
        **dict.fromkeys(("SLURM_NODELIST", "SLURM_JOB_NODELIST"), Mark.NODE_LIST),
    }
    return {name: str(value) for name, value in values.items() if value}


def _in_task(before: Sequence[Word]) -> dict[str, str]:
    """Return what changes for a shell that these words start."""
    if (step := steps.srun_in(before)) is None:
        elsewhere = any(steps.SPREADERS.fullmatch(word.program) for word in before)
        return dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID"), Mark.UNKNOWN) if elsewhere else {}
    resized = step.get("nodes", "ntasks", "ntasks-per-node") or not step.complete
    counts = ("SLURM_NNODES", "SLURM_NTASKS", "SLURM_NPROCS") if resized else ()
    return {
        **dict.fromkeys(counts, Mark.UNKNOWN),
        **dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID"), Mark.RANK),
        **dict.fromkeys(("HOSTNAME", "SLURMD_NODENAME"), Mark.OWN_HOST),
        "SLURM_LOCALID": Mark.LOCAL_RANK,
        "RANDOM": Mark.RANDOM,
    }
