"""Run a torchrun script, unchanged, as a rank's main program."""

import atexit
import os
import runpy
import sys
import threading
from pathlib import Path
from typing import Any

from distlab.core import private
from distlab.probes.patching import around
from distlab.ranks import engine_torch
from distlab.ranks.wire import Request


class Rendezvous:
    """We can't know which library a script will use, so both can meet."""

    def __init__(self, request: Request) -> None:
        self._torch, self._ranks = engine_torch.Rendezvous(request), len(request.devices)
        self._run_id = f"distlab-{os.getpid()}"
        self._horovod = None
        if "horovod.torch" in sys.modules:  # the fork server has loaded it
            from distlab.ranks import engine_horovod

            self._horovod = engine_horovod.Rendezvous(request)

    def enter_rank(self, rank: int) -> dict[str, str]:
        variables = self._torch.enter_rank(rank)
        port = int(variables["MASTER_PORT"])

        # Many scripts name a fixed port of their own, and rank 0 would open it to the network.
        def connect(original: Any, _host: str, _port: int, *args: Any, **kwargs: Any) -> Any:
            with engine_torch.quietly():
                return original(engine_torch.ADDRESS, port, *args, **kwargs)

        if not private.SCRIPT_PORT.problem:
            around(*private.create_store.place)(connect)
        if self._horovod and not private.HOROVOD_SCRIPTS.problem:
            settings = self._horovod.enter_rank(rank)

            # Only once it is used: other libraries take these variables to mean that it is.
            @around(*private.horovod_init.place)
            def initialise(original: Any, *args: Any, **kwargs: Any) -> Any:
                os.environ.update(settings)
                return original(*args, **kwargs)

        return variables | {
            "GROUP_RANK": "0",
            "GROUP_WORLD_SIZE": "1",
            "ROLE_NAME": "default",
            "ROLE_RANK": str(rank),
            "ROLE_WORLD_SIZE": str(self._ranks),
            "TORCHELASTIC_MAX_RESTARTS": "0",
            "TORCHELASTIC_RESTART_COUNT": "0",
            "TORCHELASTIC_RUN_ID": self._run_id,
        }

    def serve(self) -> None:
        self._torch.serve()
        if self._horovod:
            self._horovod.serve()


def join(backend: str, device: object) -> None:
    """Make no process group, since the script does. Say what it must do without."""
    private.SCRIPT_PORT.works()
    if "horovod.torch" in sys.modules:
        private.HOROVOD_SCRIPTS.works()


def run(target: str, arguments: list[str], as_module: bool) -> None:
    """Do as `python target` or `python -m target` does, up to the end of its exit handlers."""
    sys.argv[:] = [target, *arguments]
    sys.path[0:0] = [str(Path.cwd() if as_module else Path(target).resolve().parent)]
    try:
        if as_module:
            runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        else:
            # Not runpy.run_path, which takes `__main__` away again before threads and handlers end.
            path, names = Path(target).absolute(), vars(sys.modules["__main__"])
            names["__file__"] = str(path)
            exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), names)
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            raise
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
