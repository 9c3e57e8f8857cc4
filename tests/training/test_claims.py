"""One run at a time for each checkpoint target, and its address shown without a password."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import distlab
import tiny_run
from distlab.core import addresses
from distlab.core.findings import BadInput
from distlab.training import Checkpoints, claim
from distlab.training.store import Store
from distlab.workloads import scoring
from support import ROOT, wait_for

OTHER_RUN = """
import sys, tiny_run
from distlab.training import Checkpoints, claim
claim.BEAT_SECONDS = 0.1
if sys.argv[2] == "far":
    own = claim._this_process
    claim._this_process = lambda store: own(store) | {"machine": "another", "host": "node7"}
checkpoints = Checkpoints(sys.argv[1], tiny_run.parts(), keep=1)
print(checkpoints.save(1), flush=True)
input()
checkpoints.save(50)
"""


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setattr(claim, "BEAT_SECONDS", 0.5)
    monkeypatch.setattr(claim, "PATIENCE_SECONDS", 3)


@contextmanager
def other_run(target, where="near", **variables):
    with subprocess.Popen(
        [sys.executable, "-c", OTHER_RUN, target, where],
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests"), **variables},
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    ) as process:
        try:
            assert "step-00000001" in process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("where", ["near", "far"])
def test_a_second_run_is_refused_until_the_first_is_killed(tmp_path, where):
    with other_run(tmp_path, where) as first:
        with pytest.raises(BadInput, match=f"in use by another run: process {first.pid} on"):
            tiny_run.train(tmp_path, 9)
        assert len(Store(tmp_path).names()) == 1
        shutil.copytree(tmp_path, copy := tmp_path / "copy")
        assert tiny_run.train(copy, 2)[0] == 1
    assert tiny_run.train(tmp_path, 2)[0] == 1
    assert not list(tmp_path.glob(".*"))


def test_a_run_that_stood_still_and_was_replaced_saves_and_deletes_nothing(tmp_path):
    with other_run(tmp_path, "far") as first:
        first.send_signal(signal.SIGSTOP)
        tiny_run.train(tmp_path, 3)
        names = Store(tmp_path).names()
        first.send_signal(signal.SIGCONT)
        assert "Another run has saved" in first.communicate("\n")[1]
    assert Store(tmp_path).names() == names


def test_a_requeued_job_takes_over_and_its_twin_does_not(tmp_path, monkeypatch):
    with other_run(tmp_path, SLURM_JOB_ID="7"):
        for job, restarts in (("8", "1"), ("7", "0")):
            monkeypatch.setenv("SLURM_JOB_ID", job)
            monkeypatch.setenv("SLURM_RESTART_COUNT", restarts)
            with pytest.raises(BadInput, match=r"\(Slurm job 7\)"):
                tiny_run.train(tmp_path, 2)
        monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
        assert tiny_run.train(tmp_path, 2)[0] == 1


def test_of_runs_that_begin_together_exactly_one_goes_on(tmp_path, monkeypatch):
    own = claim._this_process
    monkeypatch.setattr(claim, "_this_process", lambda store: own(store) | {"machine": None})

    def begin(_):
        with suppress(BadInput):
            return claim.Claim(Store(tmp_path))

    for _ in range(3):
        with ThreadPoolExecutor(4) as pool:
            (winner,) = filter(None, pool.map(begin, range(4)))
        winner.release()


def test_a_run_that_was_killed_while_it_waited_is_in_nobodys_way(tmp_path):
    waiting = {"holding": False, "beat": "a", "host": "node7", "pid": 1}
    (tmp_path / f"{claim.PREFIX}0").write_text(json.dumps(waiting))
    assert tiny_run.train(tmp_path, 1)[0] == 0


def test_a_run_that_holds_a_target_still_has_its_hang_explained(tmp_path):
    def work():
        held = Checkpoints(tmp_path, {})
        torch.distributed.recv(torch.ones(1), 1 - torch.distributed.get_rank())
        held.save(1)

    with pytest.raises(distlab.RunFailed, match="deadlock"):
        distlab.launch(work, device="cpu", timeout=60)


def test_a_notebook_holds_its_target_only_during_a_cell(kernel):
    kernel.run("from distlab.training import Checkpoints\nheld = Checkpoints('saves', {})")
    wait_for(lambda: not list((kernel.folder / "saves").iterdir()))
    assert not kernel.run("%%ranks\nCheckpoints('saves', {}).resume()").error
    assert "step-00000001" in kernel.run("held.save(1)").shown


@pytest.mark.parametrize(
    "address",
    [
        "ftp://ann:hunter2@127.0.0.1:1/run",
        "ftp://ann:hunter2/x@y@127.0.0.1:1/run",
        "s3://KEY:hunter2@bucket/run",
        "nosuch://ann:hunter2@host/run",
        "http://127.0.0.1:1/run?signature=hunter2",
        "memory://ann:hunter2@host/run",
    ],
)
def test_no_message_or_result_holds_the_password(address, capsys):
    said = []
    for action in (
        lambda: scoring.evaluate(address),
        lambda: Checkpoints(address, tiny_run.parts()).save(1),
        lambda: scoring.evaluate(address),
    ):
        try:
            said.append(action())
        except (BadInput, OSError) as error:
            said.append(str(error))
    assert all("***" in message for message in said)
    assert "hunter2" not in f"{said}{capsys.readouterr()}"


@given(st.text("abcXYZ019/@:+%#?=", min_size=1))
def test_any_password_is_hidden(password):
    shown = addresses.hide(f"ftp://ann:{password}@host:21/run")
    assert shown in ("ftp://ann:***@host:21/run", "ftp://ann:***" * ("?" in password))


def test_an_address_without_one_is_shown_whole():
    for address in ("s3://b/a:b", "/a/b:c@d", "abfs://box@account/run", "sftp://host:22/run"):
        assert addresses.hide(address) == address
