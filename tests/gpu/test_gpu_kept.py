"""Kept ranks on GPUs: after an error, the stop button and a hang."""

import os
import signal
import sys
import threading

import pytest
import torch
import torch.distributed as dist
from torch import nn

import distlab

pytestmark = pytest.mark.real


def train(steps):
    kept, device = vars(sys.modules["__main__"]), distlab.device()
    if "model" not in kept:
        kept["model"] = nn.parallel.DistributedDataParallel(nn.Linear(8, 1).to(device))
        kept["optimizer"] = torch.optim.Adam(kept["model"].parameters())
    for _ in range(steps):
        kept["model"](torch.randn(4, 8, device=device)).square().sum().backward()
        kept["optimizer"].step()
        kept["optimizer"].zero_grad()
    return kept["model"].module.weight.tolist()


@pytest.fixture
def ranks():
    # With one card the two share it, over Gloo.
    with distlab.start(device="cuda", timeout=120) as started:
        yield started


def test_training_goes_on_after_an_error_and_the_stop_button(ranks):
    ranks.run(train, 3)
    with pytest.raises(distlab.RunFailed, match="ranks-kept"):
        ranks.run(lambda: (train(2), 1 / 0))
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt, match="ranks-kept"):
        ranks.run(train, 10**7)
    first, second = ranks.run(train, 3, audit=True).results
    assert first == second
    assert "GPU memory" in repr(ranks)


def test_a_hang_is_survived_on_gloo_and_ends_the_ranks_on_nccl(ranks, gpus):
    ranks.run(train, 3)
    with pytest.raises(distlab.RunFailed) as failure:
        ranks.run(lambda: train(1) if dist.get_rank() else None)
    assert failure.value.findings[-1].code == ("ranks-lost" if gpus > 1 else "ranks-kept")
    if gpus == 1:
        first, second = ranks.run(train, 3).results
        assert first == second
