"""Whether the commands of a batch script put the right launcher on each node."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from distlab.jobs.lint import allocation, launchers, rendezvous, shell
from distlab.jobs.lint.allocation import Shape
from distlab.jobs.lint.fault import Fault, not_followed
from distlab.jobs.lint.launchers import Launch
from distlab.jobs.lint.options import Options
from distlab.jobs.lint.shell import Command
from distlab.jobs.lint.words import Mark, Word

_TASKS = ("ntasks-per-node", "ntasks", "ntasks-per-gpu")
SPREADERS = re.compile(r"srun|mpirun|mpiexec(\..*)?|ssh|pdsh|clush|horovodrun|ibrun|aprun|parallel")
_CHORES = re.compile(
    r"hostname|echo|printf|mkdir|cp|mv|rm|ln|ls|cat|tar|rsync|nvidia-smi|true|date|env|printenv|cd|"
    r"set|ulimit|umask|module|ml|conda|mamba|micromamba|source|\.|wait|sleep|exit|trap|pwd|chmod|"
    r"which|head|tail|grep|tee|sort|cut|awk|sed|tr|scontrol|squeue|sinfo|pip3?|git|test|kill|-.*"
)


def srun_in(words: Sequence[Word]) -> Options | None:
    at = next((n for n, word in enumerate(words) if word.program == "srun"), None)
    return None if at is None else allocation.read(words[at + 1 :])


def check(commands: Sequence[Command], asked: Options, whole: Shape) -> Iterator[Fault]:
    launches = list(filter(None, map(launchers.find, commands)))
    spreading = list(filter(_spreads, commands))
    hidden = [] if launches else [each for each in commands if shell.is_opaque(_own_words(each))]
    for command in hidden:
        yield not_followed(command.line, "it runs another script, or a command in a variable")
    if whole.nodes and whole.nodes > 1 and not spreading and not hidden:
        yield from _check_unspread(commands, launches, whole.nodes)
    for launch in launches:
        yield from rendezvous.check_values(launch)
        step, several = srun_in(launch.before), launch.command.nested or len(launches) > 1
        if any(value.line for value in launch.command.variables.get("SLURM_NTASKS", ())):
            yield not_followed(launch.word.line, "the script sets SLURM_NTASKS, which srun obeys")
        elif step is not None and not step.complete:
            yield not_followed(launch.word.line, "some of srun's options are in a variable")
        elif step is not None:
            yield from _check_step(launch, step, asked, whole, several)
        elif any(SPREADERS.fullmatch(word.program) for word in launch.before):
            yield not_followed(launch.word.line, "only srun's nodes can be counted")
        elif launch.spreads or (whole.nodes == 1 and not spreading):
            if whole.nodes and not launch.command.nested:
                yield from rendezvous.check_count(launch, whole.nodes)
            yield from _check_gpus(launch, whole, several)
    for command in () if launches else spreading:
        yield from _check_own_ranks(command, whole)


def _check_step(
    launch: Launch, step: Options, asked: Options, whole: Shape, several: bool
) -> Iterator[Fault]:
    """Check a launcher that srun starts. If there are `several`, each may have part of the job."""
    shape, given = allocation.shape_of(step, whole), launch.options
    if (tasks := shape.tasks_per_node or 1) > 1:
        if not _is_one_for_each_task(launch, shape, tasks):
            said = f"srun starts {launch.name} {tasks} times a node, and each starts ranks"
            if (expected := given.number("nnodes")) and shape.nodes not in (None, expected):
                said += f". It expects {expected} machines, and the job has {shape.nodes}"
            fix = f"Use --ntasks-per-node=1, and give {launch.name} the number of ranks."
            blamed = step.get(*_TASKS) or asked.get(*_TASKS) or launch.word
            yield Fault(blamed.line, "tasks-per-node", said, fix)
        return
    is_partial = (several and shape.nodes != whole.nodes) or (
        launch.command.nested and given.get("standalone")
    )
    if launch.spreads and (shape.nodes or 1) > 1:
        said = "deepspeed starts the other nodes itself, and srun starts it on every one"
        fix = "Leave out srun, or give deepspeed --no_ssh and each node's --node_rank."
        yield Fault(launch.word.line, "node-count", said, fix)
    elif not shape.nodes:
        # The command line may give the nodes. The launcher's own count says that there are several.
        if (nodes := given.number("nnodes")) and not several:
            yield from rendezvous.check_meeting(launch, nodes, "SLURM_NODEID")
    elif shape.tasks_per_node and not is_partial:
        yield from rendezvous.check_count(launch, shape.nodes)
        yield from rendezvous.check_meeting(launch, shape.nodes, "SLURM_NODEID")
    yield from _check_gpus(launch, shape, several)


def _is_one_for_each_task(launch: Launch, shape: Shape, tasks: int) -> bool:
    """Return whether each task is meant to count as a node of its own."""
    nodes, (_, ranks) = launch.options.get("nnodes"), launch.ranks
    if not nodes or not nodes.known:
        return bool(nodes) and ranks == 1
    fits = not shape.gpus or not ranks or ranks * tasks <= shape.gpus
    return fits and nodes.number == (shape.nodes or 0) * tasks


def _check_gpus(launch: Launch, shape: Shape, several: bool) -> Iterator[Fault]:
    if shape.gpus and "CUDA_VISIBLE_DEVICES" not in launch.command.variables:
        faults = rendezvous.check_gpus(launch, shape.gpus)
        yield from (fault for fault in faults if fault.severity == "error" or not several)


def _check_own_ranks(command: Command, whole: Shape) -> Iterator[Fault]:
    """Check a program that srun starts as the ranks themselves."""
    step = srun_in([*command.outer, *command.words])
    shape = allocation.shape_of(step, whole) if step else whole
    if not step or not shape.nodes or shape.nodes * (shape.tasks_per_node or 1) == 1:
        return
    named = {
        match[1].lower().replace("-", "_"): Word(match[2] or following.text, word.line)
        for word, following in zip(command.words, [*command.words[1:], Word("", 0)], strict=True)
        if (match := re.fullmatch(r"--([\w-]+)(?:=(.*))?", word.text))
    }
    for name, values in command.variables.items():
        if name in ("RANK", "NODE_RANK", "LOCAL_RANK", "MASTER_ADDR") and values:
            named.setdefault(name.lower(), values[0])
    for name, word in named.items():
        if name.endswith("rank") and Mark.BATCH_RANK in word.text:
            # A program may still go by Slurm's own variables.
            yield from (fault._replace(severity="warning") for fault in rendezvous.same_rank(word))
        elif name in ("master_addr", "main_process_ip") and shape.nodes > 1:
            yield from rendezvous.check_address(word, shape.nodes)


def _own_words(command: Command) -> Sequence[Word]:
    """Return the words of the program itself, after any srun."""
    step = srun_in(command.words)
    if step and not step.complete and all(word.text.endswith(".py") for word in step.rest[:1]):
        return [Word(Mark.UNKNOWN, 0)]  # the variable held the program, and not only options
    return step.rest if step else command.words


def _spreads(command: Command) -> bool:
    """Return whether it starts something on other nodes that could be the training."""
    words = [*command.outer, *command.words]
    if command.words[0].program in ("echo", "printf"):
        return False
    if (launch := launchers.find(command)) and launch.spreads:
        hosts = ("hostfile", "H", "launcher", "include", "i")
        if launch.options.get(*hosts) or not launch.options.complete:
            return True
    for index, word in enumerate(words):
        if SPREADERS.fullmatch(word.program):
            rest = command.words if command.outer else allocation.read(words[index + 1 :]).rest
            chore = rest and _CHORES.fullmatch(rest[0].program)
            return not chore or (
                not command.outer and rest[0].text in ("env", "conda", "micromamba")
            )
    return False


def _check_unspread(
    commands: Sequence[Command], launches: Sequence[Launch], nodes: int
) -> Iterator[Fault]:
    said = f"This runs on the first of {nodes} nodes alone, and the rest stay idle"
    fix = "A batch script runs once. Put srun before the command, to start it on every node."
    work = [command for command in commands if not _CHORES.fullmatch(command.words[0].program)]
    if opaque := [command for command in work if shell.is_opaque(command.words)]:
        yield not_followed(opaque[0].line, "it runs another script, which may call srun")
        return
    for launch in launches[:1]:
        if launch.spreads:
            fix = (
                "deepspeed needs a --hostfile with the job's nodes, unless /job/hostfile has them."
            )
        severity: Literal["error", "warning"] = "error" if launch.name == "torchrun" else "warning"
        yield Fault(launch.command.line, "no-srun", said, fix, severity)
        return
    for command in reversed(work):
        words = " ".join(word.text for word in command.words)
        if "hostfile" in f"{words} {' '.join(command.variables)}".lower() or words.count(".py") > 1:
            yield not_followed(command.line, "it may be a launcher of its own")
            return
        if re.search(r"python[\d.]* (?!-m).*\.py\b|distlab train", words):
            yield Fault(command.line, "no-srun", said, fix, "warning")
            return
