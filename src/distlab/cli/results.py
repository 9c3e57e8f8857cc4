"""What `distlab train` and `distlab evaluate` share: the device, the result's file, and errors."""

import os
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

from distlab.cli import json_output
from distlab.core.text import printable
from distlab.machine import this_rank
from distlab.workloads.settings import ERROR_FILE, Result, require_device_name


def wished_device(flag: str | None) -> str:
    """Return the flag's device, else the job's: a job that Slurm gave GPUs must use them."""
    if flag is not None:
        require_device_name(flag)
        return flag
    granted = os.environ.get("SLURM_GPUS_ON_NODE", "0") not in ("", "0")
    return "cuda" if granted and not os.environ.get("DISTLAB_DEVICE") else this_rank.wish()


def check_file(path: Path, data: str | None) -> None:
    json_output.check(path, "--result", [data, *data.split(",")] if data else [])


def store(result: Result, path: Path) -> None:
    """Write the result, unless that would replace a finished run's with a lesser one."""
    earlier = json_output.read(path)
    finished = earlier and not (earlier.get("stopped_by") or earlier.get("failure"))
    repeated = not result.steps_this_run and earlier.get("weights_sha256") == result.weights_sha256
    if finished and (result.stopped_by or result.failure or (repeated and earlier.get("seconds"))):
        print(f"distlab: {path} keeps the result of the run that finished.", file=sys.stderr)
    else:
        json_output.write(path, result.as_json())


def sample(result: Result) -> str:
    shown = printable(result.sample or "", keep="\n\t")
    return shown and f"A sample:\n{textwrap.indent(shown, '  | ', lambda _: True)}\n"


def say_error(message: str) -> None:
    """Print an error, and leave its first line for the suite, if that started this command."""
    print(message, file=sys.stderr)
    if path := os.environ.get(ERROR_FILE):
        with suppress(OSError):
            Path(path).write_text(message.partition("\n")[0], errors="replace")
