"""One Kubernetes object against the API that it names, offline."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

import jsonschema
from kubernetes_validate import utils

from distlab.jobs.lint import operators
from distlab.jobs.lint.fault import Fault, not_followed
from distlab.jobs.pods import Pod, dig, mappings
from distlab.jobs.yaml_file import Document, Route

#: By a pattern for "apiVersion kind": what to use instead.
_REMOVED = {
    r"elastic\.pytorch\.org/.* ElasticJob": "an Indexed Job, or a PyTorchJob with elasticPolicy",
    r"kubeflow\.org/v1(alpha|beta)\d (PyTorch|TF|MPI)Job": "kubeflow.org/v1",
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
    if version != version.lower() and not re.search("[$<{]", version):
        said = f"API versions are in lower case, so no cluster serves {version}"
        yield Fault(line, "schema", said, f"Write {version.lower()}.")
        return
    if served := [
        name for name in operators.schemas() if name.lower().endswith(f" {kind.lower()}")
    ]:
        yield from _check_operators_kind(document, route, value, served)
        return
    unknown = not_followed(line, f"it has no schema for {kind} of {version}")
    if not re.fullmatch(r"([a-z.0-9]{1,60}/)?\w{1,20} \w{1,60}", f"{version} {kind}"):
        yield unknown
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
        else:
            yield unknown
    except utils.ValidationError as error:
        yield _explain(document, (*route, *error.absolute_path), error)
    else:
        yield from _check_name(document, route, value)
        yield from _check_job(document, route, value)


def _check_operators_kind(
    document: Document, route: Route, value: Any, served: list[str]
) -> Iterator[Fault]:
    if (name := f"{value['apiVersion']} {value['kind']}") not in served:
        line, known = document.line((*route, "apiVersion")), " or ".join(served)
        yield Fault(line, "schema", f"No operator serves {name}", f"Use {known}.")
        return
    value = _without_nulls(value)
    validator = jsonschema.Draft7Validator(operators.schemas()[name])
    errors = list(validator.iter_errors(value.get("spec", {})))
    yield from (
        _explain(document, (*route, "spec", *error.absolute_path), error) for error in errors
    )
    yield from _check_name(document, route, value)
    if errors or "spec" not in value:
        return
    yield from operators.check(document, route, value)
    for index, job in enumerate(value["spec"].get("replicatedJobs", ())):
        place = *route, "spec", "replicatedJobs", index, "template"
        yield from _validate(document, place, "batch/v1 Job", job["template"].get("spec", {}))


def _validate(document: Document, route: Route, kind: str, spec: Any) -> Iterator[Fault]:
    """Check the `spec` at this route as that of one of Kubernetes' own kinds."""
    version, _, name = kind.partition(" ")
    plain = {"apiVersion": version, "kind": name, "metadata": {"name": "a"}, "spec": spec}
    try:
        utils.validate(_without_nulls(plain), utils.latest_version(), strict=True)
    except utils.ValidationError as error:
        yield _explain(document, (*route, *error.absolute_path), error)


def check_pod(pod: Pod) -> Iterator[Fault]:
    """Find the faults in a pod that the schema of its Job does not catch."""
    line = pod.document.line
    if pod.kind in ("PyTorchJob", "TFJob", "MPIJob"):
        yield from _validate(pod.document, pod.route[:-1], "v1 Pod", pod.spec)
    elif pod.kind not in ("Pod", "Job", "CronJob", "Deployment", "JobSet"):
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
        nearest = difflib.get_close_matches(str(wrong), keys, n=1)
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
    name = str(dig(value, "metadata", "name") or "")
    plain = value["kind"] in ("Job", "Pod", "Service", "Deployment", "PersistentVolumeClaim")
    plain |= value["kind"] in ("PyTorchJob", "MPIJob", "JobSet", "TrainJob")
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
