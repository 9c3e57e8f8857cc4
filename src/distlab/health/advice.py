"""From facts about a machine to findings, each with its fix. All pure functions."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass

from distlab.core.findings import Finding
from distlab.core.text import plural
from distlab.health.facts import Facts
from distlab.machine import host
from distlab.machine.gpus import build_supports

GB = 10**9
# The oldest Linux driver for each major version of CUDA, from NVIDIA's compatibility notes.
OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
_INDEX = "https://download.pytorch.org/whl"


@dataclass(frozen=True)
class Report:
    """What the doctor found. It is `ok` unless a finding is an error."""

    facts: Facts
    findings: list[Finding]
    #: The table above the findings.
    rows: dict[str, str]

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def as_json(self) -> dict[str, object]:
        return {
            "ok": self.ok,
            "findings": [asdict(finding) for finding in self.findings],
            "facts": asdict(self.facts),
        }

    def _ipython_display_(self) -> None:
        """Show nothing, since `doctor` has shown it already."""


def advise(facts: Facts, further: Iterable[Finding] = ()) -> Report:
    """Return the report, with the gravest findings first. `further` are the caller's own."""
    parts = (_gpu_access, _gpu_capacity, _processors, _storage, _software)
    findings = [*further, *(finding for part in parts for finding in part(facts))]
    findings.sort(key=lambda finding: ("error", "warning", "info").index(finding.severity))
    return Report(facts, findings, _rows(facts))


def _rows(facts: Facts) -> dict[str, str]:
    cards = ", ".join(f"{card.name} ({card.total / 1e9:.0f} GB)" for card in facts.cards)
    rows = {
        "Software": f"Python {facts.python}, torch {facts.torch}",
        "Cores": str(facts.cores),
        "Free memory": f"{facts.memory / 1e9:.1f} GB",
        "GPUs": f"{facts.usable_gpus} usable: {cards}" if cards else "none",
    }
    for engine, trial in facts.engines.items():
        outcome = (facts.horovod_build.progress or "not installed") if trial.missing else "✗ failed"
        rows[f"Engine {engine}"] = (
            f"✓ two ranks all-reduced on the {trial.where}" if trial.where else outcome
        )
    return rows


def _other_build(facts: Facts, flavour: str) -> str:
    if facts.container:
        return f"rebuild the image with `--build-arg FLAVOUR={flavour}`"
    index = "" if flavour == "cuda" else f" --index-url {_INDEX}/{flavour}"
    pip = (
        "pip install --force-reinstall "
        f"'torch==={facts.torch.partition('+')[0]}{'' if flavour == 'cuda' else '+' + flavour}'"
    )
    return f"run `{pip}{index}` and then `distlab install horovod`"


def _gpu_access(facts: Facts) -> Iterator[Finding]:
    """Say why there are no GPUs to use, or fewer than the machine has."""
    if not facts.cards:
        if not facts.usable_gpus:
            yield _no_card(facts)
        return
    name, driver = facts.cards[0].name, facts.cards[0].driver
    if facts.cuda is None:
        yield Finding(
            "cpu-only-torch",
            "warning",
            f"There is a {name}, but torch {facts.torch} is built for the CPU alone",
            f"To use the GPU, {_other_build(facts, 'cuda')}.",
        )
        return
    needed, version = OLDEST_DRIVER.get(int(facts.cuda.split(".")[0]), 0), driver.split(".")[0]
    old = [
        card
        for card in facts.cards
        if card.capability
        and facts.architectures
        and not build_supports(card.capability, list(facts.architectures))
    ]
    if old and (capability := old[0].capability):
        too_new = all(
            divmod(int(architecture.partition("_")[2].rstrip("af")), 10) < capability
            for architecture in facts.architectures
        )
        fix = f"To use it, {_other_build(facts, 'cuda' if too_new else 'cu126')}."
        yield Finding(
            "gpu-too-new" if too_new else "gpu-too-old",
            "warning",
            f"This torch has no code for the {old[0].name} (compute capability "
            f"{capability[0]}.{capability[1]})",
            fix
            if capability >= (5, 0)
            else "No current torch supports it. The labs will use the CPU.",
        )
    if facts.usable_gpus:
        return
    if version.isdigit() and int(version) < needed:
        other = f", or {_other_build(facts, 'cu126')}" if int(version) >= OLDEST_DRIVER[12] else ""
        yield Finding(
            "driver-too-old",
            "warning",
            f"Driver {driver} is too old for CUDA {facts.cuda}",
            f"Install NVIDIA's driver {needed} or newer on the host{other}.",
        )
    elif facts.visible_devices is not None and not old:
        yield Finding(
            "gpu-hidden",
            "warning",
            f"CUDA_VISIBLE_DEVICES={facts.visible_devices!r} leaves torch no GPU",
            "Run `unset CUDA_VISIBLE_DEVICES` before you start the lab. Under Slurm, ask for one "
            "with `--gpus=1`.",
        )
    elif not old:
        yield Finding(
            "cuda-unusable",
            "warning",
            f"nvidia-smi sees a {name}, but torch can't start CUDA",
            "`python -c 'import torch; torch.cuda.init()'` shows why. After a driver update, "
            "reboot.",
        )


