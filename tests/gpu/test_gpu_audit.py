"""The audit and `distlab.compare`, on two ranks that have a GPU each or share one."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import distlab

pytestmark = pytest.mark.real


def training(fault="", half=False, sharded=False):
    def train():
        torch.manual_seed(0)
        torch.set_float32_matmul_precision("high")
        device, rank = distlab.device(), dist.get_rank()
        data = TensorDataset(torch.randn(512, 3, 16, 16), torch.randint(4, [512]))
        layers = nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Dropout(), nn.Flatten()
        net = nn.Sequential(*layers, nn.Linear(32 * 14 * 14, 4)).to(device)
        model = fully_shard(net) if sharded else nn.parallel.DistributedDataParallel(net)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        scaler = torch.amp.GradScaler(init_scale=2.0**20, enabled=half)
        loader = DataLoader(data, 16, sampler=DistributedSampler(data), pin_memory=True)
        for step, (images, labels) in enumerate(loader, 1):
            images = images.to(device) + torch.randn(images.shape, device=device) / 9
            with torch.autocast("cuda", enabled=half):
                loss = nn.functional.cross_entropy(model(images), labels.to(device))
            loss = loss * {"sum": dist.get_world_size(), "nan": 1, "": 1}[fault]
            scaler.scale(
                loss * (torch.nan if (fault, rank, step) == ("nan", 1, 3) else 1)
            ).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    return train


HEALTHY = [{}, {"half": True}, pytest.param({"sharded": True}, marks=pytest.mark.gpus(2))]


@pytest.mark.parametrize("options", HEALTHY, ids=str)
def test_a_correct_run_passes_both(options):
    assert distlab.launch(training(**options), device="cuda", audit=True).findings == []
    comparison = distlab.compare(training(**options), device="cuda")
    assert comparison, comparison.findings
    assert comparison.gap < comparison.tolerance / 2


def test_a_nan_and_a_factor_are_found():
    (finding,) = distlab.launch(training("nan"), device="cuda", audit=True).findings
    assert "on rank 1, at step 3" in finding.message
    (finding,) = distlab.compare(training("sum"), device="cuda").findings
    assert "2 times as large" in finding.message
