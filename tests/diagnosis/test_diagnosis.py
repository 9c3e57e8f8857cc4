"""Diagnosis and the audit, on real ranks. tests/programs/ has the cases."""

import threading
import time

import pytest
import torch

import distlab
from distlab.core.findings import BadInput
from distlab.probes import gpu_waits, journal
from programs import Program, assert_explains, healthy, loud, nccl, silent


@pytest.mark.parametrize("name", loud.PROGRAMS)
def test_a_loud_fault_is_explained(name, launch, tmp_path):
    with pytest.raises(distlab.RunFailed) as failure:
        launch(loud.PROGRAMS[name])
    assert_explains(failure.value.findings, loud.PROGRAMS[name], tmp_path / "train.py")


@pytest.mark.parametrize("name", silent.PROGRAMS)
def test_a_silent_fault_needs_the_audit(name, launch, tmp_path):
    program = silent.PROGRAMS[name]
    assert launch(program).findings == []
    assert_explains(launch(program, audit=True).findings, program, tmp_path / "train.py")


@pytest.mark.parametrize("name", healthy.PROGRAMS)
def test_a_healthy_program_is_left_in_peace(name, launch, capsys):
    assert launch(healthy.PROGRAMS[name], audit=True).findings == []
    assert "audit has stopped" not in capsys.readouterr().err


def test_the_summary_lists_what_was_seen_and_no_step_earns_no_tick(launch, capsys):
    launch(Program("DDP(net)(batch()).sum().backward()"), audit=True)
    assert (said := capsys.readouterr().out).startswith("i The audit saw no optimizer step")
    assert "✓" not in said
    launch(Program("fit(fully_shard(net), sgd(net))"), audit=True)
    headline, checked, unseen = capsys.readouterr().out.splitlines()
    assert headline == "✓ The audit found nothing, in 6 steps"
    assert all(code in checked for code in ("learning-rates-differ", "data-not-sharded"))
    assert all(code in unseen for code in ("replicas-diverged", "validation-leak", "shared-write"))


@pytest.mark.parametrize("name", nccl.FAULTS)
def test_a_fault_under_nccl_is_explained(name, launch, tmp_path):
    program, backend = nccl.FAULTS[name]
    with pytest.raises(distlab.RunFailed) as failure:
        launch(program, nccl.PRETEND, env={"BACKEND": backend})
    assert_explains(failure.value.findings, program, tmp_path / "train.py")


def test_a_healthy_program_under_nccl_is_left_in_peace(launch, capsys):
    assert launch(nccl.HEALTHY, nccl.PRETEND, env={"BACKEND": nccl.MIXED}).findings == []
    assert "deadlock" not in (said := capsys.readouterr().err)
    assert "would hang" not in said


def test_a_slow_first_batch_and_buffered_sends_under_nccl_only_get_a_note(launch, capsys):
    source = """
    exchange((dist.isend, gpu(), peer), (dist.irecv, gpu(), peer))
    nccl["state"].setup_seconds = 0
    compute(2.5)
    dist.send(gpu(), peer)
    dist.recv(received := gpu(), peer)
    result = received.item()
    """
    settings = {"BACKEND": "nccl", "COLD": 1, "SETUP_SECONDS": 2.5}
    assert launch(Program(source), nccl.PRETEND, env=settings).results == [1, 1]
    said = capsys.readouterr().err
    assert "Larger ones would hang" in said
    assert "batch_isend_irecv" in said


@pytest.mark.parametrize(
    ("peers", "code"), [((1, 0), "deadlock"), ((None, None), "rank-exception")]
)
def test_nccls_internal_error_is_a_deadlock_only_if_messages_cross(peers, code, launch):
    source = f"""
    if (peer := {peers}[rank]) is not None: nccl["state"].kept = dist.isend(gpu(), peer)
    dist.barrier()
    raise RuntimeError("ncclInternalError: Internal check failed.")
    """
    with pytest.raises(distlab.RunFailed) as failure:
        launch(Program(source), nccl.PRETEND, env={"BACKEND": nccl.MIXED})
    assert [finding.code for finding in failure.value.findings] == [code]


