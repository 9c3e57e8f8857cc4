"""Rendered manifests, and the lab's, on a real Kubernetes with our own image."""

import json
import re
import time

import pytest
import yaml
from cluster import IMAGE, started

from distlab.jobs import loading, rendering, spec
from distlab.workloads.suite.report import read_result
from support import ROOT, reference_data, rendered_examples, solution_namespace
from watched import LOUD, STUCK, assert_explained, shared_fault

pytestmark = pytest.mark.systems


@pytest.fixture(scope="module")
def cluster(systems):
    with started(systems) as running:
        yield running


def example(**changes):
    values = loading.read(ROOT / "workspace/jobs/fashion-quick.yaml")[0].value
    return spec.Job.model_validate(values | {"image": IMAGE} | changes)


def apply(cluster, job, step="train"):
    cluster.apply(rendering.render(job, spec.Site(), "kubernetes", step))


def running_pod(cluster, job, index):
    selector = f"job-name={job},batch.kubernetes.io/job-completion-index={index}"
    (pod,) = cluster.get("pods", "-l", selector, "--field-selector=status.phase=Running")["items"]
    return pod["metadata"]["name"]


def test_the_api_server_accepts_every_rendered_manifest(cluster):
    for kind in ("pytorchjob", "trainjob"):
        crd = reference_data(f"kubernetes/{kind}-crd.yaml").read_text()
        cluster.kubectl("create", "-f", "-", text=crd)
        cluster.wait(lambda name=kind: name in cluster.kubectl("api-resources", check=False), "")
    cluster.kubectl("create", "namespace", "my-namespace")
    # No pod is admitted until its namespace has one.
    for space in ("default", "my-namespace"):
        cluster.wait(
            lambda namespace=space: cluster.get("serviceaccounts", "-n", namespace)["items"], ""
        )
    manifests = [
        text for name, (_, text) in rendered_examples().items() if not name.endswith("slurm")
    ]
    for name in ("2 $(x)\n'a'", "no", "x" * 200):
        job = example(name=name, nodes="2-3", env={"A": "no", "B": "1\n$(A)"})
        manifests += [
            rendering.render(job, spec.Site(), target) for target in rendering.TARGETS[1:]
        ]
    strictly = (
        "create",
        "--dry-run=server",
        "--validate=strict",
        "--warnings-as-errors",
        "-f",
        "-",
    )
    for manifest in manifests:
        assert cluster.kubectl(*strictly, text=manifest).count("created") == manifest.count(
            "\nkind:"
        )
    with pytest.raises(AssertionError, match="minReplica"):
        cluster.kubectl(*strictly, text=manifests[-2].replace("minReplicas", "minReplica"))
    with pytest.raises(AssertionError, match="numNode"):
        cluster.kubectl(*strictly, text=manifests[-1].replace("numNodes", "numNode"))


def own_script(cluster, name, text, **keys):
    (volume := cluster.volume(name)).joinpath("train.py").write_text(text)
    job = spec.Job(name=name, command="train.py", image=IMAGE, memory_per_node="1G", **keys)
    # Both pods must fit on this machine.
    return volume, re.sub(
        r"cpu: \d+", "cpu: 200m", rendering.render(job, spec.Site(), "kubernetes")
    )


@pytest.mark.parametrize("fault", LOUD)
def test_a_shared_fault_is_explained_in_two_pods(cluster, fault):
    name, keys = f"fault{LOUD.index(fault)}", {"nodes": "2", "ranks_per_node": 2}
    volume, manifest = own_script(cluster, name, shared_fault(fault)[0], watch="journals", **keys)
    cluster.apply(manifest)

    def has_an_outcome():
        failed = cluster.get("job", name)["status"].get("failed")
        return failed or STUCK in cluster.logs(f"job-name={name}")

    cluster.wait(has_an_outcome, f"app={name}")
    finding = assert_explained(fault, volume / "journals")
    assert all(place.host == f"{name}-{place.rank // 2}" for place in finding.locations)
    cluster.kubectl("delete", "job,service", "-l", f"app={name}")


OUTLASTS_ONE_ATTEMPT = """
import pathlib, time
if not (began := pathlib.Path("began")).exists():
    began.touch()
    time.sleep(600)
"""


def test_a_pod_that_is_out_of_time_is_not_counted_as_failed_and_a_crash_is(cluster):
    ends = {}
    for name, text in (
        ("excused", OUTLASTS_ONE_ATTEMPT),
        ("counted", OUTLASTS_ONE_ATTEMPT),
        ("crashes", "1 / 0"),
    ):
        time_limit = "10m" if name == "crashes" else "40s"
        _, manifest = own_script(cluster, name, text, time=time_limit, checkpoints="saved")
        manifest = manifest.replace("backoffLimit: 6", "backoffLimit: 0")
        cluster.apply(
            manifest.replace(
                "values: [75]", "values: [99]" if name == "counted" else "values: [75]"
            )
        )
        ends[name] = None

    def all_have_ended():
        for name in ends:
            conditions = cluster.get("job", name)["status"].get("conditions", [])
            ends[name] = next(
                (each["reason"] for each in conditions if each["type"] in ("Complete", "Failed")),
                None,
            )
        return all(ends.values())

    cluster.wait(all_have_ended, "role=worker")
    exceeded = "BackoffLimitExceeded"
    assert ends == {"excused": "CompletionsReached", "counted": exceeded, "crashes": exceeded}


