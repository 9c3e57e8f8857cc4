"""Whether a launcher's options fit the nodes and GPUs that it is given, under either scheduler."""

import re
from collections.abc import Iterator

from distlab.core.text import plural
from distlab.jobs.lint.fault import Fault, not_followed
from distlab.jobs.lint.launchers import Launch
from distlab.jobs.lint.words import Mark, Word

_LOOPBACK = re.compile(r"(localhost|127\.[0-9.]+|0\.0\.0\.0|\[?::1\]?)(:.*)?")
_OWN_OPTIONS = (
    *("nnodes", "node-rank", "nproc-per-node", "num-processes"),
    *("master-addr", "master-port", "rdzv-endpoint", "rdzv-id"),
)
LATE = (
    "Let each node's own shell expand it: `srun bash -c '... $SLURM_NODEID ...'`, in single quotes."
)
_SAME_RANK = {
    Mark.BATCH_RANK: ("The batch shell expands the node's rank, where it is 0", LATE),
    Mark.LOCAL_RANK: ("SLURM_LOCALID counts the tasks within a node", "Use SLURM_NODEID."),
    Mark.NO_INDEX: (
        "Only an Indexed Job has JOB_COMPLETION_INDEX",
        "Add `completionMode: Indexed`.",
    ),
}


def check_values(launch: Launch) -> Iterator[Fault]:
    """Find options whose variable never gets its value, on any number of nodes."""
    for name in _OWN_OPTIONS:
        if not (word := launch.options.get(name)):
            continue
        if Mark.UNEXPORTED in word.text:
            said = f"The variable in {launch.flag(name)} is empty, since the inner shell lacks it"
            yield Fault(word.line, "unset-variable", said, "`export` it in the outer shell.")
        elif re.search(r"\$[({A-Za-z_]", word.text):
            said = f"No shell expands the variable in {launch.flag(name)}, so the $ stays as it is"
            fix = "Run the command through `bash -c`. Kubernetes itself expands only $(NAME)."
            yield Fault(word.line, "unset-variable", said, fix)


def check_count(launch: Launch, nodes: int) -> Iterator[Fault]:
    given, flag = launch.options, launch.flag("nnodes")
    asked = given.get("nnodes")
    if asked and (match := re.fullmatch("([0-9]{1,9})(?::([0-9]{1,9}))?", asked.text)):
        if not int(match[1]) <= nodes <= int(match[2] or match[1]):
            said = (
                f"{launch.name} has {flag}={asked.text}, and is started on {plural(nodes, 'node')}"
            )
            fix = f"Make {flag} agree with Slurm's --nodes, or with the number of pods."
            yield Fault(asked.line, "node-count", said, fix)
    elif not asked and nodes > 1 and not given.get("standalone"):
        if given.complete and launch.name == "torchrun":
            said = f"torchrun has no --nnodes, so each of the {nodes} nodes trains alone"
            yield Fault(launch.word.line, "node-count", said, f"Add --nnodes={nodes}.")
        elif not launch.spreads:
            why = f"{launch.name}'s options may be in a variable or a file"
            yield not_followed(launch.word.line, why)


