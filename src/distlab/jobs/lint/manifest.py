"""The mistakes that people make in Kubernetes manifests."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from distlab.jobs import limits, pods, units
from distlab.jobs.lint import schema, shell, torchrun
from distlab.jobs.lint.fault import Fault
from distlab.jobs.lint.shell import Command, Word
from distlab.jobs.pods import Pod, dig, mappings
from distlab.jobs.spec import Site
from distlab.jobs.yaml_file import Document, Route

_TRAINS = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|horovodrun|deepspeed|accelerate|train(\w*\.py)?"
)
_WORKS = re.compile("python|torchrun|distlab|accelerate|deepspeed")
_PLACE = r"([-_](dir|directory|path|folder|file|root|to))?"
_OUTPUT = re.compile(rf"(out|outputs?|results?|save){_PLACE}|log[-_]?dir")
_CHECKPOINT = re.compile(rf"(checkpoints?|ckpt){_PLACE}")
_UPLOADERS = (
    *("aws", "gsutil", "gcloud", "rclone", "s3cmd", "s5cmd", "mc", "azcopy"),
    *("rsync", "scp", "cp", "mv", "ln"),
)
_FLEETING = ("emptyDir", "configMap", "secret", "projected", "downwardAPI", "ephemeral")


def check(documents: Sequence[Document], site: Site) -> Iterator[Fault]:
    claims = {}
    for document in documents:
        for route, value in pods.objects(document):
            yield from schema.check(document, route, value)
            if dig(value, "kind") == "PersistentVolumeClaim":
                claims[str(dig(value, "metadata", "name"))] = document, route, value
    for pod in (pod for document in documents for pod in pods.find(document)):
        yield from schema.check_pod(pod)
        yield from _check_claims(pod, claims)
        yield from _check_limits(pod, site)
        for route, container in pod.containers:
            commands = _commands(pod, route, container)
            trains = pod.kind == "PyTorchJob" and container.get("name") == "pytorch"
            trains |= any(
                _TRAINS.fullmatch(word.program) for each in commands for word in each.words[:4]
            )
            trains |= any(map(torchrun.find, commands))
            yield from _check_gpus(pod, route, container)
            yield from _check_launch(pod, container, commands, site)
            if pod.kind in ("Job", "CronJob", "PyTorchJob") and len(pod.containers) == 1:
                yield from _check_sleep(commands)
            if trains:
                yield from _check_shared_memory(pod, route, container)
            if pod.kind not in ("Deployment", "StatefulSet", "DaemonSet"):
                yield from _check_outputs(pod, container, commands, trains)


def _commands(pod: Pod, route: Route, container: Mapping[str, Any]) -> list[Command]:
    """Return what a container runs: its words, or the script that it hands to a shell."""
    line, known, variables = pod.document.line, dict[str, str](), dict[str, list[Word]]()
    for index, variable in enumerate(mappings(container, "env")):
        name = str(variable.get("name"))
        known[name] = (
            pods.expand(str(variable["value"]), known) if "value" in variable else shell.UNKNOWN
        )
        variables[name] = [Word(known[name], line((*route, "env", index, "value")))]
    words = [
        Word(pods.expand(str(item), known), line((*route, key, index)))
        for key in ("command", "args")
        for index, item in enumerate(pods.items(container, key))
    ]
    for flag, script in pairwise(words[:5]):
        if re.fullmatch("-[a-z]*c", flag.text) and re.fullmatch("(ba|da|z|a)?sh", words[0].program):
            # The text of a `|` block begins on the line after its mark.
            found = shell.parse(script.text, known, script.line + ("\n" in script.text)).commands
            return [_with_env_lines(command, variables) for command in found]
    return [Command(words[0].line, words, False, variables)] if words else []


def _with_env_lines(command: Command, env: Mapping[str, list[Word]]) -> Command:
    """Give the variables that a script has not changed their lines in the container's `env`."""
    kept = (name for name in env if command.variables[name][:1] == [Word(env[name][0].text, 0)])
    return replace(command, variables={**command.variables, **{name: env[name] for name in kept}})


