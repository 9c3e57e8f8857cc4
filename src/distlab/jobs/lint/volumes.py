"""Whether a pod has the shared memory and the lasting volumes that its commands need."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from distlab.jobs import pods
from distlab.jobs.lint.fault import Fault
from distlab.jobs.lint.shell import Command
from distlab.jobs.lint.words import Mark, Word
from distlab.jobs.pods import Pod, dig, mappings
from distlab.jobs.yaml_file import Document, Route

WORKS = re.compile("python|torchrun|distlab|accelerate|deepspeed")
_PLACE = r"([-_](dir|directory|path|folder|file|root|to))?"
_OUTPUT = re.compile(rf"(out|outputs?|results?|save){_PLACE}|log[-_]?dir")
_CHECKPOINT = re.compile(rf"(checkpoints?|ckpt){_PLACE}")
_UPLOADERS = (
    *("aws", "gsutil", "gcloud", "rclone", "s3cmd", "s5cmd", "mc", "azcopy"),
    *("rsync", "scp", "cp", "mv", "ln"),
)
_FLEETING = ("emptyDir", "configMap", "secret", "projected", "downwardAPI", "ephemeral")


def _mounts(pod: Pod, container: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return each mounted volume, by its path."""
    volumes = {str(volume.get("name")): volume for volume in mappings(pod.spec, "volumes")}
    return {
        posixpath.normpath(str(mount.get("mountPath"))): volumes.get(str(mount.get("name")), {})
        for mount in mappings(container, "volumeMounts")
    }


def check_shared_memory(pod: Pod, route: Route, container: Mapping[str, Any]) -> Iterator[Fault]:
    volume = _mounts(pod, container).get("/dev/shm")
    on_disk = volume and "emptyDir" in volume and dig(volume, "emptyDir", "medium") != "Memory"
    if not pod.spec.get("hostIPC") and (volume is None or on_disk):
        said = (
            "This container's /dev/shm is on disk"
            if on_disk
            else "This container has only 64 MB of shared memory"
        )
        fix = (
            "NCCL and DataLoader workers need more. Mount a volume with `emptyDir: "
            "{medium: Memory}` at /dev/shm."
        )
        yield Fault(pod.document.line(route), "no-shared-memory", said, fix, "warning")


def _outputs(
    commands: list[Command], folder: str | None, trains: bool
) -> Iterator[tuple[Word, str]]:
    """Yield each place that is named as an output, and its path from `folder` if that is known."""
    for command in commands:
        words, places = list(command.words), list[tuple[str, Word]]()
        if words[0].text == "cd" and len(words) > 1:
            folder = posixpath.join(folder or Mark.UNKNOWN, words[1].text)
        if words[0].program in ("curl", "wget", "git", "tar", "unzip", "pip"):
            continue  # what these write is an input
        for word, following in pairwise([*words, Word("-", 0)]):
            if word.text.startswith("--"):
                name, equals, value = word.text[2:].partition("=")
                places.append((name, Word(value, word.line) if equals else following))
        places += [
            (name.lower(), variable[0])
            for name, variable in command.variables.items()
            if variable and name.endswith(("_DIR", "_PATH"))
        ]
        for name, place in places:
            # A checkpoint is an input if it is one file, or is given to what does not train.
            saved = trains and _CHECKPOINT.fullmatch(name) and not posixpath.splitext(place.text)[1]
            no_path = re.fullmatch(
                r"-.*|[0-9.]*|(?i:true|false|json|yaml|text|wide|name)|.*://.*", place.text
            )
            if (saved or _OUTPUT.fullmatch(name)) and not no_path and place.line:
                yield place, posixpath.normpath(posixpath.join(folder or "", place.text))


def check_outputs(
    pod: Pod, container: Mapping[str, Any], commands: list[Command], trains: bool
) -> Iterator[Fault]:
    if len(pod.containers) > 1 or any(
        command.words[0].program in _UPLOADERS for command in commands
    ):
        return  # something may copy them out
    if (
        not any(WORKS.search(word.program) for each in commands for word in each.words[:2])
        and not trains
    ):
        return
    mounts = _mounts(pod, container)
    lasting = [path for path, volume in mounts.items() if volume.keys().isdisjoint(_FLEETING)]
    folder = container.get("workingDir")
    for place, path in _outputs(commands, str(folder) if folder else None, trains):
        around = max(
            (mount for mount in mounts if f"{path}/".startswith(f"{mount.rstrip('/')}/")),
            key=len,
            default=None,
        )
        unknown = (
            not Word(path, 0).known
            or "$" in path
            or path.startswith("/dev/")
            or (lasting and not path.startswith("/"))
        )
        if around not in lasting and not unknown:
            where = (
                f"Write under {lasting[0]}"
                if lasting
                else "Mount a PersistentVolumeClaim and write there"
            )
            yield Fault(
                place.line,
                "output-outside-volume",
                f"{path} is on no lasting volume, so it ends with the pod",
                f"{where}, or to a bucket.",
            )


def check_claims(pod: Pod, claims: Mapping[str, tuple[Document, Route, Any]]) -> Iterator[Fault]:
    together = (
        pod.spec.get("nodeName")
        or dig(pod.spec, "nodeSelector", "kubernetes.io/hostname")
        or dig(
            pod.spec, "affinity", "podAffinity", "requiredDuringSchedulingIgnoredDuringExecution"
        )
    )
    for volume in mappings(pod.spec, "volumes") if pod.count > 1 and not together else ():
        if (name := str(dig(volume, "persistentVolumeClaim", "claimName"))) in claims:
            document, route, claim = claims[name]
            modes = pods.items(claim, "spec", "accessModes")
            sharing = sum(
                other.own_count
                for other in pods.find(pod.document)
                if volume in mappings(other.spec, "volumes")
            )
            if modes and sharing > 1 and not any(str(mode).endswith("Many") for mode in modes):
                said = (
                    f"{name} can be mounted on one node only, and {pod.name} has {pod.count} pods"
                )
                fix = (
                    "Pods on other nodes will never start. Use ReadWriteMany, with a storage "
                    "class that has it."
                )
                yield Fault(
                    document.line((*route, "spec", "accessModes")), "read-write-once", said, fix
                )
