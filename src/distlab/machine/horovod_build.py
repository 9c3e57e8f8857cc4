"""Build Horovod for the installed torch, and keep the wheel.

Horovod 0.28.1 (June 2023) is the last release. Its source builds unedited against today's torch,
given a compiler wrapper that overrides the C++14 that it asks for.

This file imports nothing of distlab, so that an image's builder stage can run it alone:
`python horovod_build.py FOLDER` leaves the wheel in FOLDER. It prints its progress on standard
output, and any error on standard error.
"""

import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path

VERSION = "0.28.1"
APT_LINE = "sudo apt-get install g++ make cmake python3-dev openmpi-bin libopenmpi-dev"
_PIP = [sys.executable, "-m", "pip"]
_BUILD_NEEDS = ["setuptools", "wheel", "packaging", "cloudpickle", "psutil", "pyyaml", "cffi"]
# With no cache, since pip's would hand back a wheel that was built for another torch.
_AS_IS = ["--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-binary=horovod"]
_COMPILER_BYTES = 2 << 30
_WRAPPER = """#!/bin/sh
# nvcc's host pass breaks under C++20. Everything else includes torch's headers, which need it.
case "$*" in *-D__CUDA_ARCH_LIST__*|*-D__NVCC__*) exec g++ "$@";; esac
exec g++ "$@" -std=c++20 -g0 -O2
"""


class BuildError(Exception):
    """Horovod can't be built or installed here. The message says what to do."""


@dataclass(frozen=True)
class Target:
    """What a wheel is built for. `cuda` is None unless it is built with NCCL."""

    torch: str
    cuda: str | None
    mpi: bool

    @property
    def version(self) -> str:
        """The wheel's version, which records the target: 0.28.1+torch2.13.0.cpu.mpi."""
        parts = [torch_label(self.torch), *["nccl"] * bool(self.cuda), *["mpi"] * self.mpi]
        return f"{VERSION}+{'.'.join(parts)}"


def torch_label(version: str) -> str:
    return "torch" + re.sub(r"\W+", ".", version).lower()


def torch_build() -> tuple[str, str | None]:
    """Return torch's version and its CUDA version, without the seconds that importing it takes."""
    spec = util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise BuildError("torch is not installed. Install it first.")
    facts = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    return facts["__version__"], facts["cuda"]


def installed_version() -> str | None:
    try:
        return metadata.version("horovod")
    except metadata.PackageNotFoundError:
        return None


def problem() -> str | None:
    """Return why the installed Horovod can't be used, if we can tell without importing it."""
    version, torch = installed_version(), torch_build()[0]
    if version is None:
        return "Horovod is not installed"
    if "+torch" in version and not f"{version}.".partition("+")[2].startswith(
        f"{torch_label(torch)}."
    ):
        return f"Horovod {version} was built for another torch than {torch}"
    return None


def current_target() -> Target:
    torch, cuda = torch_build()
    # NVIDIA ships the compiler as wheels from CUDA 13 on. Before that it must be on the machine.
    if cuda and int(cuda.split(".")[0]) < 13 and not _system_toolkit(cuda):
        cuda = None
    return Target(
        torch,
        cuda,
        mpi=bool(shutil.which("mpicxx"))
        and _succeeds(["mpicxx", "-E", "-include", "mpi.h", "-xc++", os.devnull]),
    )


def _succeeds(command: list[str]) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def _system_toolkit(cuda: str) -> Path | None:
    if nvcc := shutil.which("nvcc"):
        said = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
        if f"release {cuda.split('.')[0]}." in said:
            return Path(nvcc).resolve().parents[1]
    return None


def cached_wheel(target: Target, cache: Path) -> Path:
    """Return where `cache` keeps the wheel for this target, once there is one."""
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    return cache / f"horovod-{target.version}-{python}-{python}-linux_{platform.machine()}.whl"


def wheel_for(target: Target, cache: Path, say: Callable[[str], None]) -> Path:
    """Build the wheel unless it is cached. Only `cache` and the temporary folder are written to."""
    wheel = cached_wheel(target, cache)
    if wheel.exists():
        return wheel
    missing = [tool for tool in ("g++", "make", "cmake") if not shutil.which(tool)]
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing.append("Python's headers")
    if missing:
        raise BuildError(
            f"Building Horovod needs {', '.join(missing)}. On Debian or Ubuntu: {APT_LINE}"
        )
    cache.mkdir(parents=True, exist_ok=True)
    log = cache / "build.log"
    with tempfile.TemporaryDirectory(prefix="horovod-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        needs = _build_needs(scratch / "needs", log)
        environment = _environment(target, scratch, log) | needs
        # The source comes first, by itself: pip refuses a download whose version we have labelled.
        download = [*_PIP, "download", *_AS_IS, "--dest", folder, f"horovod=={VERSION}"]
        _run(download, log, {**os.environ, **needs})
        source = str(next(scratch.glob("horovod-*.tar.gz")))
        _run([*_PIP, "wheel", *_AS_IS, "--verbose", "-w", folder, source], log, environment, say)
        aside = wheel.with_suffix(f".{os.getpid()}.part")
        shutil.copyfile(next(scratch.glob("horovod-*.whl")), aside)
        return aside.replace(wheel)


def _build_needs(folder: Path, log: Path) -> dict[str, str]:
    """Put what the build lacks in `folder`, since a lab may be running from this environment."""
    if lacking := [name for name in _BUILD_NEEDS if not list(metadata.distributions(name=name))]:
        _run([*_PIP, "install", "--target", str(folder), *lacking], log)
    paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(paths)}


