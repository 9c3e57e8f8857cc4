"""`distlab train` and `distlab evaluate`, and the loop beneath them."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby

import psutil
import pytest
import torch

import distlab
from distlab.jobs import LocalNodes, StepLog, free_port
from distlab.machine import this_rank
from distlab.training import StopRequest
from distlab.workloads import loop, scoring
from distlab.workloads.fashion import Fashion
from distlab.workloads.settings import Settings
from support import DISTLAB, ROOT, need_horovod, need_private_network, train

QUICK = Settings("fashion", quick=True, max_steps=24, batch_size=32)
COMMAND = ["train", "fashion", "--quick", "--batch-size=32"]


def command(*arguments, launcher=DISTLAB, code=0, with_stderr=True):
    done = subprocess.run(
        [*launcher, *map(str, arguments)],
        text=True,
        capture_output=True,
        env={**os.environ, "OMP_NUM_THREADS": "1"},
    )
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr if with_stderr else done.stdout


@pytest.fixture(scope="module")
def unbroken():
    return train(QUICK)


@pytest.mark.parametrize("engine", ["torch", "horovod"])
def test_three_ranks_resume_to_the_same_bits_and_pass_the_audit(engine, tmp_path):
    if engine == "horovod":
        need_horovod()
    saving = replace(QUICK, checkpoint=str(tmp_path))
    train(replace(saving, max_steps=7), 3, engine)
    resumed = train(saving, 3, engine, audit=True)
    assert (resumed.steps, resumed.steps_this_run) == (24, 17)
    assert resumed.weights_sha256 == train(QUICK, 3, engine).weights_sha256
    assert scoring.evaluate(str(tmp_path)).metric.value == resumed.metric.value


def test_a_step_is_the_same_on_any_ranks_even_with_an_empty_share():
    def gradients():
        trainer = loop.Trainer(Fashion(QUICK), QUICK, torch.device("cpu"))
        found = []
        for offset in (0, 5998):
            trainer.sampler.offset = offset
            trainer._gradients()
            found += [parameter.grad.flatten() for parameter in trainer.model.parameters()]
        return torch.cat(found)

    alone, three = (
        distlab.launch(gradients, ranks=ranks, device="cpu").results[0] for ranks in (1, 3)
    )
    torch.testing.assert_close(three, alone, atol=1e-6, rtol=1e-4)


@pytest.mark.long
def test_kills_at_random_moments_change_no_bit(tmp_path):
    settings = replace(QUICK, max_steps=60, checkpoint=str(tmp_path), checkpoint_every=1)
    dice, kills = random.Random(6), 0

    def life(victim, delay):
        if this_rank.rank() == victim:
            step = loop.Trainer.step

            def lit(trainer):
                loop.Trainer.step = step
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
                return step(trainer)

            loop.Trainer.step = lit
        torch.set_num_threads(1)
        loop.train(
            settings, torch.device("cpu"), StopRequest(), lambda *_, **__: None, nullcontext()
        )

    for _ in range(8):
        try:
            distlab.launch(life, dice.randrange(2), dice.uniform(0, 0.25), device="cpu")
        except distlab.RunFailed:
            kills += 1
    assert kills >= 4
    assert train(settings).weights_sha256 == train(replace(QUICK, max_steps=60)).weights_sha256


@pytest.mark.parametrize("engine", ["torch", "horovod"])
def test_a_signal_on_one_rank_stops_all_at_one_step(engine, tmp_path):
    if engine == "horovod":
        need_horovod()
    settings = replace(QUICK, checkpoint=str(tmp_path))
    stopped = train(settings, 3, engine, log=lambda *_, **__: os.kill(os.getpid(), signal.SIGUSR1))
    assert (stopped.steps, stopped.stopped_by, stopped.metric.value) == (11, "SIGUSR1", None)
    assert train(settings, 2).steps_this_run == 13


@pytest.mark.parametrize(("number", "to_all"), [(signal.SIGTERM, False), (signal.SIGUSR1, True)])
def test_the_command_saves_on_a_signal_and_does_not_claim_success(number, to_all, tmp_path):
    arguments = [
        *COMMAND,
        "--max-steps=99999",
        f"--checkpoint={tmp_path}",
        "--checkpoint-every=99999",
        f"--result={tmp_path}/r.json",
    ]
    with subprocess.Popen([*DISTLAB, *arguments], stdout=subprocess.PIPE, text=True) as process:
        assert "step 1 of" in process.stdout.readline()
        # Slurm signals every process of a job step.
        for each in [process, *psutil.Process(process.pid).children(recursive=True) * to_all]:
            each.send_signal(number)
        said = process.stdout.read()
    result = json.loads((tmp_path / "r.json").read_text())
    assert process.returncode == 128 + number
    assert f"Stopped by {number.name} at step {result['steps']}" in said
    assert scoring.evaluate(str(tmp_path)).weights_sha256 == result["weights_sha256"]


def test_the_commands_result_a_stale_checkpoint_and_evaluate(unbroken, tmp_path, workspace):
    saving = [
        *COMMAND,
        "--max-steps=24",
        "--checkpoint",
        tmp_path / "c",
        "--result",
        path := tmp_path / "r.json",
    ]
    command(*saving, "--ranks=2", "--profile")
    result = json.loads(path.read_text())
    assert (result["steps"], result["steps_this_run"]) == (24, 24)
    assert result["samples_per_second"] > 0
    assert 0.4 < result["metric"]["value"] < result["metric"]["baseline"] < 0.9
    assert result["weights_sha256"] == unbroken.weights_sha256
    assert len(list(workspace.glob("runs/*/rank-*.json.gz"))) == 2
    said = command(*saving)
    assert f"{result['checkpoint']} is already at step 24" in said
    assert "To start afresh" in said
    assert json.loads(path.read_text()) == result
    assert "seed was 0 and is now 1" in command(*saving, "--seed=1", code=2)
    assert json.loads(path.read_text()) == result
    scored = json.loads(command("evaluate", result["checkpoint"], "--json", with_stderr=False))
    assert (scored["metric"], scored["steps"]) == (result["metric"], 24)


@pytest.mark.parametrize("how", ["torchrun", "horovodrun"])
def test_it_runs_as_a_worker(how, unbroken, tmp_path):
    need_private_network()
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node=2",
        "--no-python",
    ]
    if how == "horovodrun":
        need_horovod()
        launcher = [sys.executable, "-m", "horovod.runner.launch", "-np", "2", "--gloo"]
    said = command(
        *COMMAND, "--max-steps=24", "--result", tmp_path / "r.json", launcher=launcher + DISTLAB
    )
    result = json.loads((tmp_path / "r.json").read_text())
    assert (result["ranks"], said.count("fashion at step 24")) == (2, 1)
    assert result["metric"]["value"] == pytest.approx(unbroken.metric.value, abs=0.005)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["train", "fasion"], "Did you mean fashion"),
        (["train", "fashion", "--epochs=0"], "--epochs must be at least 1"),
        (["train", "fashion", "--ranks=0"], "positive integer"),
        (["train", "fashion", "--engine=mpi"], "engine must be"),
        (["train", "fashion", "--checkpoint-every=5"], "needs --checkpoint"),
        (["train", "fashion", "--result=/proc/r.json"], "can't be written"),
        ([*COMMAND, "--checkpoint=/proc/c"], "can't be written to /proc/c"),
        (["evaluate"], "Say which checkpoint"),
        (["evaluate", "fashion", "--checkpoint=nowhere"], "no complete checkpoint in nowhere"),
    ],
)
def test_bad_input_gets_one_line_before_any_training(arguments, said):
    lines = [line for line in command(*arguments, code=2).splitlines() if "no GPU" not in line]
    assert len(lines) == 1
    assert said in lines[0]


@pytest.mark.long
def test_through_three_two_and_three_nodes_each_sample_counts_once(tmp_path):
    need_private_network()
    port, log = free_port(), StepLog(tmp_path)

    def torchrun(node):
        return [
            *(sys.executable, "-m", "torch.distributed.run", "--nnodes=2:3", "--max-restarts=20"),
            *("--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--local-addr=127.0.0.1"),
            f"--rdzv-conf=is_host={node == 0},last_call_timeout=3,keep_alive_interval=2",
            *(ROOT / "workspace/scripts/train_elastic.py", tmp_path, "--samples=2050"),
        ]

    with LocalNodes(torchrun, tmp_path, {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}) as job:
        for change, size in (
            (lambda: [job.add() for _ in range(3)], 3),
            (lambda: job.preempt(1), 2),
            (job.add, 3),
        ):
            change()
            job.wait_until(lambda size=size: log.streak(size) >= 35)
        pids = {step.pid for step in log.steps()}
        job.preempt(0)  # it holds the store, so the other two can't go on
        job.wait_until(lambda: not job.running)
    assert 0 not in job.exit_codes
    assert not any(map(psutil.pid_exists, pids))
    saved = max(
        int(path.parent.name[5:13]) for path in tmp_path.glob("checkpoints/*/manifest.json")
    )
    steps = [step for step in log.committed() if step.step <= saved]
    assert [size for size, _ in groupby(step.world_size for step in steps)][-3:] == [3, 2, 3]
    assert steps[-1].epoch >= 4
    for epoch in range(steps[-1].epoch):
        uses = Counter(sample for step in steps if step.epoch == epoch for sample in step.samples)
        assert uses == Counter(range(2050))


def test_the_manuals_loop_runs_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (loop,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/checkpoints.md").read_text())
    (tmp_path / "loop.py").write_text(loop.replace("51", "21"))
    assert "step-00000020" in command("run", "loop.py")
    (tmp_path / "loop.py").write_text(loop)
    assert set(re.findall(r"step-0*(\d+)", command("run", "loop.py"))) == {"30", "40", "50"}


def test_a_signal_to_the_ranks_whole_group_spares_its_loader_workers():
    def work():
        stop = StopRequest()
        batches = iter(torch.utils.data.DataLoader(range(50), num_workers=1))
        next(batches)
        os.killpg(0, signal.SIGTERM)  # as torchrun does
        return len(list(batches)), stop.agreed()

    assert distlab.launch(work, ranks=1, device="cpu").results == [(49, signal.SIGTERM)]
