"""Checks for the lab on Kubernetes. Each manifest meets the real schema and the linter, offline."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import yaml

from distlab.core.findings import BadInput
from distlab.course.labs import texts
from distlab.grading import Exercise, Mistake, Seen
from distlab.grading.exercise import wrong_type
from distlab.jobs import pods, units, yaml_file
from distlab.jobs.lint import launchers
from distlab.jobs.lint.options import Options
from distlab.jobs.lint.shell import Command
from distlab.jobs.lint.words import Word
from distlab.jobs.pods import dig, mappings

#: An answer may be one object of several, so the checks judge how its pods meet, and lint does not.
_OF_THE_MEETING = ("unknown-host", "node-rank", "unset-variable", "loopback-address")
_SPOT = "cloud.google.com/gke-spot"
#: What the learner's patch is laid over.
_PLAIN_JOB = """
apiVersion: batch/v1
kind: Job
metadata: {name: fashion}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: distlab}]
"""


@dataclass(frozen=True)
class _Run:
    """The training run that an exercise asks for, with the names of its objects."""

    job: str = "fashion"
    service: str = "workers"
    claim: str = "work"
    workload: str = "fashion"
    outputs: tuple[str, ...] = ("--checkpoint", "--result")
    pods: int = 2
    limits: tuple[tuple[str, str], ...] = (("nvidia.com/gpu", "1"),)


def _object(value: Any, function: str, kind: str, name: str | None = None) -> dict[str, Any]:
    text = texts.linted(value, function, "your manifest", own=_OF_THE_MEETING)
    found = [document.value for document in yaml_file.parse(text, "your manifest", typed=True)]
    matching = [document for document in found if dig(document, "kind") == kind]
    if len(matching) != 1:
        kinds = ", ".join(str(dig(document, "kind")) for document in found)
        raise Mistake("wrong-kind", f"It holds: {kinds}.", f"This exercise wants one {kind}.")
    called = dig(matching[0], "metadata", "name")
    if not called or name not in (None, called):
        hint = f"Other objects find it by its name{f', which must be {name}' if name else ''}."
        raise Mistake("wrong-name", f"The {kind}'s metadata.name is {called!r}.", hint)
    return matching[0]


def _require_shared(claim: dict[str, Any], wanted: str) -> None:
    if "ReadWriteMany" not in (modes := pods.items(claim, "spec", "accessModes")):
        hint = "Once means one node. Pods on several nodes must all write here."
        raise Mistake("access-mode", f"Its access modes are {modes}.", hint)
    size = dig(claim, "spec", "resources", "requests", "storage")
    if (amount := units.quantity(size)) != units.quantity(wanted):
        said = f"To Kubernetes, {size} is {amount:,.10g} bytes." if amount else f"It has {size}."
        raise Mistake("size", said, "A gibibyte is Gi. G is 10⁹ bytes, and m is a thousandth.")


def judge_claim(seen: list[Seen]) -> None:
    _require_shared(_object(seen[0].text, "claim", "PersistentVolumeClaim", "work"), "5Gi")


def _training_container(job: dict[str, Any], run: _Run) -> dict[str, Any]:
    """Return the container, if it does the run's work with the run's resources."""
    pod = dig(job, "spec", "template", "spec")
    container = (mappings(pod, "containers") or [{}])[0]
    line, work = " ".join(pods.command(container)), f"distlab train {run.workload}"
    if not all(words in line for words in (work, *run.outputs)) or not container.get("image"):
        hint = f"It needs its image, and `{work}` with {' and '.join(run.outputs)}."
        raise Mistake("work-removed", f"The command is now: {line[:200]}", hint)
    for resource, wanted in run.limits:
        limit = dig(container, "resources", "limits", resource)
        if units.quantity(limit) != units.quantity(wanted):
            said, name = f"A pod's limit of {resource} is {limit}.", "gpu" in resource
            raise Mistake("gpu-removed" if name else "limit", said, f"It should be {wanted}.")
    if not (
        dig(pod, "securityContext", "fsGroup") or dig(pod, "securityContext", "runAsUser") == 0
    ):
        said = "The image's user could not write to a new volume."
        raise Mistake("no-permission", said, "The pod's securityContext can name a group for it.")
    claims = {
        volume.get("name")
        for volume in mappings(pod, "volumes")
        if dig(volume, "persistentVolumeClaim", "claimName") == run.claim
    }
    mounts = [mount for mount in mappings(container, "volumeMounts") if mount.get("name") in claims]
    if not mounts:
        hint = "A volume appears twice, by one name: under volumes, and under volumeMounts."
        raise Mistake("claim-removed", f"The container does not mount `{run.claim}`.", hint)
    words = line.replace("=", " ").split()
    for flag, place in pairwise(words):
        path = posixpath.join(container.get("workingDir", "/"), place)
        inside = any(f"{path}/".startswith(f"{each['mountPath'].rstrip('/')}/") for each in mounts)
        if flag in run.outputs and not inside and "://" not in place:
            said = f"{flag} {place} is not on the claim's volume."
            raise Mistake("output-outside-volume", said, f"Write under {mounts[0]['mountPath']}.")
    launch = _launch(container, 0)
    program = [word.text for word in launch.rest[:1]] if launch else []
    if launch and program == ["distlab"] and not launch.get("no-python", "m", "module"):
        said = "torchrun would look for a Python script called distlab."
        raise Mistake("no-python", said, "It needs --no-python.")
    return container


def judge_mended_job(seen: list[Seen]) -> None:
    _training_container(_object(seen[0].text, "mended_job", "Job", "fashion"), _Run())


def _require_headless(service: dict[str, Any], job: str, labels: dict[str, str]) -> None:
    if dig(service, "spec", "clusterIP") != "None":
        said = "This Service has one address of its own, which leads to any of the pods."
        raise Mistake("not-headless", said, "Set clusterIP to the word None, with a capital N.")
    selector = dig(service, "spec", "selector") or {}
    labels = labels | {"job-name": job, "batch.kubernetes.io/job-name": job}
    if not selector or any(labels.get(key) != value for key, value in selector.items()):
        hint = "A pod must have every label of the selector. A Job's pods have job-name."
        raise Mistake("selector", f"The selector {selector} matches none of the pods.", hint)


def judge_service(seen: list[Seen]) -> None:
    _require_headless(_object(seen[0].text, "service", "Service", "workers"), "fashion", {})


def _launch(container: dict[str, Any], index: int) -> Options | None:
    """Return torchrun's options in one pod."""
    known = {"JOB_COMPLETION_INDEX": str(index)}
    for variable in mappings(container, "env"):
        source = str(dig(variable, "valueFrom", "fieldRef", "fieldPath"))
        value = str(index) if "job-completion-index" in source else str(variable.get("value", "$?"))
        known[str(variable.get("name"))] = pods.expand(value, known)
    words = [pods.expand(word, known) for word in pods.command(container)]
    if words[0].rpartition("/")[2] in ("sh", "bash"):
        words = " ".join(words).replace("\\\n", " ").replace('"', "").split()
        for name, value in known.items():
            words = [
                word.replace(f"${{{name}}}", value).replace(f"${name}", value) for word in words
            ]
    variables = {name: [Word(value, 0)] for name, value in known.items()}
    found = launchers.find(Command([Word(word, 0) for word in words], variables))
    return found.options if found and found.name == "torchrun" else None