def _no_card(facts: Facts) -> Finding:
    flag = {
        "docker": "`docker run --gpus=all`, which needs the NVIDIA Container Toolkit on the host",
        "singularity": "`singularity run --nv`",
    }.get(facts.container or "")
    if not facts.cards_on_bus:
        elsewhere = f" If the host has one, start with {flag}." if flag else ""
        return Finding(
            "no-gpu",
            "info",
            "There is no NVIDIA GPU",
            f"Nothing to fix: every lab runs on the CPU.{elsewhere}",
        )
    if flag:
        return Finding(
            "gpu-not-passed",
            "warning",
            f"The host has {plural(facts.cards_on_bus, 'NVIDIA GPU')}, and the container has none",
            f"Start it with {flag}.",
        )
    return Finding(
        "no-driver",
        "warning",
        "There is an NVIDIA GPU, but no working driver",
        "Install NVIDIA's driver (on Ubuntu, `sudo ubuntu-drivers install`), reboot, and try "
        "`nvidia-smi`.",
    )


def _gpu_capacity(facts: Facts) -> Iterator[Finding]:
    count = facts.usable_gpus
    if count == 1:
        yield Finding(
            "one-gpu",
            "info",
            "There is one GPU, so cells with several ranks run on the CPU",
            "Nothing to fix. To have ranks share the GPU instead, add `--device cuda` to "
            "`%%ranks`.",
        )
    elif count & (count - 1):
        even = 1 << (count.bit_length() - 1)
        yield Finding(
            "odd-gpu-count",
            "info",
            f"The labs' batch sizes do not divide evenly by {count} GPUs, and Adasum needs a "
            "power of two",
            f"Use {even} ranks, as in `%%ranks {even}`. The emptiest GPUs are chosen.",
        )
    for index, card in enumerate(facts.cards if count else ()):
        if card.total and card.free < 2 * GB:
            busy = card.total - card.free > GB
            fix = (
                "`nvidia-smi` lists what is using it. Shut down other notebooks' kernels."
                if busy
                else "Start the lab with `CUDA_VISIBLE_DEVICES= distlab serve` to use the CPU."
            )
            yield Finding(
                "gpu-memory-low",
                "warning",
                f"GPU {index} has {card.free / GB:.1f} of {card.total / GB:.1f} GB free, and the "
                "labs want 2",
                fix,
            )


