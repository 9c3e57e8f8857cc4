"""Checks for the lab on Kubernetes. Each manifest meets the real schema and the linter, offline."""

import posixpath
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import yaml

from distlab.core.findings import BadInput
from distlab.course.labs import texts
from distlab.grading.exercise import Exercise, Mistake, Seen, wrong_type
from distlab.jobs import pods, units, yaml_file
from distlab.jobs.lint import torchrun
from distlab.jobs.lint.shell import Command, Word
from distlab.jobs.pods import dig, mappings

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


def _object(value: Any, function: str, kind: str, name: str) -> dict[str, Any]:
    text = texts.linted(value, function, "your manifest")
    found = [document.value for document in yaml_file.parse(text, "your manifest", typed=True)]
    matching = [document for document in found if dig(document, "kind") == kind]
    if len(matching) != 1:
        kinds = ", ".join(str(dig(document, "kind")) for document in found)
        raise Mistake("wrong-kind", f"It holds: {kinds}.", f"This exercise wants one {kind}.")
    if (called := dig(matching[0], "metadata", "name")) != name:
        hint = f"Other objects find it by its name, which must be {name}."
        raise Mistake("wrong-name", f"Its metadata.name is {called!r}.", hint)
    return matching[0]


def judge_claim(seen: list[Seen]) -> None:
    claim = _object(seen[0].text, "claim", "PersistentVolumeClaim", "work")
    if "ReadWriteMany" not in (modes := pods.items(claim, "spec", "accessModes")):
        hint = "Once means one node. Pods on several nodes must all write here."
        raise Mistake("access-mode", f"Its access modes are {modes}.", hint)
    size = dig(claim, "spec", "resources", "requests", "storage")
    if (amount := units.quantity(size)) != 5 * 2**30:
        said = (
            f"To Kubernetes, {size} is {amount:,.10g} bytes." if amount else f"It asks for {size}."
        )
        raise Mistake("size", said, "A gibibyte is Gi. G is 10⁹ bytes, and m is a thousandth.")


def _training_container(job: dict[str, Any]) -> dict[str, Any]:
    """Return the container, if it still does what the broken Job set out to do."""
    pod = dig(job, "spec", "template", "spec")
    container = (mappings(pod, "containers") or [{}])[0]
    line = " ".join(pods.command(container))
    if not all(words in line for words in ("distlab train fashion", "--checkpoint", "--result")):
        hint = "Keep `distlab train fashion`, with its --checkpoint and --result."
        raise Mistake("work-removed", f"The command is now: {line[:200]}", hint)
    if units.quantity(dig(container, "resources", "limits", "nvidia.com/gpu")) != 1:
        hint = "Give nvidia.com/gpu a limit of 1."
        raise Mistake("gpu-removed", "A pod no longer gets one GPU.", hint)
    claims = {
        volume.get("name")
        for volume in mappings(pod, "volumes")
        if dig(volume, "persistentVolumeClaim", "claimName") == "work"
    }
    mounts = [mount for mount in mappings(container, "volumeMounts") if mount.get("name") in claims]
    if not mounts:
        hint = "A volume appears twice, by one name: under volumes, and under volumeMounts."
        raise Mistake("claim-removed", "The container does not mount the claim `work`.", hint)
    words = line.replace("=", " ").split()
    for flag, place in pairwise(words):
        path = posixpath.join(container.get("workingDir", "/"), place)
        inside = any(path.startswith(f"{mount['mountPath'].rstrip('/')}/") for mount in mounts)
        if flag in ("--checkpoint", "--result") and not inside and "://" not in place:
            said = f"{flag} {place} is not on the claim's volume."
            raise Mistake("output-outside-volume", said, f"Write under {mounts[0]['mountPath']}.")
    return container


def judge_mended_job(seen: list[Seen]) -> None:
    _training_container(_object(seen[0].text, "mended_job", "Job", "fashion"))


def judge_service(seen: list[Seen]) -> None:
    spec = dig(_object(seen[0].text, "service", "Service", "workers"), "spec")
    if dig(spec, "clusterIP") != "None":
        said = "This Service has one address of its own, which leads to any of the pods."
        raise Mistake("not-headless", said, "Set clusterIP to the word None, with a capital N.")
    selector, labels = dig(spec, "selector") or {}, ("job-name", "batch.kubernetes.io/job-name")
    if not selector or any(
        key not in labels or value != "fashion" for key, value in selector.items()
    ):
        hint = "A pod must have every label of the selector. A Job's pods have job-name."
        raise Mistake("selector", f"The selector {selector} matches none of the pods.", hint)


def _launch(container: dict[str, Any], index: int) -> torchrun.Options | None:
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
    found = torchrun.find(Command(0, [Word(word, 0) for word in words], False, variables))
    return found[1] if found else None


def judge_indexed_job(seen: list[Seen]) -> None:
    job = _object(seen[0].text, "indexed_job", "Job", "fashion")
    container, spec = _training_container(job), job["spec"]
    if (counts := (spec.get("completions", 1), spec.get("parallelism", 1))) != (2, 2):
        said = "It has completions: {} and parallelism: {}.".format(*counts)
        raise Mistake("pod-count", said, "Ranks must run together: make both numbers 2.")
    if spec.get("completionMode") != "Indexed":
        said = "The pods get random names, and no numbers."
        raise Mistake("not-indexed", said, "Set completionMode in the Job's spec.")
    if dig(spec, "template", "spec", "subdomain") != "workers":
        said = "fashion-0.workers would not resolve."
        raise Mistake("no-subdomain", said, "The pod's subdomain must be the Service's name.")
    first, second = (_launch(container, index) for index in (0, 1))
    if not first or not second or first.number("nnodes") != 2:
        said = "Each pod would train alone."
        raise Mistake("trains-alone", said, "Run torchrun with --nnodes=2, not --standalone.")
    if [word.text for word in first.rest[:1]] == ["distlab"] and not first.get(
        "no-python", "m", "module"
    ):
        said = "torchrun would look for a Python script called distlab."
        raise Mistake("no-python", said, "Keep --no-python.")
    address = first.get("rdzv-endpoint", "master-addr")
    host = address.text if address else ""
    host = host.partition(":")[0] if first.get("rdzv-endpoint") else host
    if host.split(".")[:2] != ["fashion-0", "workers"]:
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
    if (grace := pod.get("terminationGracePeriodSeconds", 30)) != 25:
        hint = "Set terminationGracePeriodSeconds in the pod's spec."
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
        raise Mistake("counts-as-failure", "A pre-emption would count against the Job.", hint)
    if (limit := spec.get("backoffLimit", 6)) != 20:
        hint = "When one pod goes, its peer fails too, and that counts. Set backoffLimit."
        raise Mistake("backoff", f"The Job gives up after {limit} failures.", hint)


_JUDGES: dict[str, Callable[[list[Seen]], None]] = {
    "claim": judge_claim,
    "mended_job": judge_mended_job,
    "service": judge_service,
    "indexed_job": judge_indexed_job,
    "preemption_patch": judge_preemption_patch,
}
EXERCISES = {name: Exercise(texts.observe, judge) for name, judge in _JUDGES.items()}