def _environment(target: Target, scratch: Path, log: Path) -> dict[str, str]:
    (scratch / "cxx20").write_text(_WRAPPER)
    (scratch / "cxx20").chmod(0o755)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    jobs = max(1, min(len(os.sched_getaffinity(0)), memory // _COMPILER_BYTES, 8))
    settings = {
        "CXX": str(scratch / "cxx20"),
        "MAKEFLAGS": f"-j{jobs}",
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        "HOROVOD_LOCAL_VERSION": target.version.partition("+")[2],
        **dict.fromkeys(["HOROVOD_WITH_PYTORCH", "HOROVOD_WITH_GLOO"], "1"),
        **dict.fromkeys(["HOROVOD_WITHOUT_TENSORFLOW", "HOROVOD_WITHOUT_MXNET"], "1"),
        "HOROVOD_WITH_MPI" if target.mpi else "HOROVOD_WITHOUT_MPI": "1",
    }
    if target.cuda:
        settings |= _nccl_settings(target.cuda, scratch, log)
    return {
        name: value for name, value in os.environ.items() if not name.startswith("HOROVOD_")
    } | settings


def _nccl_settings(cuda: str, scratch: Path, log: Path) -> dict[str, str]:
    """Lay out a CUDA toolkit in `scratch`: links to torch's own libraries, and a compiler."""
    libraries, nvidia = Path(sysconfig.get_path("purelib"), "nvidia"), scratch / "nvidia"
    if not (libraries / "nccl").is_dir():
        raise BuildError(
            "Building Horovod with NCCL needs a torch from pip, which brings NCCL with it."
        )
    major = cuda.split(".")[0]
    home = _system_toolkit(cuda) if int(major) < 13 else None
    if home is None:
        compiler = f"cuda-toolkit[nvcc,cccl,crt,nvvm]=={metadata.version('cuda-toolkit')}"
        _run([*_PIP, "install", "--target", str(scratch), compiler], log)
        home = nvidia / f"cu{major}"
        _link_tree(libraries / home.name, home)
        (home / "lib64").symlink_to("lib")
        (home / "lib/libcudart.so").symlink_to(f"libcudart.so.{major}")
    _link_tree(libraries / "nccl", nvidia / "nccl")
    (nvidia / "nccl/lib/libnccl.so").symlink_to("libnccl.so.2")
    # torch lists its architectures only if it sees a GPU, and an image's builder has none.
    ask = "import torch; torch.cuda.is_available = lambda: True; print(torch.cuda.get_arch_list())"
    flags = [sys.executable, "-c", ask]
    architectures = re.findall(r"sm_(\d+)", subprocess.check_output(flags, text=True))
    return {
        "CUDA_HOME": str(home),
        "HOROVOD_CUDA_HOME": str(home),
        "HOROVOD_GPU_OPERATIONS": "NCCL",
        "HOROVOD_NCCL_HOME": str(nvidia / "nccl"),
        "HOROVOD_NCCL_LINK": "SHARED",  # the copy that torch has already loaded
        "HOROVOD_BUILD_CUDA_CC_LIST": ",".join(dict.fromkeys(architectures)),
    }


def _link_tree(source: Path, target: Path) -> None:
    for file in filter(Path.is_file, source.rglob("*")):
        link = target / file.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(file)


def _run(
    command: list[str],
    log: Path,
    environment: dict[str, str] | None = None,
    say: Callable[[str], None] | None = None,
) -> None:
    """Run a command into the log, and pass on every tenth of CMake's progress."""
    log.parent.mkdir(parents=True, exist_ok=True)
    shown, errors = 0, []
    with (
        log.open("w", buffering=1) as file,
        subprocess.Popen(
            command,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process,
    ):
        for line in process.stdout or ():
            file.write(line)
            if re.search(r"\berror\b", line, re.IGNORECASE):
                errors.append(line.strip())
            if say and (done := re.match(r"\s*\[\s*(\d+)%\]", line)) and int(done[1]) >= shown + 10:
                shown = int(done[1]) // 10 * 10
                say(f"{shown}% compiled")
    if process.returncode:
        raise BuildError(
            f"`pip {command[3]}` failed: {errors[0][:200] if errors else 'no message'} (see {log})"
        )


if __name__ == "__main__":
    try:
        wheel_for(current_target(), Path(sys.argv[1]), lambda text: print(text, flush=True))
    except (BuildError, OSError) as error:
        sys.exit(str(error))
