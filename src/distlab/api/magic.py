"""`%%ranks`: run a cell on several ranks."""

import argparse
import os
import shlex
import sys
from typing import Any, NoReturn

from distlab import storage
from distlab.findings import BadInput, RunFailed

USAGE = (
    "%%ranks [N] [--out NAME] [--engine E] [--device D] [--timeout SECONDS] [--link RATE] "
    "[--audit] [--env NAME=VALUE]"
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"%%ranks: {message}\nUsage: {USAGE}")


def register(shell: Any) -> None:
    """Add the magic, and warm the fork server while the learner reads."""
    shell.register_magic_function(lambda line, cell: ranks(shell, line, cell), "cell", "ranks")
    shell.find_cell_magic("ranks").__doc__ = ranks.__doc__
    if sys.platform == "linux":
        from distlab.ranks import servers

        storage.shorten_tmpdir()
        servers.server_for(os.environ)


def parse(line: str) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("ranks", nargs="?", default="2")
    parser.add_argument("--out")
    parser.add_argument("--engine", default="torch")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--timeout", type=float)
    parser.add_argument("--link")
    parser.add_argument("--audit", action="store_true")
    parser.add_argument("--env", action="append", default=[])
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        parser.error(str(error))
    flags = parser.parse_args(words)
    if flags.out is not None and not flags.out.isidentifier():
        parser.error(f"--out needs a variable's name, not {flags.out!r}")
    if not all("=" in setting for setting in flags.env):
        parser.error("--env needs NAME=VALUE")
    flags.env = dict(setting.split("=", 1) for setting in flags.env)
    flags.ranks = int(flags.ranks) if flags.ranks.removeprefix("-").isdecimal() else flags.ranks
    return flags


def ranks(shell: Any, line: str, cell: str) -> None:
    """Run this cell on N fresh ranks, with `rank`, `world_size` and `device` defined.

    The notebook's functions and values that the cell uses travel with it. The flags are the options
    of `distlab.launch`. `--out NAME` stores the run: `NAME.results` holds the cell's last
    expression on each rank.
    """
    from distlab.api import checking, launching
    from distlab.checks.verdict import is_blank
    from distlab.ranks import cells, launcher

    options = vars(parse(line))
    out, name = options.pop("out"), f"cell {len(shell.history_manager.input_hist_raw) - 1}"
    checked = launcher.Options(**options)
    try:
        # The blank line stands for "%%ranks", so that line numbers are those on the screen.
        function = cells.as_function(f"\n{cell}", f"<{name}>", shell.user_ns, keep_result=bool(out))
    except SyntaxError as error:
        text = (error.text or "").strip()
        hint = "\nRanks run plain Python, with no % or ! commands." * text.startswith(("%", "!"))
        raise BadInput(
            f"SyntaxError: {error.msg}\n  {name}, line {error.lineno}  {text}{hint}"
        ) from None
    try:
        run = launching.launch_as(out or name, function, (), checked)
    except RunFailed as failure:
        if not is_blank(failure):
            raise
        place = failure.findings[0].locations[-1]
        checking.skipped(f"This cell needs the exercise in {place.file}, which is not yet written.")
        return
    if out:
        shell.user_ns[out] = run
