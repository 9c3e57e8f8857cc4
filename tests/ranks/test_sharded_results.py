"""What belongs to a group of ranks comes back whole, or is refused with the way to do it."""

import pytest
import torch
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Partial, Replicate
from torch.nn.parallel import DistributedDataParallel

import distlab


def linear():
    torch.manual_seed(0)
    return torch.nn.Linear(4, 4)


def partial_sum():
    mesh = fully_shard(linear()).weight.device_mesh
    return torch.distributed.tensor.DTensor.from_local(torch.ones(2), mesh, [Partial()])


@pytest.mark.parametrize(
    ("make", "way"),
    [
        (lambda: fully_shard(linear()).state_dict(), "full_state_dict=True"),
        (lambda: [torch.ones(1), {"a": fully_shard(linear()).weight}], r"full_tensor\(\)"),
        (lambda: fully_shard(linear()), "full_state_dict=True"),
        (partial_sum, r"full_tensor\(\)"),
        (lambda: (1, DistributedDataParallel(linear())), r"model\.module"),
    ],
)
def test_a_part_is_refused(make, way):
    with pytest.raises(distlab.RunFailed, match=way):
        distlab.launch(make, device="cpu")


def test_each_way_that_is_advised_gives_the_whole():
    def work():
        model = fully_shard(linear())
        whole = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
        return (
            whole["weight"],
            model.weight.full_tensor(),
            model.weight.redistribute(placements=[Replicate()]),
            DistributedDataParallel(linear()).module.weight,
        )

    for weight in sum(distlab.launch(work, device="cpu").results, ()):
        assert weight.tolist() == linear().weight.tolist()
