"""The emulated link. Only lower bounds on time are tested: benchmarks/link.py has its accuracy."""

import os
import signal
import sys
import time

import cloudpickle
import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st

import distlab
from distlab.core.findings import BadInput
from distlab.probes import link

cloudpickle.register_pickle_by_value(sys.modules[__name__])


@given(
    st.integers(1, 9999),
    st.sampled_from(
        [
            ("kbit", 1e3),
            ("Mbit", 1e6),
            ("mbit", 1e6),
            (" Gbit/s", 1e9),
            ("Gbps", 1e9),
            ("Mb/s", 1e6),
        ]
    ),
    st.integers(0, 999),
    st.sampled_from([("us", 1e-6), (" µs", 1e-6), ("ms", 1e-3), ("s", 1)]),
)
def test_links_are_read_as_people_write_them(rate, unit, delay, time_unit):
    parsed = link.parse(f"{rate / 10}{unit[0]}, {delay}{time_unit[0]}")
    assert (parsed.bandwidth, parsed.latency) == pytest.approx(
        (rate / 80 * unit[1], delay * time_unit[1])
    )


@pytest.mark.parametrize(
    "text", ["", "1G", "1GB", "1GB/s", "1GBps", "0Gbit", "-1Gbit", "1Gbit,2", "1,5Gbit", "2ms", 1e9]
)
def test_an_unclear_link_is_refused(text):
    with pytest.raises(BadInput, match="1Gbit"):
        distlab.launch(print, link=text)


def test_where_it_cannot_work_it_says_so():
    with pytest.raises(BadInput, match=r"Horovod.*cannot slow"):
        distlab.launch(print, link="1Gbit", engine="horovod")
    with pytest.raises(BadInput, match="runs on the CPU"):
        distlab.launch(print, link="1Gbit", device="cuda")


def test_the_ring_formula():
    assert link.parse("8Mbit,10ms").seconds("all_reduce", 4_000_000, 4) == pytest.approx(6.06)
    assert link.parse("8Mbit,10ms").seconds("all_reduce", 4_000_000, 1) == 0


def every_operation():
    """Each operation's result, and when it began and ended on this rank."""
    rank, size, results, spans = dist.get_rank(), dist.get_world_size(), {}, {}
    torch.manual_seed(rank)
    pair = dist.new_group([0, 2])

    def point_to_point(mine, out):
        sending = dist.isend(mine, (rank + 1) % size)
        out[1].fill_(dist.recv(out[0]))
        sending.wait()

    operations = {
        "all_reduce": lambda mine, out: dist.all_reduce(mine),
        "broadcast": lambda mine, out: dist.broadcast(mine, 1),
        "reduce": lambda mine, out: dist.reduce(mine, 1),
        "all_gather": lambda mine, out: dist.all_gather(list(out), mine),
        "reduce_scatter": lambda mine, out: dist.reduce_scatter(mine, list(out)),
        "gather": lambda mine, out: dist.gather(mine, None if rank else list(out)),
        "scatter": lambda mine, out: dist.scatter(mine, None if rank else list(out), 0),
        "all_to_all": lambda mine, out: dist.all_to_all_single(out[0], mine),
        "barrier": lambda mine, out: dist.barrier(),
        "subgroup": lambda mine, out: rank != 1 and dist.all_reduce(mine, group=pair),
        "future": lambda mine, out: out[0].copy_(
            dist.all_reduce(mine, async_op=True).get_future().wait()[0]
        ),
        "point_to_point": point_to_point,
    }
    for name, operation in operations.items():
        mine, out, start = torch.randn(30_000), torch.randn(size, 30_000), time.monotonic()
        operation(mine, out)
        results[name], spans[name] = torch.cat([mine[None], out]), (start, time.monotonic())
    return results, spans


def test_every_operation_is_slowed_and_no_result_changes(capsys):
    plain = distlab.launch(every_operation, ranks=3, device="cpu").results
    slow = distlab.launch(every_operation, ranks=3, link="20Mbit,10ms").results
    assert "emulated 20 Mbit/s, 10 ms link" in capsys.readouterr().err
    model = link.parse("20Mbit,10ms")
    special = {
        "subgroup": model.seconds("all_reduce", 120_000, 2),
        "future": model.seconds("all_reduce", 120_000, 3),
        "point_to_point": 0.048 + 0.010,
    }
    for name in plain[0][0]:
        assert all(a[0][name].equal(b[0][name]) for a, b in zip(plain, slow, strict=True)), name
        starts, ends = zip(*(spans[name] for _, spans in slow), strict=True)
        assert max(ends) - min(starts) >= (special.get(name) or model.seconds(name, 120_000, 3)), (
            name
        )


def train(wrapper):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(100, 100) for _ in range(4)))
    if wrapper == "fsdp":
        fully_shard(model)
    else:
        model = torch.nn.parallel.DistributedDataParallel(
            model, bucket_cap_mb=0.03, find_unused_parameters=wrapper == "unused"
        )
    if wrapper == "fp16":
        model.register_comm_hook(None, fp16_compress_hook)
    optimizer = torch.optim.Adam(model.parameters())
    torch.manual_seed(dist.get_rank())
    start = time.monotonic()
    for _ in range(4):
        optimizer.zero_grad()
        model(torch.randn(8, 100)).square().mean().backward()
        optimizer.step()
    seconds = time.monotonic() - start
    return model(torch.ones(1, 100)).detach(), seconds


@pytest.mark.parametrize("wrapper", ["ddp", "unused", "fp16", "fsdp"])
def test_training_is_slowed_and_bit_for_bit_the_same(wrapper):
    plain, _ = distlab.launch(train, wrapper, device="cpu").results[0]
    slow, seconds = distlab.launch(train, wrapper, link="10Mbit").results[0]
    assert slow.equal(plain)
    assert seconds > 4 * 161_600 / 1.25e6 * (0.5 if wrapper == "fp16" else 1)


def test_the_caller_runs_on_while_operations_queue_for_the_link():
    def work():
        start = time.monotonic()
        handles = [dist.all_reduce(torch.ones(250_000), async_op=True) for _ in range(2)]
        in_flight = not any(handle.is_completed() for handle in handles)
        handles[1].wait()
        return in_flight, time.monotonic() - start

    for in_flight, seconds in distlab.launch(work, link="8Mbit").results:
        assert in_flight
        assert seconds >= 2


def test_a_death_under_ddp_is_still_blamed_on_the_dead_rank():
    def work():
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(9, 9))
        if dist.get_rank():
            os.kill(os.getpid(), signal.SIGKILL)
        model(torch.ones(9)).sum().backward()
        print("went on as if nothing had happened")
        os._exit(7)

    with pytest.raises(distlab.RunFailed) as raised:
        distlab.launch(work, link="1Gbit")
    assert [finding.message for finding in raised.value.findings] == [
        "Rank 1 was killed by SIGKILL"
    ]


def test_the_notebook_labels_it_every_time(kernel):
    for _ in range(2):
        assert (
            "emulated 1 Gbit/s, 2 ms link"
            in kernel.run("%%ranks 2 --link 1Gbit,2ms\ndist.barrier()").shown
        )
