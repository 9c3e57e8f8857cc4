"""Find the pods in anybody's manifest. It may be wrong in any way, so no type is assumed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from distlab.jobs.yaml_file import Document, Route


@dataclass(frozen=True)
class Pod:
    """A pod's spec, and the object that owns it.

    `count` is of all the object's pods that run at once, and `own_count` of those with this spec.
    """

    document: Document
    owner: Mapping[str, Any]
    owner_route: Route
    route: Route
    spec: Mapping[str, Any]
    count: int
    own_count: int
    count_route: Route

    @property
    def kind(self) -> str:
        return str(self.owner.get("kind"))

    @property
    def name(self) -> str:
        return str(dig(self.owner, "metadata", "name") or self.kind)

    @property
    def containers(self) -> list[tuple[Route, Mapping[str, Any]]]:
        listed = enumerate(self.spec["containers"])
        return [
            ((*self.route, "containers", n), container)
            for n, container in listed
            if isinstance(container, dict)
        ]


def dig(value: Any, *keys: str | int) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def items(value: Any, *keys: str) -> list[Any]:
    return found if isinstance(found := dig(value, *keys), list) else []


def mappings(value: Any, *keys: str) -> list[dict[str, Any]]:
    return [item for item in items(value, *keys) if isinstance(item, dict)]


def command(container: Mapping[str, Any]) -> list[str]:
    return [str(word) for key in ("command", "args") for word in items(container, key)]


def expand(text: str, known: Mapping[str, str]) -> str:
    """Expand as Kubernetes does: $(NAME) becomes its value if it has one, and $$ becomes $."""
    return re.sub(
        r"\$\$|\$\((\w+)\)", lambda match: known.get(match[1], match[0]) if match[1] else "$", text
    )[:100_000]


def objects(document: Document) -> Iterator[tuple[Route, Any]]:
    if dig(document.value, "kind") == "List":
        yield from ((("items", n), item) for n, item in enumerate(items(document.value, "items")))
    else:
        yield (), document.value


def find(document: Document) -> Iterator[Pod]:
    for route, owner in objects(document):
        if dig(owner, "kind") == "TrainJob":
            yield from _of_train_job(document, route, owner)
            continue
        specs = list(_specs(dig(owner, "spec"), (*route, "spec"), (1, route)))
        for spec_route, spec, (own, count_route) in specs:
            total = sum(count for _, _, (count, _) in specs)
            yield Pod(document, owner, route, spec_route, spec, total, own, count_route)


def _of_train_job(document: Document, route: Route, owner: Any) -> Iterator[Pod]:
    """Describe a TrainJob's trainer as the pod that its runtime makes of it."""
    if not isinstance(trainer := dig(owner, "spec", "trainer"), dict):
        return
    place = *route, "spec", "trainer"
    lines = {
        (
            *place,
            "containers",
            0,
            *(
                key.replace("resourcesPerNode", "resources") if isinstance(key, str) else key
                for key in known[len(place) :]
            ),
        ): line
        for known, line in document.lines.items()
        if known[: len(place)] == place
    }
    spec = {"containers": [trainer | {"resources": trainer.get("resourcesPerNode")}]}
    count = nodes if isinstance(nodes := trainer.get("numNodes"), int) else 1
    extended = replace(document, lines={**document.lines, **lines})
    yield Pod(extended, owner, route, place, spec, count, count, (*place, "numNodes"))


def _specs(
    value: Any, route: Route, count: tuple[int, Route]
) -> Iterator[tuple[Route, Any, tuple[int, Route]]]:
    if mappings(value, "containers"):
        yield route, value, count
    elif isinstance(value, dict):
        for key in ("replicas", "parallelism"):
            if isinstance(number := value.get(key), int):
                most = value.get("completions")
                number = min(number, most) if isinstance(most, int) else number
                count = count[0] * number, (*route, key)  # a JobSet has replicas of a Job
        for key, inner in value.items():
            yield from _specs(inner, (*route, key), count)
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _specs(inner, (*route, index), count)
