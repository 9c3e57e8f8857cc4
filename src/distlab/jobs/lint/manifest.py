"""The mistakes that people make in Kubernetes manifests."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from distlab.jobs import pods, units
from distlab.jobs.lint import containers, launchers, pod_launches, resources, schema, volumes
from distlab.jobs.lint.fault import Fault, in_every_reading
from distlab.jobs.lint.shell import Command
from distlab.jobs.pods import Pod, dig
from distlab.jobs.spec import Site
from distlab.jobs.yaml_file import Document, Route

_TRAINS = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|horovodrun|deepspeed|accelerate|train(\w*\.py)?"
)
_WORKERS = re.compile(r"(?i)(?:workers|-j)[= ]+(?!0\b)\S|nccl")


def check(documents: Sequence[Document], site: Site) -> Iterator[Fault]:
    claims, services = {}, []
    for document in documents:
        for route, value in pods.objects(document):
            yield from schema.check(document, route, value)
            yield from resources.check_quantities(document, route, value)
            if dig(value, "kind") == "PersistentVolumeClaim":
                claims[str(dig(value, "metadata", "name"))] = document, route, value
            elif dig(value, "kind") == "Service":
                services.append(value)
    for pod in (pod for document in documents for pod in pods.find(document)):
        yield from schema.check_pod(pod)
        yield from volumes.check_claims(pod, claims)
        yield from resources.check_limits(pod, site)
        for route, container in pod.containers:
            yield from resources.check_requests(pod, route, container)
            yield from in_every_reading(
                script.slips_or(
                    _check_commands(pod, route, container, script.commands, services, site)
                )
                for script in containers.readings(pod, route, container)
            )


def _check_commands(
    pod: Pod,
    route: Route,
    container: Mapping[str, Any],
    commands: list[Command],
    services: Sequence[Any],
    site: Site,
) -> Iterator[Fault]:
    yield from pod_launches.check(pod, container, commands, services, site)
    if pod.kind in ("Job", "CronJob", "PyTorchJob") and len(pod.containers) == 1:
        yield from _check_sleep(commands)
    trains = pod.kind == "PyTorchJob" and container.get("name") == "pytorch"
    trains |= any(_TRAINS.fullmatch(word.program) for each in commands for word in each.words[:4])
    trains |= any(map(launchers.find, commands))
    if pod.kind == "TrainJob":
        return  # its volumes are its runtime's
    if pod.kind == "MPIJob":  # its launcher only starts the workers, and theirs is its command
        trains = "Worker" in pod.route and len(pod.containers) == 1
    words = " ".join(word.text for each in commands for word in each.words)
    if trains and (resources.has_gpus(pod) or _WORKERS.search(words)):
        yield from volumes.check_shared_memory(pod, route, container)
    if pod.kind not in ("Deployment", "StatefulSet", "DaemonSet", "MPIJob"):
        yield from volumes.check_outputs(pod, container, commands, trains)


def _check_sleep(commands: list[Command]) -> Iterator[Fault]:
    idle = all(
        command.words[0].program in ("sleep", "true", ":", "echo", "date") for command in commands
    )
    working = [
        n for n, command in enumerate(commands) if volumes.WORKS.search(command.words[0].program)
    ]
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