def check_meeting(launch: Launch, nodes: int, rank_variable: str) -> Iterator[Fault]:
    """Check that `nodes` copies of one command, started together, can find each other."""
    given = launch.options
    if nodes == 1:
        return
    address = given.get("standalone", "rdzv-endpoint", "master-addr")
    if given.get("standalone"):
        yield loopback(address or launch.word, nodes)
        return
    if faults := list(check_address(address, nodes) if address else ()):
        yield from faults
        return
    if not given.get("nnodes") or given.number("nnodes") == 1:
        return
    if not address and given.complete and launch.name == "torchrun":
        said = "torchrun is given no address to meet at, and its default is 127.0.0.1"
        fix = "Add --rdzv-endpoint, or --master-addr, with the first node's address."
        yield Fault(launch.word.line, "loopback-address", said, fix)
        return
    for name in ("rdzv-id", "rdzv-endpoint", "master-port"):
        is_used = name != "rdzv-id" or not _is_static(launch)
        if (word := given.get(name)) and Mark.RANDOM in word.text and is_used:
            said = (
                f"Each node draws its own random number for {launch.flag(name)}, so they never meet"
            )
            fix = "Use a value that all nodes share, such as the job's id."
            yield Fault(word.line, "rendezvous", said, fix)
    if _is_static(launch):
        yield from check_node_rank(launch, nodes, rank_variable)
    elif launch.name == "torchrun" and given.complete and not given.get("rdzv-endpoint"):
        said = "Only a static rendezvous reads --master-addr, so each node looks on itself"
        if (backend := given.values["rdzv-backend"]).text == "c10d":
            yield Fault(
                backend.line, "loopback-address", said, "Give --rdzv-endpoint in its place."
            )


def _is_static(launch: Launch) -> bool:
    backend = launch.options.get("rdzv-backend")
    return not backend or backend.text == "static"


def check_node_rank(launch: Launch, nodes: int, rank_variable: str) -> Iterator[Fault]:
    given, flag = launch.options, launch.flag("node-rank")
    rank, fix = given.get("node-rank"), f"Give each node its own {flag}, from {rank_variable}."
    if not given.complete and not given.get("rdzv-backend") and not rank:
        yield not_followed(launch.word.line, f"{flag} may be in a variable or a file")
    elif not rank and given.complete:
        said = f"The rendezvous is static and has no {flag}, so every node claims rank 0"
        other = f" Or add {launch.flag('rdzv-backend')}=c10d." * (launch.name != "deepspeed")
        yield Fault(launch.word.line, "node-rank", said, fix + other)
    elif rank and rank.number is not None:
        said = f"All {nodes} nodes get {flag}={rank.text}"
        yield Fault(rank.line, "node-rank", said, fix)
    elif rank:
        yield from same_rank(rank)


def same_rank(word: Word) -> Iterator[Fault]:
    for mark, (said, fix) in _SAME_RANK.items():
        if mark in word.text:
            yield Fault(word.line, "node-rank", f"{said}, so every node claims the same rank", fix)


def check_address(address: Word, nodes: int) -> Iterator[Fault]:
    if is_loopback(address) or Mark.OWN_HOST in address.text:
        yield loopback(address, nodes)
    elif Mark.CUT_LIST in address.text or Mark.NODE_LIST in address.text:
        is_cut = Mark.CUT_LIST in address.text
        said = "is cut from Slurm's node list by hand" if is_cut else "is Slurm's whole node list"
        yield Fault(
            address.line,
            "node-list",
            f"The address {said}, which can be as odd as a,b[01,03]",
            'Use `scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1`.',
            "warning" if is_cut else "error",
        )


def is_loopback(address: Word) -> bool:
    return bool(_LOOPBACK.fullmatch(address.text))


def loopback(address: Word, nodes: int) -> Fault:
    return Fault(
        address.line,
        "loopback-address",
        f"Each of the {nodes} nodes would look for the others on itself",
        "Give every node the first node's address: not its own, a loopback one or --standalone.",
    )


def check_gpus(launch: Launch, gpus: int) -> Iterator[Fault]:
    word, ranks = launch.ranks
    if ranks is None or ranks == gpus:
        return
    said = f"{launch.name} starts {plural(ranks, 'rank')} on a node that has {plural(gpus, 'GPU')}"
    fix = f"Use {launch.flag('nproc-per-node')}={gpus}, or ask for {plural(ranks, 'GPU')}."
    if launch.name == "accelerate":
        total = gpus * (launch.options.number("nnodes") or 1)
        fix = f"--num_processes counts the ranks of all nodes. Make it {total}."
    line = (word or launch.word).line
    yield Fault(line, "gpu-count", said, fix, "error" if ranks > gpus else "warning")
