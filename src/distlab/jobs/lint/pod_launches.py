"""Whether the launchers in a manifest's pods can count, find and tell apart their nodes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from distlab.jobs.lint import launchers, rendezvous, resources, shell
from distlab.jobs.lint.fault import Fault, not_followed
from distlab.jobs.lint.launchers import Launch
from distlab.jobs.lint.shell import Command
from distlab.jobs.lint.words import Word
from distlab.jobs.pods import Pod, dig, mappings
from distlab.jobs.spec import Site

#: These operators give torchrun its options, as PET_ variables, and this one its ranks on a node.
_SET_BY_OPERATOR = {"PyTorchJob": ("nprocPerNode",), "TrainJob": ("trainer", "numProcPerNode")}
_INDEX = "$(JOB_COMPLETION_INDEX)"


def check(
    pod: Pod,
    container: Mapping[str, Any],
    commands: Sequence[Command],
    services: Sequence[Any],
    site: Site,
) -> Iterator[Fault]:
    launches = list(filter(None, map(launchers.find, commands)))
    for command in () if launches else commands:
        if shell.is_opaque(command.words):
            yield not_followed(command.line, "it runs another script, or a command in a variable")
        elif pod.kind == "MPIJob":
            yield from _check_slots(pod, command)
        elif pod.count > 1 and pod.kind in ("Job", "JobSet"):
            for address in command.variables.get("MASTER_ADDR", ())[:1]:
                yield from _check_name(pod, address, services)
    if (
        not commands
        and pod.count > 1
        and pod.kind in ("Job", "JobSet")
        and len(pod.containers) == 1
    ):
        yield not_followed(pod.document.line(pod.route), "the image's own command starts the pods")
    for launch in launches:
        yield from rendezvous.check_values(launch)
        if launch.command.nested:
            if pod.count > 1:
                yield not_followed(launch.word.line, "the launcher is inside a condition or a loop")
            continue
        if pod.kind in _SET_BY_OPERATOR:
            launch = _with_operator(pod, launch)
            yield from _check_under_operator(pod, launch)
        elif container.get("envFrom") and not launch.options.get("nnodes"):
            yield not_followed(launch.word.line, "torchrun's options may come from `envFrom`")
            continue
        elif pod.kind in ("Job", "JobSet"):
            yield from _check_job(pod, launch, container, services)
        if gpus := int(resources.amount(container, site.gpu_resource)):
            yield from rendezvous.check_gpus(launch, gpus)


def _check_job(
    pod: Pod, launch: Launch, container: Mapping[str, Any], services: Sequence[Any]
) -> Iterator[Fault]:
    given = launch.options
    address = given.get("rdzv-endpoint", "master-addr")
    # Pods that each train alone are a sweep. A single Job may be one node of several.
    is_meant_alone = given.number("nnodes") == 1 or not given.get("nnodes")
    if is_meant_alone and (not address or rendezvous.is_loopback(address)):
        return
    if pod.count == 1 and "JOB_COMPLETION_INDEX" not in str(container):
        return
    nodes = pod.own_count if given.number("nnodes") == pod.own_count else pod.count
    yield from rendezvous.check_count(launch, nodes)
    yield from rendezvous.check_meeting(launch, pod.own_count, _INDEX)
    if address and pod.count > 1:
        yield from _check_name(pod, address, services)


def _with_operator(pod: Pod, launch: Launch) -> Launch:
    keys = "spec", *_SET_BY_OPERATOR[pod.kind]
    if (ranks := dig(pod.owner, *keys)) is None:
        ranks = dig(pod.owner, *(keys := ("spec", "elasticPolicy", "nProcPerNode")))
    line = pod.document.line((*pod.owner_route, *keys))
    inherited = (
        {"nproc-per-node": Word(str(ranks), line)} if launch.name == "torchrun" and ranks else {}
    )
    values = inherited | dict(launch.options.values)
    return replace(launch, options=replace(launch.options, values=values, complete=False))


def _check_under_operator(pod: Pod, launch: Launch) -> Iterator[Fault]:
    given = launch.options
    if given.get("nnodes") and (pod.count > 1 or pod.kind == "PyTorchJob"):
        yield from rendezvous.check_count(launch, pod.count)
    if pod.count == 1:
        return
    address = given.get("standalone", "rdzv-endpoint", "master-addr")
    is_master = pod.own_count == 1 and "Master" in pod.route  # which may well listen on itself
    if address and (given.get("standalone") or (rendezvous.is_loopback(address) and not is_master)):
        yield rendezvous.loopback(address, pod.count)
    is_static = not given.get("rdzv-backend") and not dig(pod.owner, "spec", "elasticPolicy")
    if given.get("node-rank") and pod.own_count > 1 and is_static:
        yield from rendezvous.check_node_rank(launch, pod.own_count, "$(PET_NODE_RANK)")


def _check_slots(pod: Pod, command: Command) -> Iterator[Fault]:
    if command.words[0].program not in ("mpirun", "mpiexec", "horovodrun"):
        return
    spec, words = pod.owner.get("spec"), command.words
    workers = dig(spec, "mpiReplicaSpecs", "Worker", "replicas")
    slots = dig(spec, "slotsPerWorker") or 1
    if not isinstance(workers, int) or not isinstance(slots, int):
        return
    slots *= workers + bool(dig(spec, "runLauncherAsWorker"))
    asked = next((b for a, b in pairwise(words) if a.text in ("-np", "-n", "--np")), None)
    own_hosts = any(re.match("--?(oversubscribe|H|host)", word.text) for word in words)
    if asked and (asked.number or 0) > slots and not own_hosts:
        said = f"{words[0].program} starts {asked.text} ranks, and the workers have {slots} slots"
        yield Fault(
            asked.line, "node-count", said, "Make it the workers' replicas × slotsPerWorker."
        )


def _check_name(pod: Pod, address: Word, services: Sequence[Any]) -> Iterator[Fault]:
    """Check an address that names one of these pods, such as train-0.train."""
    host, _, domain = address.text.partition(":")[0].partition(".")
    domain, spec = domain.partition(".")[0], pod.owner.get("spec")
    is_service = not domain and any(dig(each, "metadata", "name") == host for each in services)
    if is_service or not re.fullmatch(r"[a-z][\w-]*-[0-9]+", host) or not Word(domain, 0).known:
        return
    if re.search("[$<{]", pod.name) or not dig(pod.owner, "metadata", "name"):
        return
    if pod.kind == "JobSet":
        names = [
            re.escape(f"{pod.name}-{job.get('name')}") + "-[0-9]+-[0-9]+"
            for job in mappings(spec, "replicatedJobs")
        ]
        subdomain, first = dig(spec, "network", "subdomain") or pod.name, "NAME-JOB-0-0"
        is_off = dig(spec, "network", "enableDNSHostnames") is False
        why = "`enableDNSHostnames` is off" if is_off else ""
    else:
        names, subdomain, first = (
            [f"{re.escape(pod.name)}-[0-9]+"],
            pod.spec.get("subdomain"),
            f"{pod.name}-0",
        )
        why = _why_unnamed(pod, str(subdomain or ""), services)
    if not re.fullmatch("|".join(names), host):
        if not domain or domain != subdomain:
            return  # it may be another job's
        why = f"the first pod is called {first}"
    elif subdomain and domain != subdomain:
        why = why or f"a pod's name ends in its subdomain, .{subdomain}"
    if why:
        fix = (
            "A pod has the name JOB-INDEX.SUBDOMAIN if the Job is Indexed, its pods set "
            "`subdomain`, and a headless Service of that name selects them."
        )
        said = f"{host}{'.' * bool(domain)}{domain} never resolves: {why}"
        yield Fault(
            address.line, "unknown-host", said, fix, "warning" if "in this file" in why else "error"
        )


def _why_unnamed(pod: Pod, subdomain: str, services: Sequence[Any]) -> str:
    if dig(pod.owner, "spec", "completionMode") != "Indexed":
        return "the Job is not Indexed"
    if not subdomain:
        return "the pods have no `subdomain`, and so no headless Service names them"
    service = next((each for each in services if dig(each, "metadata", "name") == subdomain), None)
    if service is None:
        return f"no headless Service in this file is called {subdomain}"
    if dig(service, "spec", "clusterIP") != "None":
        return f"the Service {subdomain} is not headless: it lacks `clusterIP: None`"
    labels = dig(pod.owner, "spec", "template", "metadata", "labels")
    labels = {"job-name": pod.name, "batch.kubernetes.io/job-name": pod.name} | (
        labels if isinstance(labels, dict) else {}
    )
    selector = dig(service, "spec", "selector")
    own = (
        {key: value for key, value in selector.items() if "completion-index" not in str(key)}
        if isinstance(selector, dict)
        else {}
    )
    selects = own and all(labels.get(key) == value for key, value in own.items())
    return "" if selects else f"the Service {subdomain} does not select these pods"
