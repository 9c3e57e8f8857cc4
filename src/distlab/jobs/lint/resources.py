"""A pod's requests and limits: as Kubernetes reads them, and as the site allows them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from distlab.jobs import limits, units
from distlab.jobs.lint.fault import Fault
from distlab.jobs.pods import Pod, dig, mappings
from distlab.jobs.spec import Site
from distlab.jobs.yaml_file import Document, Route

_QUANTITY = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?|.*[$<{].*")
_GPU = re.compile("/.*(gpu|mig|a100|h100)")
_QUANTITIES = ("requests", "limits", "minResources")


def check_quantities(document: Document, route: Route, value: Any) -> Iterator[Fault]:
    """Check every amount in an object. The schema takes any text for one."""
    parts = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    for key, part in parts:
        is_amount = key == "sizeLimit" or (
            route[-1:] and route[-1] in _QUANTITIES and isinstance(key, str)
        )
        if is_amount and isinstance(part, str | int | float):
            yield from _check_quantity(str(key), str(part), document.line((*route, key)))
        elif key not in ("data", "metadata", "runtimePatches"):
            yield from check_quantities(document, (*route, key), part)


def _check_quantity(name: str, text: str, line: int) -> Iterator[Fault]:
    if not _QUANTITY.fullmatch(text):
        meant = re.fullmatch(r"([0-9.]+) *([KMGT])i?B?", text, re.IGNORECASE)
        fix = f"Write {meant[1]}{meant[2].upper()}i." if meant else "Write it as in 4Gi, 500m or 2."
        yield Fault(line, "quantity", f"{text} is no Kubernetes quantity", fix)
    elif name != "cpu" and re.fullmatch(r"[0-9]{1,5}m", text) and not _GPU.search(name):
        said = f"{text} is {text[:-1]} thousandths of a byte"
        yield Fault(line, "quantity", said, f"Write {text[:-1]}Mi.")
    elif name == "memory" and re.fullmatch("[0-9]{1,4}", text) and int(text):
        yield Fault(line, "quantity", f"A bare {text} is in bytes", "Add a unit: Mi or Gi.")
    elif _GPU.search(name) and (units.quantity(text) or 0) % 1:
        yield Fault(line, "quantity", "A GPU can't be divided", "Ask for a whole number.")


def check_requests(pod: Pod, route: Route, container: Mapping[str, Any]) -> Iterator[Fault]:
    requests = dig(container, "resources", "requests")
    for name, request in requests.items() if isinstance(requests, dict) else ():
        limit = dig(container, "resources", "limits", name)
        line = pod.document.line((*route, "resources", "requests", name))
        said = f"The request for {name} is {request}, and its limit is {limit or 'missing'}"
        asked, most = units.quantity(request), units.quantity(limit)
        if _GPU.search(str(name)) and asked != most:
            fix = "A GPU can't be overcommitted. Make them equal, or give the limit alone."
            yield Fault(line, "gpu-request", said, fix)
        elif asked is not None and most is not None and asked > most:
            yield Fault(line, "quantity", said, "A request can't be larger than its limit.")


def has_gpus(pod: Pod) -> bool:
    asked = (
        dig(each, "resources", side)
        for each in mappings(pod.spec, "containers")
        for side in _QUANTITIES
    )
    return any(_GPU.search(str(name)) for each in asked if isinstance(each, dict) for name in each)


def amount(container: Mapping[str, Any], name: str) -> float:
    sides = (dig(container, "resources", side, name) for side in ("limits", "requests"))
    return next((amount for amount in map(units.quantity, sides) if amount is not None), 0)


def check_limits(pod: Pod, site: Site) -> Iterator[Fault]:
    names = {
        "gpus_per_node": site.gpu_resource,
        "cpus_per_node": "cpu",
        "memory_per_node": "memory",
    }
    first, line = pod.containers[0][0], pod.document.line
    asked: dict[str, float | None] = {"nodes": pod.count}
    routes = {"nodes": pod.count_route, "time": (*pod.route, "activeDeadlineSeconds")}
    for key, name in names.items():
        asked[key] = sum(amount(container, name) for _, container in pod.containers) / (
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
            if most and request and amount(container, name) > request * most * (1 + 1e-9):
                said = (
                    f"The {name} limit is over {most:g} times the request, which the site forbids"
                )
                yield Fault(
                    line((*route, "resources", "limits", name)),
                    "site-limit",
                    said,
                    "Request what you will use.",
                )
