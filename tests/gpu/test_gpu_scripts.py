"""The course's scripts, `distlab train` and the workloads, on GPUs."""

import json
import re
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
from cells import ROOT, why_not

import distlab
from distlab.machine import horovod_build
from distlab.training import StopRequest
from distlab.workloads import loop, scoring
from distlab.workloads.settings import NAMES, Settings

SCRIPTS = ROOT / "workspace/scripts"


def test_the_solutions_work_under_plain_nccl(run_script, gpus):
    said = run_script(min(gpus, 2), Path(__file__).with_name("lessons_on_nccl.py"))
    assert "Every answer ran." in said


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("train_ddp.py --samples=512 --epochs=1", "test accuracy"),
        ("train_horovod.py --samples=512", "last loss"),
        ("train_elastic.py folder --samples=256 --epochs=1", ""),
        ("train_own.py --data=table.csv --steps=3 --checkpoint=saved", "step 3: loss"),
        ("train_profiled.py --nsys", ""),
    ],
)
def test_a_script_trains_on_gpus(command, says, run_script, gpus):
    script, *arguments = command.split()
    if "horovod" in script and (problem := horovod_build.problem()):
        pytest.skip(problem)
    Path("table.csv").write_text("x,class\n" + "0.5,1\n-0.5,0\n" * 40)
    said = run_script(min(gpus, 2), SCRIPTS / script, *arguments)
    assert says in said
    assert "runs on the CPU" not in said or "Horovod has no NCCL" in said
    assert "elastic" not in script or list(Path("folder/checkpoints").glob("*/manifest.json"))


def train(settings, ranks):
    def work():
        return loop.train(settings, distlab.device(), StopRequest(), distlab.log, nullcontext())

    return distlab.launch(work, ranks=ranks, device="cuda").results[0]


@pytest.mark.parametrize("name", NAMES)
def test_a_workload_trains_resumes_and_loads_on_the_cpu(name, gpus, pretending):
    if problem := why_not(name):
        pytest.skip(problem)
    settings = Settings(name, max_steps=2, quick=True, checkpoint="saved")
    result = train(settings, min(gpus, 2))
    assert (result.device, result.gpu_shared, result.metric.is_measured) == ("cuda", False, True)
    if name == "fashion" or not pretending:
        assert train(replace(settings, max_steps=3), 1).steps_this_run == 1
        assert scoring.evaluate("saved").metric.is_measured


@pytest.mark.real
@pytest.mark.parametrize("name", ["fashion", "trees", "gpt"])
def test_the_medium_size_trains(name):
    result = train(Settings(name, max_steps=8, quick=True, size="medium"), 1)
    assert result.metric.is_measured
    assert result.peak_memory_mb > 10


def test_ranks_that_share_a_gpu_say_so(gpus):
    result = train(Settings("trees", max_steps=1, quick=True), gpus + 1)
    assert re.search(r"\w \(shared\)$", result.hardware)


NODES = """
import os, runpy
os.environ.update(LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
if os.environ["RANK"] == "1":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
runpy.run_module("distlab", run_name="__main__")
"""
TRAIN = ["train", "trees", "--quick", "--max-steps=1", "--result=result.json"]


def test_train_uses_the_gpus_under_a_launcher(run_script, gpus):
    run_script(min(gpus, 2), "distlab", *TRAIN, module=True)
    assert json.loads(Path("result.json").read_text())["device"] == "cuda"


def test_if_one_node_has_no_gpu_all_take_the_cpu_or_all_fail(run_script, capfd):
    Path("nodes.py").write_text(NODES)
    assert run_script(2, "nodes.py", *TRAIN).count("so this runs on the CPU") == 1
    assert json.loads(Path("result.json").read_text())["device"] == "cpu"
    with pytest.raises(distlab.RunFailed):
        run_script(2, "nodes.py", *TRAIN, "--device=cuda")
    assert "This run asks for GPUs" in capfd.readouterr().err