def _mounts(pod: Pod, container: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return each mounted volume, by its path."""
    volumes = {str(volume.get("name")): volume for volume in mappings(pod.spec, "volumes")}
    return {
        posixpath.normpath(str(mount.get("mountPath"))): volumes.get(str(mount.get("name")), {})
        for mount in mappings(container, "volumeMounts")
    }


def _check_shared_memory(pod: Pod, route: Route, container: Mapping[str, Any]) -> Iterator[Fault]:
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


def _check_gpus(pod: Pod, route: Route, container: Mapping[str, Any]) -> Iterator[Fault]:
    requests = dig(container, "resources", "requests")
    for name, request in requests.items() if isinstance(requests, dict) else ():
        limit = dig(container, "resources", "limits", name)
        if re.search("/.*(gpu|mig|a100|h100)", name) and units.quantity(request) != units.quantity(
            limit
        ):
            said = (
                f"The request for {name} is {request}, and its limit is "
                f"{'missing' if limit is None else limit}"
            )
            fix = "A GPU can't be overcommitted. Make them equal, or give the limit alone."
            yield Fault(
                pod.document.line((*route, "resources", "requests", name)), "gpu-request", said, fix
            )


def _amount(container: Mapping[str, Any], name: str) -> float:
    sides = (dig(container, "resources", side, name) for side in ("limits", "requests"))
    return next((amount for amount in map(units.quantity, sides) if amount is not None), 0)


def _check_launch(
    pod: Pod, container: Mapping[str, Any], commands: list[Command], site: Site
) -> Iterator[Fault]:
    for command in commands:
        if (
            not (found := torchrun.find(command))
            or command.nested
            or (container.get("envFrom") and not found[1].get("nnodes"))
        ):
            continue
        word, given = found
        # Pods that each train alone are a sweep, and an operator sets torchrun's options itself.
        if pod.kind == "Job" and (nodes := given.get("nnodes")) and nodes.text != "1":
            if pod.count > 1 or "JOB_COMPLETION_INDEX" in str(container):
                yield from torchrun.check_nodes(word, given, pod.count)
        elif pod.kind == "PyTorchJob" and pod.count > 1:
            if given.get("nnodes"):
                faults = torchrun.check_nodes(word, given, pod.count)
                yield from (fault for fault in faults if fault.code == "node-count")
            address = given.get("rdzv-endpoint", "master-addr")
            if address and torchrun.is_loopback(address):
                yield torchrun.loopback(address, pod.count)
        gpus = int(_amount(container, site.gpu_resource))
        if gpus and (pod.kind in ("Job", "Pod") or given.get("nproc-per-node")):
            yield from torchrun.check_gpus(word, given, gpus)


def _check_sleep(commands: list[Command]) -> Iterator[Fault]:
    idle = all(
        command.words[0].program in ("sleep", "true", ":", "echo", "date") for command in commands
    )
    working = [n for n, command in enumerate(commands) if _WORKS.search(command.words[0].program)]
    for command in commands[max(working, default=0) :]:  # a sleep before the work is a wait
        text = " ".join(word.text for word in command.words)
        nap = re.fullmatch(r"(?:\S*/)?sleep (inf\w*|([0-9.]{1,12})([smhd]?))", text)
        long = nap and (
            not nap[2]
            or nap[3] in ("h", "d")
            or (units.quantity(nap[2]) or 0) * (60 if nap[3] == "m" else 1) >= 600
        )
        if (
            long
            or (nap and idle and command.nested)
            or re.fullmatch(r"(\S*/)?tail -[fF] /dev/null", text)
        ):
            fix = (
                "It holds its GPUs and never completes, and sites ban that. Run the work as "
                "the command. To look around, use a Pod."
            )
            yield Fault(command.line, "job-sleeps", "This Job idles", fix, "warning")


def _outputs(
    commands: list[Command], folder: str | None, trains: bool
) -> Iterator[tuple[Word, str]]:
    """Yield each place that is named as an output, and its path from `folder` if that is known."""
    for command in commands:
        words, places = command.words, list[tuple[str, Word]]()
        if words[0].text == "cd" and len(words) > 1:
            folder = posixpath.join(folder or shell.UNKNOWN, words[1].text)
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


def _check_outputs(
    pod: Pod, container: Mapping[str, Any], commands: list[Command], trains: bool
) -> Iterator[Fault]:
    if len(pod.containers) > 1 or any(
        command.words[0].program in _UPLOADERS for command in commands
    ):
        return  # something may copy them out
    if (
        not any(_WORKS.search(word.program) for each in commands for word in each.words[:2])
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
        unknown = "$" in path or path.startswith("/dev/") or (lasting and not path.startswith("/"))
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


def _check_claims(pod: Pod, claims: Mapping[str, tuple[Document, Route, Any]]) -> Iterator[Fault]:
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


def _check_limits(pod: Pod, site: Site) -> Iterator[Fault]:
    names = {
        "gpus_per_node": site.gpu_resource,
        "cpus_per_node": "cpu",
        "memory_per_node": "memory",
    }
    first, line = pod.containers[0][0], pod.document.line
    asked: dict[str, float | None] = {"nodes": pod.count}
    routes = {"nodes": pod.count_route, "time": (*pod.route, "activeDeadlineSeconds")}
    for key, name in names.items():
        asked[key] = sum(_amount(container, name) for _, container in pod.containers) / (
            2**20 if name == "memory" else 1
        )
        side = "limits" if dig(pod.containers[0][1], "resources", "limits", name) else "requests"
        routes[key] = (*first, "resources", side, name)
    asked["time"] = units.quantity(pod.spec.get("activeDeadlineSeconds"))
    if asked["time"] is None:
        asked["time"], routes["time"] = (
            units.quantity(dig(pod.owner, "spec", "activeDeadlineSeconds")),
            ("spec", "activeDeadlineSeconds"),
        )
    for key, said in limits.exceeded(asked, site.limits):
        yield Fault(line(routes[key]), "site-limit", said, "Ask for less.")
    for key, said in limits.exceeded(asked, site.bare_pod_limits) if pod.kind == "Pod" else ():
        yield Fault(
            line(routes[key]),
            "site-limit",
            f"{said} for a bare Pod",
            "Ask for less, or make it a Job.",
        )
    for route, container in pod.containers if (most := site.max_limit_over_request) else ():
        for name in ("cpu", "memory"):
            request = units.quantity(dig(container, "resources", "requests", name))
            if most and request and _amount(container, name) > request * most * (1 + 1e-9):
                said = (
                    f"The {name} limit is over {most:g} times the request, which the site forbids"
                )
                yield Fault(
                    line((*route, "resources", "limits", name)),
                    "site-limit",
                    said,
                    "Request what you will use.",
                )
