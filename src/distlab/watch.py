"""`torchrun ... -m distlab.watch --journal DIR SCRIPT`: diagnosis inside a job of several nodes."""

import argparse
from pathlib import Path

from distlab.journals import keeper, rank


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m distlab.watch",
        description="Run an unmodified script as one rank, and explain a hang in the job's log.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--journal", required=True, metavar="DIR", help="A folder that all nodes share.")
    add("--audit", action="store_true", help="Also look for silent faults.")
    add("--stop", action="store_true", help="End the job once it is stuck.")
    add("-m", "--module", action="store_true", help="As with python -m.")
    add("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS...]")
    given = parser.parse_args()
    if not (command := given.command[given.command[:1] == ["--"] :]):
        parser.error("name the script")
    if not given.module and not Path(command[0]).is_file():
        parser.error(f"there is no file {command[0]}. Name the script, without `python`")
    settings = keeper.Settings(Path(given.journal).absolute(), given.audit, given.stop)
    rank.run(settings, command[0], command[1:], given.module)


if __name__ == "__main__":
    main()
