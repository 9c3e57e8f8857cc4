"""One Kubernetes object against the API that it names, offline."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

from kubernetes_validate import utils

from distlab.jobs.lint.fault import Fault
from distlab.jobs.pods import Pod, dig, mappings
from distlab.jobs.yaml_file import Document, Route

#: By a pattern for "apiVersion kind": what to use instead.
_REMOVED = {
    r"elastic\.pytorch\.org/.* ElasticJob": "an Indexed Job, or a PyTorchJob with elasticPolicy",
    r"kubeflow\.org/v1(alpha|beta)\d (PyTorch|TF)Job": "kubeflow.org/v1",
    r"batch/v(1beta1|2alpha1) .*": "batch/v1",
    r"extensions/v1beta1 (Ingress|NetworkPolicy)": "networking.k8s.io/v1",
    r"networking\.k8s\.io/v1beta1 Ingress.*": "networking.k8s.io/v1",
    r"(extensions|policy)/v1beta1 PodSecurityPolicy": "Pod Security Admission",
    r"(extensions/v1beta1|apps/v1beta[12]) .*": "apps/v1",
    r"policy/v1beta1 .*": "policy/v1",
    r"autoscaling/v2beta[12] .*": "autoscaling/v2",
    r"(apiextensions|rbac\.authorization|scheduling)\.k8s\.io/v1beta1 .*": "v1 of that group",
    r"storage\.k8s\.io/v1beta1 (StorageClass|CSI.*)": "storage.k8s.io/v1",
}


def check(document: Document, route: Route, value: Any) -> Iterator[Fault]:
    version, kind = dig(value, "apiVersion"), dig(value, "kind")
    if not isinstance(version, str) or not isinstance(kind, str):
        yield Fault(
            document.line(route), "schema", "This object lacks apiVersion or kind", "Give it both."
        )
        return
    line = document.line((*route, "apiVersion"))
    for pattern, instead in _REMOVED.items():
        if re.fullmatch(pattern, f"{version} {kind}"):
            yield Fault(
                line,
                "removed-api",
                f"No current cluster serves {kind} from {version}",
                f"Use {instead}.",
            )
            return
    if not re.fullmatch(r"([a-z.0-9]{1,60}/)?v\w{1,20} \w{1,60}", f"{version} {kind}"):
        return
    try:
        utils.validate(_without_nulls(value), utils.latest_version(), strict=True)
    except utils.SchemaNotFoundError:
        if "." not in version:  # any other group may belong to an operator
            yield Fault(
                line,
                "schema",
                f"{version} has no kind {kind}",
                "A Job is in batch/v1, a Deployment in apps/v1, and a Pod, Service or claim in v1.",
            )
    except utils.ValidationError as error:
        yield _explain(document, (*route, *error.absolute_path), error)
    else:
        yield from _check_name(document, route, value)
        yield from _check_job(document, route, value)


def check_pod(pod: Pod) -> Iterator[Fault]:
    """Find the faults in a pod that the schema of its Job does not catch."""
    line = pod.document.line
    if pod.kind in ("PyTorchJob", "TFJob", "MPIJob", "JobSet"):
        plain = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": pod.spec}
        try:
            utils.validate(_without_nulls(plain), utils.latest_version(), strict=True)
        except utils.ValidationError as error:
            yield _explain(pod.document, (*pod.route[:-1], *error.absolute_path), error)
    elif pod.kind not in ("Pod", "Job", "CronJob", "Deployment"):
        return  # others add volumes of their own
    volumes = [volume.get("name") for volume in mappings(pod.spec, "volumes")]
    for route, container in pod.containers:
        for index, mount in enumerate(mappings(container, "volumeMounts")):
            if (name := mount.get("name")) not in volumes:
                said, fix = f"There is no volume called {name}", "Use a name from `volumes`."
                yield Fault(line((*route, "volumeMounts", index)), "schema", said, fix)
    for index, mapping in enumerate(mappings(pod.spec, "tolerations")):
        if mapping.get("operator") == "Exists" and mapping.get("value"):
            said, fix = "A toleration with Exists takes no value", "Remove one of the two."
            yield Fault(line((*pod.route, "tolerations", index)), "schema", said, fix)


def _without_nulls(value: Any) -> Any:
    """Drop the keys that have no value, which the API server takes as absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(part) for key, part in value.items() if part is not None}
    return [_without_nulls(part) for part in value] if isinstance(value, list) else value


def _explain(document: Document, route: Route, error: Any) -> Fault:
    if error.validator == "additionalProperties":
        keys = error.schema.get("properties", {})
        wrong = next(key for key in error.instance if key not in keys)
        nearest = difflib.get_close_matches(wrong, keys, n=1)
        fix = f"Did you mean {nearest[0]}?" if nearest else "Is it indented to the right level?"
        return Fault(
            document.line((*route, wrong)), "schema", f"There is no field {wrong!r} here", fix
        )
    wants_text = error.validator == "type" and "string" in error.validator_value
    wants_text &= not isinstance(error.instance, dict | list)
    fix = (
        "Put quotes around it, or YAML makes it a number or a boolean."
        if wants_text
        else "`kubectl explain` describes each field."
    )
    if error.validator == "type" and "array" in error.validator_value:
        fix = "Write a list: [value], or each item on a line that begins with a dash."
    said = " ".join(error.message.replace(", 'null'", "").split())
    where = next((key for key in reversed(route) if isinstance(key, str)), "this")
    return Fault(document.line(route), "schema", f"{where}: {said[-150:]}", fix)


def _check_name(document: Document, route: Route, value: Any) -> Iterator[Fault]:
    name = dig(value, "metadata", "name") or ""
    plain = value["kind"] in ("Job", "Pod", "Service", "Deployment", "PersistentVolumeClaim")
    # With $, < or { it is a template, to be filled in later.
    if plain and not re.fullmatch(r"([a-z0-9]([a-z0-9.-]*[a-z0-9])?)?|.*[$<{].*", name):
        line = document.line((*route, "metadata", "name"))
        yield Fault(line, "schema", f"{name!r} can't be a name", "Use only a-z, 0-9 and -.")


def _check_job(document: Document, route: Route, value: Any) -> Iterator[Fault]:
    """Find the common faults that the schema allows and the API server refuses."""
    if value["kind"] != "Job":
        return
    policy = dig(value, "spec", "template", "spec", "restartPolicy")
    allowed = ("Never",) if dig(value, "spec", "podFailurePolicy") else ("Never", "OnFailure")
    if policy not in allowed:
        line = document.line((*route, "spec", "template", "spec", "restartPolicy"))
        yield Fault(
            line,
            "schema",
            f"This Job's pods can't have restartPolicy {policy or 'Always, the default'}",
            "Use Never or OnFailure." if allowed[1:] else "With a podFailurePolicy, use Never.",
        )
