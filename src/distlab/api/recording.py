"""Where this process's scalars and traces go: to our launcher, or else to a run of its own."""

import atexit
import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from distlab import context, runs
from distlab.api.reporting import Reporter
from distlab.display.notebook import kernel_shell

#: How often each name has been logged or profiled in this run.
counts: Counter[tuple[str, str]] = Counter()
_local: Reporter | None = None


def record(message: runs.Scalars | runs.Traced) -> None:
    if context.send_to_parent:
        context.send_to_parent(message)
    else:
        reporter = _local or _open_local_run()
        reporter.recorded(message)
        reporter.tick()


def _open_local_run() -> Reporter:
    """A run that lasts for this cell in a notebook, and for the process elsewhere."""
    global _local
    if shell := kernel_shell():
        _local = Reporter("notebook", 1, device=_device_in_use())
        shell.events.register("post_run_cell", _end_cell)
        return _local
    name = Path(sys.argv[0]).stem
    folder = _shared_folder(name) if context.world_size() > 1 else None
    lead = context.local_rank() == 0
    reporter = _local = Reporter(name, context.world_size(), folder, lead, _device_in_use())
    atexit.register(lambda: reporter.close("failed" if hasattr(sys, "last_value") else "finished"))
    return reporter


def _device_in_use() -> str:
    torch = sys.modules.get("torch")
    return "GPU" if torch and torch.cuda.memory_allocated() else "CPU"


def _shared_folder(name: str) -> Path:
    """Ranks agree on a folder with no collective, since perhaps only one of them records."""
    launcher = psutil.Process(os.getppid())
    # horovodrun starts each rank through a shell and a helper of its own.
    for ancestor in launcher.parents() if "HOROVOD_RANK" in os.environ else ():
        with suppress(psutil.Error):
            if any(it.endswith(("horovodrun", "runner.launch")) for it in ancestor.cmdline()[:3]):
                launcher = ancestor
                break
    folder = f"{runs.folder_name(name, launcher.create_time())}-{launcher.pid}"
    if (dist := sys.modules.get("torch.distributed")) and dist.is_initialized():
        with suppress(RuntimeError):  # across machines, the first rank to get here names it
            store = dist.distributed_c10d._get_default_store()
            folder = Path(store.compare_set("distlab/run", "", folder).decode()).name
    return runs.runs_folder() / folder


def _end_cell(result: Any) -> None:
    global _local
    kernel_shell().events.unregister("post_run_cell", _end_cell)
    reporter, _local = _local, None
    counts.clear()
    if reporter:
        succeeded = result is not None and result.success
        if succeeded:
            reporter.finished(0)
        reporter.close("finished" if succeeded else "failed")
