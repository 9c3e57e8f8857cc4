"""Install Horovod into an environment that a lab may be running from.

One process installs at a time, and others can ask how far it is. It may be killed at any moment:
Horovod is then whole or absent, and the next try removes what was left.
"""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from distlab.core import process_tree
from distlab.core.tasks import Task
from distlab.machine import horovod_build
from distlab.machine.horovod_build import BuildError

_LOADS = [sys.executable, "-P", "-c", "import horovod.torch as hvd; hvd.init"]


def cache() -> Path:
    return platformdirs.user_cache_path("distlab") / "horovod"


def task() -> Task:
    return Task(cache() / "status")


def install(say: Callable[[str], None]) -> None:
    """Install a Horovod that fits this torch, and build it only if the cache has none."""

    def waiting() -> None:
        say(f"Waiting for another process that is installing Horovod ({task().status().progress}).")

    with task().run(waiting) as record, _scratch() as scratch:
        target = horovod_build.current_target()
        if horovod_build.installed_version() != target.version or not _loads():
            wheel = horovod_build.cached_wheel(target, cache())
            if not wheel.exists():
                record("preparing to compile")
                _build(scratch, say, record)
            record("installing the wheel")
            _install_wheel(wheel, scratch)
    say(f"Horovod {target.version} is installed.")
    if not target.mpi:
        say(
            "It has no MPI, which only Adasum needs. To add it, install Open MPI and run this "
            "again."
        )
    if horovod_build.torch_build()[1] and not target.cuda:
        say(
            "It has no NCCL, so its ranks run on the CPU. That needs nvcc for torch's CUDA version."
        )


def tidy() -> None:
    """Remove what a killed install has left, unless another is at work."""
    task().if_idle(_remove_leftovers)


def _remove_leftovers() -> None:
    if (link := cache() / "scratch").is_symlink():
        shutil.rmtree(link.readlink(), ignore_errors=True)
        link.unlink(missing_ok=True)
    for part in cache().glob("*.part"):
        part.unlink(missing_ok=True)
    shutil.rmtree(_staging(), ignore_errors=True)


@contextmanager
def _scratch() -> Iterator[Path]:
    """Yield a temporary folder. A link in the cache leads to it, in case we are killed."""
    _remove_leftovers()
    folder = Path(tempfile.gettempdir(), f"distlab-horovod-{uuid.uuid4().hex[:12]}")
    try:
        (cache() / "scratch").symlink_to(folder)
        folder.mkdir(mode=0o700)
        yield folder
    finally:
        _remove_leftovers()


def _run(command: list[object], scratch: Path, heard: Callable[[str], None]) -> str | None:
    """Pass on a command's lines, and return its error if it fails. No compiler outlives us."""
    environment, errors = {**os.environ, "TMPDIR": str(scratch)}, scratch / "errors"
    with (
        errors.open("wb") as file,
        process_tree.start(
            command, env=environment, stdout=subprocess.PIPE, stderr=file, preexec_fn=_keep_priority
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                heard(line.decode(errors="replace").rstrip())
            if process.wait() == 0:
                return None
        finally:
            process_tree.kill(process)
    return errors.read_text(errors="replace").strip().rpartition("\n")[2] or "it was killed"


def _keep_priority() -> None:
    # Where Linux schedules by session (see sched(7)), a new one forgets that we are nice.
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(os.nice(0)))


def _build(scratch: Path, say: Callable[[str], None], record: Callable[[str], None]) -> None:
    def progress(line: str) -> None:
        record(line)
        say(f"  {line}")

    say(f"Building Horovod. This takes a few minutes, once. The log is {cache() / 'build.log'}")
    if error := _run([sys.executable, "-P", horovod_build.__file__, cache()], scratch, progress):
        raise BuildError(error)


def _loads(*paths: Path) -> bool:
    path = os.pathsep.join(filter(None, [*map(str, paths), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(_LOADS, env={**os.environ, "PYTHONPATH": path}, capture_output=True)
    return done.returncode == 0


def _is_user_install() -> bool:
    """Return whether packages go in ~/.local, as pip decides for a read-only environment."""
    return bool(site.ENABLE_USER_SITE) and not os.access(sysconfig.get_path("platlib"), os.W_OK)


def _packages() -> Path:
    return Path(site.getusersitepackages() if _is_user_install() else sysconfig.get_path("platlib"))


def _staging() -> Path:
    return _packages() / ".distlab-staging"


def _install_wheel(wheel: Path, scratch: Path) -> None:
    """Have pip install it aside, and rename it into place once it is seen to load."""
    packages, staging = _packages(), _staging()
    staging.mkdir(parents=True)
    pip: list[object] = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check"]
    pip += ["--no-index", "--no-deps", "--ignore-installed", "--root", staging, wheel]
    pip.append("--user" if _is_user_install() else "--no-user")
    if error := _run(pip, scratch, lambda _: None):
        raise BuildError(f"pip could not install {wheel}: {error}")
    (record,) = staging.rglob("horovod-*.dist-info")
    if not _loads(record.parent):
        raise BuildError(f"Horovod's wheel does not load. Delete {wheel} and try again.")
    # The .dist-info folder is what says "installed", so it is the first to go and the last to come.
    for old in (*packages.glob("horovod-*.dist-info"), *packages.glob("horovod")):
        old.rename(staging / f"old-{old.name}")
    (record.parent / "horovod").rename(packages / "horovod")
    for script in staging.rglob("bin/horovodrun"):
        place = "/" / script.relative_to(staging)
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(script, place)
    record.rename(packages / record.name)
