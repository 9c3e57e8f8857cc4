"""Where this process's scalars and traces go: to our launcher, or else to a run of its own."""

import atexit
import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from distlab.core import runs
from distlab.machine import this_rank
from distlab.profiling.recorder import Recorder

Sink = Callable[[runs.Scalars | runs.Traced], None]

#: How often each name has been logged or profiled in this run.
counts: Counter[tuple[str, str]] = Counter()
_sink: Sink | None = None


def record(message: runs.Scalars | runs.Traced) -> None:
    global _sink
    if this_rank.send_to_parent:
        return this_rank.send_to_parent(message)
    _sink = _sink or open_run("GPU" if _has_used_gpu() else "CPU")
    _sink(message)


def forget_run() -> None:
    """Let the next message begin a new run."""
    global _sink
    _sink = None
    counts.clear()


def _open_run_for_process(device: str) -> Sink:
    name, ranks = Path(sys.argv[0]).stem, this_rank.world_size()
    recorder = Recorder(
        runs.RunRecord(name, ranks, device),
        shared_folder=_shared_folder(name) if ranks > 1 else None,
        leads=this_rank.local_rank() == 0,
    )
    atexit.register(recorder.print_profiles)
    atexit.register(lambda: recorder.close("failed" if hasattr(sys, "last_value") else "finished"))
    return recorder.add


#: Begins a run, given its kind of device. A notebook puts its own here, which lasts for one cell.
open_run: Callable[[str], Sink] = _open_run_for_process


def _has_used_gpu() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].cuda.memory_allocated() > 0


def _shared_folder(name: str) -> Path:
    """Agree on a run folder with no collective, since perhaps only one rank records."""
    launcher = psutil.Process(os.getppid())
    # horovodrun starts each rank through a shell and a helper of its own.
    for ancestor in launcher.parents() if "HOROVOD_RANK" in os.environ else ():
        with suppress(psutil.Error):
            if any(
                word.endswith(("horovodrun", "runner.launch")) for word in ancestor.cmdline()[:3]
            ):
                launcher = ancestor
                break
    folder = f"{runs.folder_name(name, launcher.create_time())}-{launcher.pid}"
    if (dist := sys.modules.get("torch.distributed")) and dist.is_initialized():
        with suppress(RuntimeError):  # across machines, the first rank to get here names it
            store = dist.group.WORLD.get_group_store()
            folder = Path(store.compare_set("distlab/run", "", folder).decode()).name
    return runs.runs_folder() / folder