def test_pods_stage_train_survive_a_deletion_and_infer(cluster):
    command = "distlab train fashion --quick --max-steps 1500 --batch-size 32 --result result.json"
    volume, job = cluster.volume("fixed"), example(command=command)
    apply(cluster, job, "stage")
    cluster.wait_for_job("fashion-stage")
    assert len(list(volume.glob("data/**/*.gz"))) == 4
    apply(cluster, job)
    cluster.wait(
        lambda: list(volume.glob("checkpoints/fashion-quick/*/manifest.json")), "app=fashion"
    )
    cluster.kubectl("delete", "pod", running_pod(cluster, "fashion", 1))
    cluster.wait_for_job("fashion")
    said = cluster.logs("job-name=fashion")
    stopped = re.search(r"Stopped by SIGTERM at step (\d+)", said)[1]
    assert f"Resumed at step {stopped} " in said

    apply(cluster, job, "infer")
    done = ("pod/fashion-infer", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=300s")
    cluster.kubectl("wait", *done)
    trained, inferred = (
        json.loads((volume / name).read_text()) for name in ("result.json", "inference.json")
    )
    assert (trained["ranks"], trained["steps_this_run"]) == (2, 1500 - int(stopped))
    assert inferred["weights_sha256"] == trained["weights_sha256"]
    assert inferred["metric"]["value"] > inferred["metric"]["baseline"]


def test_an_elastic_job_goes_on_without_pod_0_and_takes_its_replacement(cluster):
    command = "distlab train fashion --quick --max-steps 9999999 --checkpoint-every 20"
    volume = cluster.volume("elastic")
    apply(cluster, example(name="elastic", nodes="1-2", command=command))

    def trains_on(ranks):
        since = time.time()

        def saved():
            manifests = volume.glob("checkpoints/fashion-quick/*/manifest.json")
            try:
                fresh = [path.read_text() for path in manifests if path.stat().st_mtime > since]
            except FileNotFoundError:
                return False
            return len(fresh) > 1 and all(line.count(".distcp") == ranks for line in fresh)

        cluster.wait(saved, "app=elastic")

    trains_on(2)
    survivor = running_pod(cluster, "elastic", 1)
    cluster.kubectl("cordon", "node1")  # as if no node could be had
    try:
        cluster.kubectl("delete", "pod", running_pod(cluster, "elastic", 0))
        trains_on(1)
    finally:
        cluster.kubectl("uncordon", "node1")
    trains_on(2)
    assert running_pod(cluster, "elastic", 1) == survivor
    cluster.kubectl("delete", "job,service,deployment", "-l", "app=elastic", "--cascade=foreground")


@pytest.mark.parametrize("name", ["trees", "forecast", "cartpole"])
def test_a_workload_runs_to_completion_from_its_job_file(cluster, name):
    job = loading.load_job(ROOT / f"workspace/jobs/{name}.yaml").model_copy(update={"image": IMAGE})
    volume = cluster.volume(name)
    if job.stage:
        apply(cluster, job, "stage")
        cluster.wait_for_job(f"{name}-stage")
    apply(cluster, job)
    cluster.wait_for_job(name)
    result = read_result(json.loads((volume / f"{name}.json").read_text()))
    print(f"{name} on {result.ranks} pods: {result.metric}")
    assert (result.ranks, result.metric.beats_baseline) == (2, True)
    assert str(result.metric) in cluster.logs(f"job-name={name}")


def test_the_labs_solution_trains_on_real_pods(cluster):
    answers = solution_namespace(
        "11_kubernetes", "claim", "service", "indexed_job", "preemption_patch", "merged"
    )
    job = answers["merged"](
        *(yaml.safe_load(answers[name]()) for name in ("indexed_job", "preemption_patch"))
    )
    job["spec"]["template"]["spec"]["containers"][0]["image"] = IMAGE
    job["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "250m"}
    # A GPU and a pool, in name only.
    gpus = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "2"}}})
    cluster.kubectl("patch", "node", "node1", "--subresource=status", "-p", gpus)
    cluster.kubectl("label", "node", "node1", "cloud.google.com/gke-spot=true")
    cluster.kubectl("delete", "job", "fashion", "--ignore-not-found", "--cascade=foreground")
    volume = cluster.volume("lab")
    for manifest in (answers["claim"](), answers["service"]()):
        cluster.apply(json.dumps(yaml.safe_load(manifest)))
    cluster.apply(json.dumps(job))
    cluster.wait_for_job("fashion")
    assert json.loads((volume / "fashion.json").read_text())["ranks"] == 2
