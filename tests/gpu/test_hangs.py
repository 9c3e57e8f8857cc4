"""Diagnosis under real NCCL, with the programs in hangs.toml."""

import json
import subprocess
import sys
import tomllib
from dataclasses import asdict
from pathlib import Path

import pytest

import distlab

pytestmark = pytest.mark.gpus(2)

PROGRAMS = tomllib.loads(Path(__file__).with_name("hangs.toml").read_text())
PRELUDE = f"""\
import os, distlab, torch, torch.distributed as dist
rank, LARGE = int(os.environ["RANK"]), 1 << 27
torch.cuda.set_device(device := distlab.device())
if not dist.is_initialized(): dist.init_process_group("nccl")
{PROGRAMS["shared"]}
def host(n=1): return torch.ones(n)
def compute(seconds): torch.cuda._sleep(int(seconds * 1.5e9))
{PROGRAMS["warm_up"]}
"""
SECONDS = 90


def launch(path):
    """Return the findings of a launch, which has Gloo beside NCCL."""

    def work():
        exec(compile(path.read_text(), str(path), "exec"), {})

    try:
        findings = distlab.launch(work, ranks=2, device="cuda", timeout=SECONDS).findings
    except distlab.RunFailed as failure:
        findings = failure.findings
    return [asdict(finding) for finding in findings]


def run_script(path):
    """Return the findings of `distlab run`, where the script chooses plain NCCL."""
    report = path.with_suffix(".json")
    options = ["-n", "2", "--timeout", str(SECONDS), "--report", report]
    subprocess.run([sys.executable, "-m", "distlab", "run", *options, path])
    return json.loads(report.read_text())["findings"]


@pytest.mark.parametrize("name", PROGRAMS["faults"])
def test_a_hang_is_explained(name, gpus, tmp_path):
    fault = PROGRAMS["faults"][name]
    (path := tmp_path / "train.py").write_text(source := PRELUDE + fault["source"])
    (finding,) = (run_script if "backend" in fault else launch)(path)
    assert finding["code"] == fault["code"], finding
    assert [
        words for words in fault["says"] if words not in finding["message"] + finding["fix"]
    ] == []
    marked = {n for n, line in enumerate(source.splitlines(), 1) if line.endswith("# <-")}
    assert marked <= {location["line"] for location in finding["locations"]}


def test_a_slow_healthy_program_is_left_in_peace(gpus, tmp_path, capsys):
    (path := tmp_path / "train.py").write_text(PRELUDE + PROGRAMS["healthy"])
    assert launch(path) == []
    assert "deadlock" not in capsys.readouterr().err


@pytest.mark.parametrize("call", ["send", "recv"])
def test_first_messages_that_cross_are_explained(call, gpus, tmp_path, monkeypatch):
    monkeypatch.setenv("COLD", "1")
    (path := tmp_path / "train.py").write_text(f"{PRELUDE}dist.{call}(gpu(LARGE), peer)\n")
    (finding,) = launch(path)
    assert finding["code"] == "deadlock", finding
    assert "batch_isend_irecv" in finding["fix"]