def judge_indexed_job(seen: list[Seen]) -> None:
    _require_one_world(_object(seen[0].text, "indexed_job", "Job", "fashion"), _Run())


def _require_one_world(job: dict[str, Any], run: _Run) -> None:
    container, spec = _training_container(job, run), job["spec"]
    if (counts := (spec.get("completions", 1), spec.get("parallelism", 1))) != (run.pods,) * 2:
        said = "It has completions: {} and parallelism: {}.".format(*counts)
        raise Mistake("pod-count", said, f"All {run.pods} pods must run together.")
    if spec.get("completionMode") != "Indexed":
        said = "The pods get random names, and no numbers."
        raise Mistake("not-indexed", said, "Set completionMode in the Job's spec.")
    if dig(spec, "template", "spec", "subdomain") != run.service:
        said = f"{run.job}-0.{run.service} would not resolve."
        raise Mistake("no-subdomain", said, "The pod's subdomain must be the Service's name.")
    first, second = (_launch(container, index) for index in (0, 1))
    if not first or not second or first.number("nnodes") != run.pods:
        said = "Each pod would train alone."
        raise Mistake("trains-alone", said, "torchrun must know how many nodes there are.")
    address = first.get("rdzv-endpoint", "master-addr")
    host = address.text if address else ""
    host = host.partition(":")[0] if first.get("rdzv-endpoint") else host
    if host.split(".")[:2] != [f"{run.job}-0", run.service]:
        hint = "A pod's name is JOB-INDEX.SERVICE, and they meet at the first pod."
        raise Mistake("address", f"The pods would meet at {host!r}.", hint)
    backend, rank = first.get("rdzv-backend"), first.get("node-rank")
    numbered = (first.number("node-rank"), second.number("node-rank")) == (0, 1)
    if not numbered and not (backend and backend.text == "c10d"):
        said = f"Both pods would start torchrun with the node rank {rank.text if rank else 0}."
        hint = "No shell reads the command. Kubernetes replaces $(NAME), in round brackets."
        raise Mistake("node-rank", said, hint)


