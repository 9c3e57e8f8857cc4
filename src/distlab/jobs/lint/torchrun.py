"""Whether a torchrun command fits the nodes and GPUs that it is given, under either scheduler."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from distlab.core.text import plural
from distlab.jobs.lint.fault import Fault
from distlab.jobs.lint.shell import Command, Word

_NAMES = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_SWITCHES = ("standalone", "no-python", "m", "module", "run-path", "use-env", "virtual-local-rank")
_LOOPBACK = re.compile(r"(localhost|127\.[0-9.]+|0\.0\.0\.0|\[?::1\]?)(:.*)?")


@dataclass(frozen=True)
class Options:
    """torchrun's options, and the `rest`. Not `complete` if a variable may hold more."""

    values: Mapping[str, Word]
    complete: bool
    rest: Sequence[Word]

    def get(self, *names: str) -> Word | None:
        return next((self.values[name] for name in names if name in self.values), None)

    def number(self, *names: str) -> int | None:
        word = self.get(*names)
        return int(word.text) if word and re.fullmatch("[0-9]{1,9}", word.text) else None


def options(words: Sequence[Word], takes_value: Collection[str] | None = None) -> Options:
    """Read options up to the first word that is none. By default, they are read as torchrun's."""
    values, complete, rest = dict[str, Word](), True, list(words)
    while rest and (rest[0].text.startswith("-") or rest[0].text == "$?"):
        word = rest.pop(0)
        if word.text == "--":
            break
        complete &= word.text != "$?"
        name, equals, value = word.text.lstrip("-").partition("=")
        if not word.text.startswith("--") and len(word.text) > 2 and word.text != "$?":
            name, equals, value = word.text[1], "=", word.text[2:].removeprefix("=")
        name = name.replace("_", "-")
        wants = name not in _SWITCHES if takes_value is None else name in takes_value
        if wants and not equals and rest and word.text != "$?" and not rest[0].text.startswith("-"):
            value = rest.pop(0).text
        values[name] = Word(value, word.line)
    return Options(values, complete, rest)


def find(command: Command) -> tuple[Word, Options] | None:
    """Return the torchrun in a command, and its options. It also takes them from PET_ variables."""
    if command.words[0].program in ("echo", "printf", "which", "command", "type", "pkill", "cat"):
        return None
    for index, word in enumerate(command.words):
        if word.program in _NAMES and command.words[index - 1].text not in ("which", "echo"):
            given = options(command.words[index + 1 :])
            inherited = {
                name[4:].lower().replace("_", "-"): value[0]
                for name, value in command.variables.items()
                if name.startswith("PET_") and value
            }
            if not given.get("help", "h"):
                return word, Options(inherited | dict(given.values), given.complete, given.rest)
    return None


def check_nodes(torchrun: Word, given: Options, nodes: int) -> Iterator[Fault]:
    """Check the options against `nodes`, the number of torchruns that are started together."""
    asked = given.get("nnodes")
    if asked and (match := re.fullmatch("([0-9]{1,9})(?::([0-9]{1,9}))?", asked.text)):
        if not int(match[1]) <= nodes <= int(match[2] or match[1]):
            said = f"torchrun has --nnodes={asked.text}, and is started on {plural(nodes, 'node')}"
            yield Fault(
                asked.line,
                "node-count",
                said,
                "Make --nnodes agree with Slurm's --nodes, or a Job's parallelism and completions.",
            )
    elif not asked and given.complete and nodes > 1 and not given.get("standalone"):
        said = f"torchrun has no --nnodes, so each of the {nodes} nodes trains alone"
        yield Fault(torchrun.line, "node-count", said, f"Add --nnodes={nodes}.")
    if nodes == 1:
        return
    address = given.get("standalone", "rdzv-endpoint", "master-addr")
    if given.get("standalone") or (address and is_loopback(address)):
        yield loopback(address or torchrun, nodes)
    elif not address and given.complete and asked:
        said = "torchrun is given no address to meet at, and its default is 127.0.0.1"
        yield Fault(
            torchrun.line,
            "loopback-address",
            said,
            "Add --rdzv-endpoint, or --master-addr, with the first node's address.",
        )


def is_loopback(address: Word) -> bool:
    return bool(_LOOPBACK.fullmatch(address.text))


def loopback(address: Word, nodes: int) -> Fault:
    said = f"Each of the {nodes} nodes would look for the others on itself"
    return Fault(
        address.line,
        "loopback-address",
        said,
        "Give every node the first node's address, not a loopback one or --standalone.",
    )


def check_gpus(torchrun: Word, given: Options, gpus: int) -> Iterator[Fault]:
    word = given.get("nproc-per-node", "nproc")
    ranks = given.number("nproc-per-node", "nproc") if word or not given.complete else 1
    if ranks is not None and ranks != gpus:
        said = f"torchrun starts {plural(ranks, 'rank')} on a node that has {plural(gpus, 'GPU')}"
        fix = f"Use --nproc-per-node={gpus}, or ask for {plural(ranks, 'GPU')}."
        yield Fault(
            (word or torchrun).line, "gpu-count", said, fix, "error" if ranks > gpus else "warning"
        )
