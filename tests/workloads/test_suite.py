"""`distlab suite`."""

import json
import shutil
import subprocess
from dataclasses import replace

import pytest

from distlab.data import sources
from distlab.jobs import loading, practice
from distlab.workloads import settings
from distlab.workloads.settings import NAMES, Metric, Result
from distlab.workloads.suite import report, running
from support import DISTLAB, ROOT, need_slurm

GOOD = Result("a", 1, 9, 9, 100.0, Metric("error", 0.1, 0.5, "a guess", False), "")


def suite(folder, *arguments, code, **commands):
    for name, command in commands.items():
        (folder / f"{name}.yaml").write_text(f"name: {name}\nnodes: 2\ncommand: {command}\n")
    files = [f"{name}.yaml" for name in commands]
    done = subprocess.run(
        [*DISTLAB, "suite", *files, "--quick", "--out=out", *arguments],
        cwd=folder,
        text=True,
        capture_output=True,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("name", NAMES)
def test_each_workload_has_a_job_file(name):
    job = loading.load_job(running.job_file(name, ROOT / "workspace/jobs"))
    assert (job.command[:3], "--quick" in job.command) == (["distlab", "train", name], False)


@pytest.mark.long
def test_one_failure_does_not_stop_the_rest(tmp_path):
    commands = {
        "broken": "distlab train forecast --data absent.csv",
        "unreadable": "[",
        "good": "distlab train forecast --max-steps 12",
    }
    found = json.loads(suite(tmp_path, "--json", code=1, **commands))
    assert [run["status"] for run in found["runs"]] == ["failed"] * 4 + ["passed"] * 2
    assert "absent.csv can't be read" in found["runs"][0]["why"]
    one, two = found["runs"][4:]
    assert two["scaling_efficiency"] == two["samples_per_second"] / 2 / one["samples_per_second"]
    assert 50 < two["peak_memory_mb"] < 3000
    assert found == json.loads((tmp_path / "out/suite.json").read_text())
    assert (tmp_path / "out/suite.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("result", "quick", "why"),
    [
        (GOOD, False, ""),
        (replace(GOOD, steps_this_run=0), True, "it made no step"),
        (replace(GOOD, metric=replace(GOOD.metric, value=0.6)), True, ""),
        (
            replace(GOOD, metric=replace(GOOD.metric, value=0.6)),
            False,
            "it did not beat its baseline",
        ),
        (
            replace(GOOD, metric=replace(GOOD.metric, value=float("nan"))),
            True,
            "its metric is not a number",
        ),
    ],
)
def test_what_passes(result, quick, why):
    run = report.judge("a", 1, result, quick)
    assert (run.status, run.why) == ("failed" if why else "passed", why)


def test_a_missing_extra_is_skipped_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(settings.EXTRAS, "speech", ("speech", "an_absent_module"))
    run = running.run(ROOT / "workspace/jobs/speech.yaml", 1, True, None, tmp_path)
    alone, both = (
        report.Report(runs, True, "", "")
        for runs in ([run], [run, report.judge("a", 1, GOOD, True)])
    )
    assert (run.status, alone.ok, both.ok) == ("skipped", False, True)
    assert "pip install '.[speech]'" in str(both)


@pytest.mark.long
def test_through_slurm(tmp_path, monkeypatch):
    need_slurm()
    monkeypatch.setenv("PATH", DISTLAB[0].rpartition("/")[0], prepend=":")
    practice.up()
    try:
        command = "distlab train fashion --max-steps 3"
        said = suite(tmp_path, "--slurm=practice", "--ranks=2", code=0, good=command)
        asked = ["squeue", "--noheader", "--states=all", "--format=%D %T"]
        there = {"SLURM_CONF": practice.changes({})["SLURM_CONF"]}
        assert subprocess.check_output(asked, env=there) == b"2 COMPLETED\n"
    finally:
        practice.down()
        shutil.rmtree(practice.folder())
    assert "the Slurm cluster distlab" in said


@pytest.mark.long
def test_a_jobs_own_checkpoints_are_neither_used_nor_touched(tmp_path):
    command = "distlab train forecast --max-steps 5 --checkpoint saves --checkpoint-every=2"
    for _ in range(2):
        found = json.loads(suite(tmp_path, "--json", "--ranks=1", code=0, good=command))
        assert found["runs"][0]["steps_this_run"] == 5
    assert not (tmp_path / "saves").exists()
    assert found == json.loads((tmp_path / "out/suite.json").read_text())

    earlier = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    assert len(earlier) == 4
    suite(tmp_path, "--ranks=1", code=1, good="distlab train forecast --data typo.csv")
    assert {file: file.read_bytes() for file in earlier} == earlier


def test_the_users_data_folder_is_not_hidden_by_the_jobs(tmp_path, monkeypatch):
    sources.fetch("forecast", tmp_path / "mine")
    monkeypatch.setenv("DISTLAB_DATA", str(tmp_path / "mine"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    run = running.run(ROOT / "workspace/jobs/forecast.yaml", 1, True, None, tmp_path, "cpu")
    assert (run.status, run.why) == ("passed", "")