def _processors(facts: Facts) -> Iterator[Finding]:
    if facts.cores < facts.visible_cores:
        yield Finding(
            "cpu-quota",
            "warning",
            f"{facts.visible_cores} cores are visible, but the quota allows {facts.cores}",
            f"Ranks allow for this. For other programs set `OMP_NUM_THREADS={facts.cores}`, or "
            "raise the quota (`docker run --cpus`).",
        )
    if facts.memory < 3 * GB:
        yield Finding(
            "memory-low",
            "warning",
            f"{facts.memory / GB:.1f} GB of memory is free, and the labs want 3",
            "Shut down other notebooks' kernels, or give the lab more: `docker run --memory=4g`, "
            "or `--mem=4G` under Slurm.",
        )
    if facts.shared_memory < GB // 4:
        # The labs fit in Docker's 64 MB. NCCL between several GPUs may not.
        enough = facts.shared_memory > 50 * 10**6 and facts.usable_gpus < 2
        fix = (
            "start Docker with `--shm-size=1g`"
            if facts.container == "docker"
            else "free some, or run `sudo mount -o remount,size=1G /dev/shm`"
        )
        yield Finding(
            "small-shared-memory",
            "info" if enough else "warning",
            f"/dev/shm has {facts.shared_memory / 1e6:.0f} MB free",
            f"{'The labs fit in that. ' if enough else ''}For NCCL, or DataLoader workers with "
            f"large batches, {fix}.",
        )


def _storage(facts: Facts) -> Iterator[Finding]:
    if facts.folder_error:
        fix = "Choose another with `distlab serve --workspace DIR`."
        if facts.container == "docker":
            fix += ' With a mounted folder, add `--user "$(id -u):$(id -g)"` to `docker run`.'
        yield Finding(
            "folder-unwritable",
            "error",
            f"Nothing can be saved in {facts.folder}: {facts.folder_error}",
            fix,
        )
    if facts.folder_is_temporary:
        yield Finding(
            "work-not-kept", "warning", "Your work is not being kept", host.LOST_WITH_CONTAINER
        )
    for folder, free in facts.free_disk.items():
        if free < GB:
            yield Finding(
                "disk-full",
                "error" if free < GB // 20 else "warning",
                f"The disk of {folder} has {free / 1e6:.0f} MB free",
                "Free 1 GB there; old folders in `runs/` can go. Or choose other places with "
                "`--workspace` and `TMPDIR`.",
            )


def _software(facts: Facts) -> Iterator[Finding]:
    for folder, names in facts.leaks.items():
        yield Finding(
            "packages-leak",
            "warning",
            f"Packages in {folder} hide the lab's own: {', '.join(names[:6])}",
            "Run `export PYTHONNOUSERSITE=1; unset PYTHONPATH` before you start the lab.",
        )
    if not facts.has_compiler:
        yield Finding(
            "no-compiler",
            "warning",
            "There is no C compiler",
            "distlab needs one to keep torchrun and Slurm off the network. On "
            "Debian or Ubuntu: `sudo apt install gcc`.",
        )
    for port in facts.busy_ports:
        yield Finding(
            "port-busy",
            "info",
            f"Port {port} is in use",
            f"`distlab serve` will take the next free one. `ss -ltnp 'sport = {port}'` shows what "
            "has it.",
        )
    for engine, trial in facts.engines.items():
        build = facts.horovod_build
        if trial.missing and build.progress:
            yield Finding(
                "horovod-building",
                "info",
                f"Horovod is being built: {build.progress}",
                "Nothing to fix. It takes a few minutes.",
            )
        elif trial.missing:
            yield Finding(
                "horovod-missing",
                "warning",
                trial.failure + (build.failure and f"\nIts last build failed: {build.failure}"),
                "Run `distlab install horovod`.",
            )
        elif trial.failure:
            fix = (
                "Run `distlab install horovod`."
                if engine == "horovod"
                else "Try `python -c 'import torch'`. If loopback is down, `ip link set lo up`."
            )
            gpus = " On GPUs, start the lab with `NCCL_P2P_DISABLE=1 NCCL_DEBUG=INFO`."
            yield Finding(
                "engine-failed",
                "error",
                f"Two {engine} ranks could not all-reduce\n{trial.failure}",
                fix + gpus if facts.usable_gpus > 1 else fix,
            )