def test_a_wait_for_the_gpu_is_known_by_its_call_and_by_standing_still():
    class Lock(threading._CRLock):
        item = to = sleep = threading._CRLock.acquire  # compiled, and with no GIL while it waits

    def look(lock, held):
        with lock:
            held.set()
            while not all(gpu_waits.has_run_python() is False for _ in map(time.sleep, [0.1] * 2)):
                pass
            with journal.all_frames() as frames:
                seen.append(gpu_waits.waits_for(frames[threading.main_thread().ident]))

    seen = []
    for call in ("it.item()", "(it\n.__class__\n.to(\nit, bool(1)))", "it.sleep(int(1))"):
        thread = threading.Thread(target=look, args=(it := Lock(), held := threading.Event()))
        thread.start()
        held.wait()
        exec(call, {"it": it})
        thread.join()
    assert seen == ["stream", "stream", ""]


def test_a_loop_of_reads_does_not_stand_still():
    def look():
        for _ in range(5):
            seen.append(gpu_waits.has_run_python())
            goal = len(turns) + 2
            while len(turns) < goal:
                time.sleep(0.01)

    seen, turns, value = [], [], torch.ones(1)
    (thread := threading.Thread(target=look)).start()
    while thread.is_alive():
        turns.append(value.item())
    assert seen[1:] == [True] * 4


def test_a_slow_link_is_not_a_stuck_rank(launch):
    source = """
    group = dist.new_group([0, 1])
    if rank == 0: unused = dist.irecv(torch.ones(1), 2)
    if rank < 2: dist.all_reduce(torch.ones(100_000), group=group, async_op=True).wait()
    result = "done"
    """
    assert launch(Program(source, ranks=3), link="1Mbit").results == ["done"] * 3


def test_a_slow_rank_is_shown_once_and_goes_on(launch, capsys):
    source = """
    if rank == 0:
        time.sleep(8)
    dist.barrier()
    """
    launch(Program(source, ranks=3))
    said = capsys.readouterr().err
    assert said.count("The run goes on") == 1
    for words in ("Ranks 1, 2 have waited", "for rank 0", "time.sleep(8)", "dist.barrier()"):
        assert words in said


def test_glimpses_of_a_busy_rank_do_not_crash_it(launch, capsys):
    source = """
    import gc
    from distlab.probes import stack_samples
    stack_samples.PERIOD_SECONDS = stack_samples.QUIET_SECONDS = 1e-4
    gc.set_threshold(20)
    gc.callbacks.append(lambda *_: time.sleep(1e-3))
    def narrow(n): return narrow(n - 1) if n else time.sleep(1e-4)
    def wide(n, a=1.5, b="b", c=(), d=None): return wide(n - 1) if n else time.sleep(1e-4)
    for it in (narrow, wide): it.__code__ = it.__code__.replace(co_filename="<string>")
    end = time.monotonic() + 4
    while time.monotonic() < end: narrow(60), wide(60)
    """
    launch(Program(source, ranks=1))
    assert "Traceback" not in capsys.readouterr().err


def test_watching_changes_no_result(launch):
    source = """
    torch.manual_seed(rank)
    model = DDP(nn.Sequential(nn.Dropout(), nn.BatchNorm1d(8), net))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(2):
        for x, y in DataLoader(Subset(data, range(rank, 96, size)), 8, shuffle=True):
            step(model, optimizer, x, y)
    result = torch.cat([it.flatten() for it in (*model.state_dict().values(), torch.rand(1))])
    """
    ways = [{"env": {"DISTLAB_NO_DIAGNOSIS": 1}}, {}, {"audit": True}]
    plain, *watched = (torch.stack(launch(Program(source), **way).results) for way in ways)
    assert all(torch.equal(plain, weights) for weights in watched)
    with pytest.raises(BadInput, match="needs diagnosis"):
        launch(Program(source), audit=True, env={"DISTLAB_NO_DIAGNOSIS": 1})


def test_a_cell_shows_its_audit_and_its_deadlock(kernel):
    output = kernel.run("%%ranks 2 --audit\ndist.all_reduce(torch.ones(2 + rank, 3 - rank))")
    assert "different shapes" in output.shown
    assert "no optimizer step" in kernel.run("%%ranks 2 --audit\ndist.barrier()").shown
    error = kernel.run("%%ranks 2 --device cpu\n\ndist.recv(torch.ones(1), 1 - rank)").error
    assert "(deadlock)" in error
    assert "line 3  dist.recv(torch.ones(1), 1 - rank)" in error
