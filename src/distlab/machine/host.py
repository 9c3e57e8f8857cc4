"""The cores, memory and GPUs that this process may really use."""

import math
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
DEFAULT_PORTS = (8888, 8000)  # JupyterLab, and the viewer
LOST_WITH_CONTAINER = (
    "/workspace is not on a volume, so your work ends with this container. To keep it, add "
    "`-v distlab-work:/workspace` to `docker run`."
)


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup folders and their parents, since any may hold the limit."""
    mount = ROOT / "sys/fs/cgroup"
    for line in _read(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(path.lstrip("/"))
            for folder in (relative, *relative.parents):
                yield mount / (controller if controllers else "") / folder


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def cpu_quota() -> float | None:
    """Return how many cores' worth of time the cgroup allows, as `docker run --cpus` sets it."""
    quotas = []
    for folder in _cgroups("cpu"):
        words = _read(folder / "cpu.max").split() or [
            _read(folder / "cpu.cfs_quota_us"),
            _read(folder / "cpu.cfs_period_us"),
        ]
        if all(word.isdigit() for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def cores() -> int:
    """Return the cores to plan for: the CPU affinity, cut down to the quota."""
    visible, quota = len(os.sched_getaffinity(0)), cpu_quota()
    return visible if quota is None else max(1, min(visible, math.floor(quota)))


def core_share(ours: int) -> float:
    """Return how much of a core a process gets just now, not counting `ours` as competitors."""
    busy = re.search(r"(\d+)/", _read(ROOT / "proc/loadavg"))
    return min(1.0, ((os.cpu_count() or 1) + ours) / max(1, int(busy[1]))) if busy else 1.0


def available_memory() -> int:
    """Return bytes that new processes can take, within the machine and within the cgroup."""
    import psutil  # here, so that `distlab --help` need not wait for it

    room = [psutil.virtual_memory().available]
    for folder in _cgroups("memory"):
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        if limit.isdigit():
            stat = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
            # Cached files give way on demand, so only anonymous memory counts as used.
            room.append(int(limit) - int(stat.get("anon") or stat.get("total_rss") or 0))
    return max(0, min(room))


def oom_kills() -> int:
    """Count the kernel's out-of-memory kills: in this cgroup, if it counts them."""
    counters = [
        cgroup / name
        for cgroup in _cgroups("memory")
        for name in ("memory.events", "memory.oom_control")
    ]
    for path in [*counters, ROOT / "proc/vmstat"]:
        if found := re.search(r"^oom_kill (\d+)", _read(path), re.MULTILINE):
            return int(found[1])
    return 0


def lacks_avx() -> bool:
    """Return whether this x86 processor is one on which Horovod's code would crash."""
    flags = set(_read(ROOT / "proc/cpuinfo").split())
    return "sse2" in flags and not flags >= {"avx", "fma", "f16c"}


def in_container() -> str | None:
    """Return the kind of container around this process: "singularity", "docker" (or podman) or
    None."""
    if os.environ.keys() & {"SINGULARITY_CONTAINER", "APPTAINER_CONTAINER"}:
        return "singularity"
    marked = (ROOT / ".dockerenv").exists() or (ROOT / "run/.containerenv").exists()
    return "docker" if marked or "KUBERNETES_SERVICE_HOST" in os.environ else None


def in_our_image() -> str | None:
    """Return the kind of container if it runs our image, whose set-up we know, and else None."""
    return (in_container() or "docker") if "DISTLAB_IMAGE" in os.environ else None


def ends_with_container(folder: Path) -> bool:
    """Return whether `folder` is in our Docker image's own layer, and not on a volume."""
    folder = folder.resolve()
    on_volume = any(os.path.ismount(each) for each in (folder, *folder.parents[:-1]))
    return in_our_image() == "docker" and not on_volume


def nvidia_smi(*arguments: str) -> str:
    """Return what nvidia-smi prints, or "" where it is missing or fails."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=10, check=True
        ).stdout
    return ""


def free_gpu_memory() -> dict[str, int]:
    """Return free bytes by GPU UUID. Asking torch would open a CUDA context on each of them."""
    table = nvidia_smi("--query-gpu=uuid,memory.free", "--format=csv,noheader,nounits")
    rows = (line.partition(", ") for line in table.splitlines())
    return {uuid.removeprefix("GPU-"): int(free) << 20 for uuid, _, free in rows if free.isdigit()}


def cards_on_bus() -> int:
    """Count the NVIDIA cards on the PCI bus, which shows them even where there is no driver."""
    count = 0
    for device in (ROOT / "sys/bus/pci/devices").glob("*"):
        vendor, kind = (_read(device / name) for name in ("vendor", "class"))
        count += vendor == _NVIDIA and kind.startswith(_DISPLAY_CLASS)
    return count
