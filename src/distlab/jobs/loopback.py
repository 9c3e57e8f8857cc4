"""Keep programs that run on one machine out of other machines' reach.

torchrun, horovodrun, mpirun and srun listen on every interface, mostly with no password, and have
no option against it. A private network would cut a job off from its buckets, and can't be had under
Docker or on many clusters. So a small library, loopback.c, is preloaded into them. It moves each
TCP server to loopback, and leaves connections to other machines alone.
"""

import ctypes
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

from distlab.core.findings import BadInput
from distlab.core.storage import private_folder

SOURCE = Path(__file__).with_name("loopback.c")
NO_COMPILER = (
    "To keep torchrun and its like off the network, distlab needs a C compiler, and there is none "
    "here. On Debian or Ubuntu: sudo apt install gcc"
)


def compiler() -> str | None:
    found = (
        shutil.which(name, path=path)
        for path in (os.defpath, None)
        for name in ("cc", "gcc", "clang")
    )
    return next(filter(None, found), None)


def variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return what to add to `environment`, so that a program and its children stay on loopback."""
    own = str(_library())
    preloaded = environment.get("LD_PRELOAD", "").replace(":", " ").split()
    return {
        # Last, since ours calls the kernel and not the next library.
        "LD_PRELOAD": ":".join([*(name for name in preloaded if name != own), own]),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }


def _library() -> Path:
    """Compile it once for each kind of machine. Either folder may be mounted with noexec."""
    system = f"{platform.machine()} {platform.libc_ver()}".encode()
    name = f"loopback-{hashlib.sha256(SOURCE.read_bytes() + system).hexdigest()[:12]}.so"
    why = "no folder can hold it"
    for folder in (private_folder, lambda: platformdirs.user_cache_path("distlab")):
        try:
            path = folder() / name
            if not {" ", ":"} & set(str(path)):  # LD_PRELOAD has no quotes
                if not path.exists():
                    _compile(path)
                ctypes.CDLL(str(path))  # a failure to preload would be a mere warning
                with suppress(OSError):
                    path.touch()  # or whatever tidies /tmp may take it for unused
                return path
        except OSError as error:
            why = str(error)
    raise BadInput(f"The library that keeps local jobs off the network can't be loaded: {why}.")


def _compile(path: Path) -> None:
    if not (program := compiler()):
        raise BadInput(NO_COMPILER)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        aside = Path(scratch, path.name)
        command = [program, "-O2", "-shared", "-fPIC", "-o", str(aside), str(SOURCE)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            said = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr)
            raise BadInput(f"{program} can't compile {SOURCE.name}: {said.strip()}")
        aside.replace(path)