def _merged(base: Any, patch: Any) -> Any:
    if not isinstance(base, dict) or not isinstance(patch, dict):
        return patch
    return base | {key: _merged(base.get(key), value) for key, value in patch.items()}


def _patched(text: Any) -> dict[str, Any]:
    if not isinstance(text, str):
        raise wrong_type(text, "preemption_patch", "the patch's text")
    hint = "A patch has the shape of the Job: it begins with `spec:`."
    try:
        found = yaml_file.parse(texts.unindented(text), "your patch", typed=True)
    except BadInput as error:
        raise Mistake("unreadable", str(error), hint) from None
    if len(found) != 1 or not isinstance(dig(found[0].value, "spec"), dict):
        raise Mistake("unreadable", "The patch has no spec.", hint)
    whole = yaml.safe_dump(_merged(yaml.safe_load(_PLAIN_JOB), found[0].value), sort_keys=False)
    return _object(whole, "preemption_patch", "Job", "fashion")["spec"]


def _tolerates(toleration: dict[str, Any]) -> bool:
    exists = toleration.get("operator") == "Exists"
    return (
        toleration.get("key", _SPOT if exists else None) == _SPOT
        and (exists or toleration.get("value") == "true")
        and toleration.get("effect", "NoSchedule") == "NoSchedule"
    )


def judge_preemption_patch(seen: list[Seen]) -> None:
    spec = _patched(seen[0].text)
    pod = spec["template"]["spec"]
    if not any(map(_tolerates, mappings(pod, "tolerations"))):
        hint = "Add a toleration with the taint's key, value and effect."
        raise Mistake("not-tolerated", "The cheap nodes would turn these pods away.", hint)
    required = dig(
        pod, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"
    )
    if dig(pod, "nodeSelector", _SPOT) != "true" and _SPOT not in str(required):
        hint = "A toleration only permits. A nodeSelector insists."
        raise Mistake("not-selected", "The pods may still land on full-price nodes.", hint)
    if (grace := pod.get("terminationGracePeriodSeconds", 30)) not in range(15, 26):
        hint = "It needs enough for a save, and no more than the cloud allows."
        raise Mistake("grace", f"A pod has {grace} s from SIGTERM to SIGKILL.", hint)
    rules = mappings(spec, "podFailurePolicy", "rules")
    actions = [
        rule.get("action")
        for rule in rules
        for condition in mappings(rule, "onPodConditions")
        if condition.get("type") == "DisruptionTarget" and condition.get("status", "True") == "True"
    ]
    if actions[:1] != ["Ignore"]:
        hint = "Give podFailurePolicy a rule that ignores the condition DisruptionTarget."
        raise Mistake("counts-as-failure", "A preemption would count against the Job.", hint)
    if (limit := spec.get("backoffLimit", 6)) < 20:
        hint = "When one pod goes, its peer fails too, and that counts. Set backoffLimit."
        raise Mistake("backoff", f"The Job gives up after {limit} failures.", hint)


def judge_training_run(seen: list[Seen]) -> None:
    kinds = ("Job", "Service", "PersistentVolumeClaim")
    job, service, claim = found = [_object(seen[0].text, "training_run", kind) for kind in kinds]
    job_name, service_name, claim_name = (each["metadata"]["name"] for each in found)
    limits = ("nvidia.com/gpu", "8"), ("cpu", "64"), ("memory", "512Gi")
    _require_shared(claim, "2Ti")
    _require_headless(service, job_name, dig(job, "spec", "template", "metadata", "labels") or {})
    run = _Run(job_name, service_name, claim_name, "gpt", ("--checkpoint",), pods=4, limits=limits)
    _require_one_world(job, run)
    if (limit := job["spec"].get("backoffLimit", 6)) < 10:
        raise Mistake("backoff", f"The Job tries again only {limit} times.", "See backoffLimit.")


_JUDGES: dict[str, Callable[[list[Seen]], None]] = {
    "claim": judge_claim,
    "mended_job": judge_mended_job,
    "service": judge_service,
    "indexed_job": judge_indexed_job,
    "preemption_patch": judge_preemption_patch,
    "training_run": judge_training_run,
}
EXERCISES = {name: Exercise(texts.observe, judge) for name, judge in _JUDGES.items()}
