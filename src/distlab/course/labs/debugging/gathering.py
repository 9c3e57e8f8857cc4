"""The check for a loss that needs every rank's features."""

from typing import Any

import torch
import torch.distributed as dist

from distlab.grading import Exercise, Mistake, Seen
from distlab.grading.exercise import ALONE, close, wrong_type


def _loss(features: torch.Tensor) -> torch.Tensor:
    weights = torch.arange(len(features) ** 2).view(len(features), -1).cos()
    return ((features @ features.T).tanh() * weights).sum()


def observe(answer: Any, shape: tuple[int, int]) -> Seen:
    rank, everybodys = dist.get_rank(), torch.randn(dist.get_world_size(), *shape) / 2
    own = everybodys[rank].clone().requires_grad_()
    if not isinstance(got := answer(own * 1), torch.Tensor):
        raise wrong_type(got, "gather_features", "one tensor")
    expected = everybodys.requires_grad_().flatten(0, 1)
    if got.requires_grad and got.shape == expected.shape:
        _loss(got).backward()
    (right,) = torch.autograd.grad(_loss(expected), everybodys)
    return Seen(got=got.detach(), expected=expected.detach(), gradient=own.grad, right=right[rank])


def judge(ranks: list[Seen]) -> None:
    size = len(ranks)
    for rank, seen in enumerate(ranks):
        if not close(seen.got, seen.expected):
            said = f"Rank {rank} does not get all the ranks' features, unchanged and in rank order."
            raise Mistake("wrong-features", said, "The loss must keep its value.")
    if any(seen.gradient is None for seen in ranks):
        hint = (
            "What `all_gather` fills in is outside the graph. Which part does a rank have already?"
        )
        raise Mistake("no-gradient", "No gradient reaches a rank's own features.", hint)
    # DDP divides by the world size.
    if all(close(seen.gradient, seen.right) for seen in ranks):
        said = f"After DDP's average, the gradient is exactly 1/{size} of one process's."
        hint = "Each sample's gradient exists on one rank only. What does an average do to it?"
        raise Mistake("too-small", said, hint)
    if not all(close(seen.gradient / size, seen.right) for seen in ranks):
        said = f"On {size} ranks, the gradient after DDP's average is not that of one process."
        raise Mistake("wrong-gradient", said, "Try it with `distlab.compare`, on 2 and on 3 ranks.")


EXERCISE = Exercise(observe, judge, (2, 3), ((3, 4), (1, 2)), ALONE, on_nccl=True)
