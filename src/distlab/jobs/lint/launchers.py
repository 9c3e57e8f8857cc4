"""Find torchrun, accelerate or deepspeed in a command, and read its options as torchrun's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from distlab.jobs.lint import options
from distlab.jobs.lint.options import Options
from distlab.jobs.lint.shell import Command
from distlab.jobs.lint.words import Word

_PROGRAMS = {
    **dict.fromkeys(("torchrun", "torch.distributed.run", "torch.distributed.launch"), "torchrun"),
    **dict.fromkeys(("accelerate-launch", "accelerate.commands.launch"), "accelerate"),
    **dict.fromkeys(("deepspeed", "deepspeed.launcher.runner"), "deepspeed"),
}
_SWITCHES = (
    *("standalone", "no-python", "m", "module", "run-path", "use-env", "virtual-local-rank"),
    *("multi-gpu", "cpu", "use-deepspeed", "use-fsdp", "same-network", "debug", "quiet"),
    *("no-ssh", "no-ssh-check", "no-local-rank", "force-multi", "bind-cores-to-rank"),
)
#: By launcher, its own name for an option of torchrun's.
_FLAGS: Mapping[str, Mapping[str, str]] = {
    "torchrun": {},
    "accelerate": {
        "nnodes": "num_machines",
        "node-rank": "machine_rank",
        "master-addr": "main_process_ip",
        "master-port": "main_process_port",
        "rdzv-backend": "rdzv_backend",
    },
    "deepspeed": {
        "nnodes": "num_nodes",
        "nproc-per-node": "num_gpus",
        "node-rank": "node_rank",
        "master-addr": "master_addr",
    },
}
_ONLY_NAMES = ("echo", "printf", "which", "type", "pkill", "cat", "pip", "pip3", "grep", "cd", "ls")


@dataclass(frozen=True)
class Launch:
    """A launcher's `word` in a command, and the words `before` it, in outer shells too."""

    name: str
    word: Word
    options: Options
    before: list[Word]
    command: Command

    def flag(self, name: str) -> str:
        """Return the launcher's own spelling of an option of torchrun's."""
        return f"--{_FLAGS[self.name].get(name, name)}"

    @property
    def ranks(self) -> tuple[Word | None, int | None]:
        """The option for the ranks on each node, and their number if that is known."""
        given = self.options
        if self.name == "accelerate":
            total, nodes = given.get("num-processes"), given.number("nnodes")
            return total, (total.number // nodes if total and total.number and nodes else None)
        word = given.get("nproc-per-node", "nproc")
        is_default = not word and given.complete and self.name == "torchrun"
        return word, 1 if is_default else word.number if word else None

    @property
    def spreads(self) -> bool:
        """Whether it starts its own ranks on other nodes, as deepspeed does over ssh."""
        return self.name == "deepspeed" and not self.options.get("no-ssh")


def find(command: Command) -> Launch | None:
    """Return the launcher in a command. torchrun also takes options from PET_ variables."""
    words = command.words
    for index, word in enumerate(words):
        if word.program in _ONLY_NAMES and (not index or word.text in ("which", "echo", "pip")):
            return None
        name, rest = _PROGRAMS.get(word.program), words[index + 1 :]
        if word.program == "accelerate" and rest and rest[0].text == "launch":
            name, rest = "accelerate", rest[1:]
        # deepspeed is also a common value of an option, and the name of an environment.
        before = words[index - 1].text if index else ""
        is_value = before in ("activate", "-n") or any(
            each.text.endswith(".py") for each in words[:index]
        )
        if not name or (name == "deepspeed" and (is_value or not rest)):
            continue
        given = options.read(rest, lambda option: option not in _SWITCHES)
        if given.get("help", "h"):
            return None
        ours = {flag.replace("_", "-"): torchruns for torchruns, flag in _FLAGS[name].items()}
        values = {ours.get(option, option): value for option, value in given.values.items()}
        inherited = {
            variable[4:].lower().replace("_", "-"): value[0]
            for variable, value in command.variables.items()
            if variable.startswith("PET_") and value and name == "torchrun"
        }
        complete = given.complete and not given.get("config-file", "deepspeed-multinode-launcher")
        given = replace(given, values=inherited | values, complete=complete)
        return Launch(name, word, given, [*command.outer, *words[:index]], command)
    return None
