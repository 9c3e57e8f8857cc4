"""The kinds that operators add to Kubernetes: their fields, and their webhooks' rules."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from distlab.jobs.lint.fault import Fault
from distlab.jobs.pods import dig, mappings
from distlab.jobs.yaml_file import Document, Route

_ROLES = {
    "PyTorchJob": ("pytorchReplicaSpecs", "Master", "Worker"),
    "MPIJob": ("mpiReplicaSpecs", "Launcher", "Worker"),
}
_RESERVED = re.compile("PET_(NNODES|NPROC_PER_NODE|NODE_RANK|MASTER_ADDR|MASTER_PORT)")


@cache
def schemas() -> dict[str, Any]:
    """Return the JSON Schema of each kind's `spec`, by "apiVersion kind"."""
    listed = yaml.safe_load(Path(__file__).with_name("kinds.yaml").read_bytes())
    return {name: _as_schema(fields) for name, fields in listed.items()}


def _as_schema(fields: Any) -> dict[str, Any]:
    if isinstance(fields, str):
        return {"enum": fields.split("|")} if "|" in fields else {"type": fields}
    if isinstance(fields, list):
        return {"type": "array", "items": _as_schema(fields[0])}
    if "*" in fields:
        return {"type": "object", "additionalProperties": _as_schema(fields["*"])}
    return {
        "type": "object",
        "properties": {key.rstrip("!"): _as_schema(part) for key, part in fields.items()},
        "required": [key[:-1] for key in fields if key.endswith("!")],
        "additionalProperties": False,
    }


def check(document: Document, route: Route, value: Any) -> Iterator[Fault]:
    """Find what an operator refuses in an object whose fields are sound."""
    for keys, said, fix in _refusals(value["kind"], value["spec"]):
        yield Fault(document.line((*route, "spec", *keys)), "operator", said, fix)


def _refusals(kind: str, spec: Any) -> Iterator[tuple[Route, str, str]]:
    if kind in _ROLES:
        yield from _of_roles(kind, spec)
    if (elastic := spec.get("elasticPolicy")) is not None:
        least, most = elastic.get("minReplicas"), elastic.get("maxReplicas")
        workers = dig(spec, "pytorchReplicaSpecs", "Worker", "replicas")
        if dig(spec, "pytorchReplicaSpecs", "Worker") is None:
            yield ("elasticPolicy",), "An elastic job needs a Worker", "Add one, with replicas."
        elif None not in (least, most) and least > most:
            yield ("elasticPolicy", "minReplicas"), "minReplicas is over maxReplicas", "Swap them."
        elif (
            None not in (least, workers)
            and workers < least
            and "Master" not in spec["pytorchReplicaSpecs"]
        ):
            said = f"torchrun waits for {least} workers, and there are {workers}"
            yield ("elasticPolicy", "minReplicas"), said, "Raise the workers' replicas."
        if "nprocPerNode" in spec and "nProcPerNode" in elastic:
            said = "The operator refuses nprocPerNode together with elasticPolicy's nProcPerNode"
            yield ("elasticPolicy", "nProcPerNode"), said, "Keep the one in `spec`."
    for index, variable in enumerate(mappings(spec, "trainer", "env")):
        if _RESERVED.fullmatch(variable["name"]):
            said = f"The operator sets {variable['name']}, and refuses a TrainJob that does"
            yield ("trainer", "env", index), said, "Use numNodes and numProcPerNode."


def _of_roles(kind: str, spec: Any) -> Iterator[tuple[Route, str, str]]:
    key, leader, worker = _ROLES[kind]
    if kind == "MPIJob" and leader not in spec[key]:
        yield (key,), "An MPIJob needs a Launcher", "Add one, which runs mpirun."
    for role, replicas in spec[key].items():
        if str(role).capitalize() not in (leader, worker):
            yield (key, role), f"A {kind} has no role {role}", f"Use {leader} and {worker}."
        elif str(role).capitalize() == leader and replicas.get("replicas", 1) != 1:
            yield (key, role, "replicas"), f"There must be one {leader}", "Add workers instead."
        elif kind == "PyTorchJob" and replicas.get("replicas", 1) < 1:
            yield (key, role, "replicas"), f"There must be a {worker}", "Or leave the role out."
        containers = mappings(replicas, "template", "spec", "containers")
        place = key, role, "template", "spec", "containers"
        if kind == "PyTorchJob" and all(each.get("name") != "pytorch" for each in containers):
            said = f"The operator needs a container called pytorch, and {role} has none"
            yield (*place, 0, "name"), said, "Give the training's container that name."
        for index, container in enumerate(containers):
            if not container.get("image"):
                yield (*place, index), "This container has no image", "Give it one."
