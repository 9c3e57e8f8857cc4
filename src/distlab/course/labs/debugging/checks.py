"""Checks for the lab on debugging. Where an answer hangs, diagnosis says why in its own words."""

import copy
from itertools import combinations, pairwise
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from distlab.core.text import plural
from distlab.course.labs import models
from distlab.course.labs.debugging import gathering, numerics, whole
from distlab.grading import Exercise, Mistake, Seen, close, own_draw
from distlab.grading.exercise import number, scaled, wrong_type

EPOCHS, LARGE_WORLD = 100, 1024


def observe_mean_loss(answer: Any, _: None) -> Seen:
    loss = own_draw().abs() + 1
    return Seen(loss=loss, got=answer(loss.clone()))


def judge_mean_loss(ranks: list[Seen]) -> None:
    got, total = number(ranks[0].got, "mean_loss on rank 0"), sum(rank.loss for rank in ranks)
    if close(got, ranks[0].loss) or close(got, ranks[0].loss / len(ranks)):
        raise Mistake(
            "own-loss",
            "Rank 0 returns only its own loss.",
            "The collective was needed. Keep it, and have every rank call it.",
        )
    if not close(got, total / len(ranks)):
        raise Mistake(
            "not-the-mean", "That is not the mean loss.", "Divide the sum by the world size."
        )
    if any(rank.got is not None for rank in ranks[1:]):
        raise Mistake(
            "every-rank-returns", "The other ranks return a number too.", "They should return None."
        )


def observe_train_uneven(answer: Any, counts: tuple[int, ...]) -> Seen:
    model, rank = DistributedDataParallel(models.small_model()), dist.get_rank()
    batches = [[models.batch(4) for _ in range(count)] for count in counts][rank]
    used, weights, piled = [], [], []

    def on_forward(_: nn.Module, inputs: Any) -> None:
        used.append(inputs[0].clone())
        weights.append(models.weights(model))

    first = next(model.parameters())
    first.register_hook(lambda _: piled.append(first.grad is not None and bool(first.grad.any())))
    model.module.register_forward_pre_hook(on_forward)
    answer(model, torch.optim.SGD(model.parameters(), lr=0.1), list(batches))
    dist.barrier()
    missed = sum(not any(close(batch, images) for batch in used) for images, _ in batches)
    weights.append(end := models.weights(model))
    steps = sum(not close(before, after, 0) for before, after in pairwise(weights))
    return Seen(piled=any(piled), missed=missed, batches=len(batches), steps=steps, end=end)


def judge_train_uneven(ranks: list[Seen]) -> None:
    if missed := sum(rank.missed for rank in ranks):
        raise Mistake(
            "batches-dropped",
            f"{missed} of the batches were never trained on.",
            "Stopping at the shortest rank is a fair fix elsewhere. Here, use every batch.",
        )
    for seen in (seen for seen in ranks if seen.steps < seen.batches):
        said = f"In {seen.batches} batches, the weights changed {plural(seen.steps, 'time')}."
        raise Mistake("no-step", said, "Each batch has its own backward pass and optimizer step.")
    if any(rank.piled for rank in ranks):
        raise Mistake("not-zeroed", "The gradients pile up from step to step.", "Keep `zero_grad`.")
    if not all(close(rank.end, ranks[0].end) for rank in ranks):
        raise Mistake(
            "replicas-differ",
            "Nothing hangs, but the ranks end with different weights.",
            "They must still average their gradients: call `model` itself, with no `no_sync`.",
        )


def observe_swap(answer: Any, size: int) -> Seen:
    tensor = own_draw(size)
    return Seen(tensor=tensor, got=answer(tensor.clone(), dist.get_rank() ^ 1))


def judge_swap(ranks: list[Seen]) -> None:
    for rank, seen in enumerate(ranks):
        if not isinstance(seen.got, torch.Tensor):
            raise wrong_type(seen.got, "swap", "the partner's tensor")
        if close(seen.got, seen.tensor):
            raise Mistake(
                "own-tensor",
                f"Rank {rank} ends with its own tensor.",
                "Receive into a second tensor, send the first, and return the second.",
            )
        if not close(seen.got, ranks[rank ^ 1].tensor):
            raise Mistake(
                "not-arrived",
                f"Rank {rank} does not have its partner's numbers.",
                "Wait for every handle before you return.",
            )


class _TwoHeads(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Linear(models.FEATURES, 5)
        self.heads = nn.ModuleList(nn.Linear(5, models.CLASSES) for _ in range(2))

    def forward(self, inputs: torch.Tensor, task: int) -> torch.Tensor:
        return self.heads[task](self.body(inputs).tanh())


def observe_wrap(answer: Any, _: None) -> Seen:
    model = _TwoHeads()
    wrapped = answer(model)
    if not isinstance(wrapped, DistributedDataParallel):
        return Seen(got=type(wrapped).__name__ if wrapped is not None else None, trained=None)
    start, optimizer = models.weights(model), torch.optim.SGD(model.parameters(), lr=0.1)
    for task in (0, 0, 1, dist.get_rank() % 2):
        optimizer.zero_grad()
        wrapped(own_draw(3, models.FEATURES), task).sum().backward()
        optimizer.step()
    end = models.weights(model)
    return Seen(trained=not any(map(torch.equal, start, end)), end=end)


def judge_wrap(ranks: list[Seen]) -> None:
    if ranks[0].trained is None:
        raise Mistake("not-wrapped", "wrap did not return a DDP model.", "Return the wrapper.")
    if not ranks[0].trained:
        raise Mistake(
            "head-frozen",
            "Some weights never change.",
            "Freezing suits a layer that is never used. Each head here is used in some steps.",
        )
    if not all(close(rank.end, ranks[0].end) for rank in ranks):
        raise Mistake("replicas-differ", "The ranks drift apart.", "DDP must see every parameter.")


def observe_epochs(answer: Any, _: None) -> Seen:
    torch.manual_seed(dist.get_rank() + int(torch.randint(1 << 30, ())))
    given = answer(torch.utils.data.TensorDataset(torch.arange(96)), 3)
    try:
        given = iter(given)
    except TypeError:
        return Seen(got=given, samples=None)
    batches = [pair[0] for pair in given]
    usable = batches and all(isinstance(batch, torch.Tensor) for batch in batches)
    if not usable:
        return Seen(got=batches or None, samples=None)
    return Seen(samples=torch.cat(batches).tolist(), sizes=sorted(set(map(len, batches))))


def judge_epochs(ranks: list[Seen]) -> None:
    if ranks[0].samples is None:
        raise wrong_type(ranks[0].got, "epochs", "the loader's batches, by `yield`")
    if (sizes := ranks[0].sizes) != [8]:
        raise Mistake("batch-size", f"Rank 0's batches have {sizes} samples.", "Make them 8.")
    share = 96 // len(ranks)
    if len(ranks[0].samples) != 3 * share:
        raise Mistake(
            "not-sharded",
            f"Rank 0 gets {len(ranks[0].samples)} samples in 3 epochs, not {3 * share}.",
            "Each rank should get its own share of every epoch.",
        )
    epochs = [[rank.samples[n * share : (n + 1) * share] for rank in ranks] for n in range(3)]
    if any(
        sorted(index for part in epoch for index in part) != list(range(96)) for epoch in epochs
    ):
        raise Mistake(
            "shards-overlap",
            "In one epoch, some samples are used twice and others not at all.",
            "The ranks cut up one shuffle, so their samplers need the same seed.",
        )
    if any(first == second for first, second in combinations(epochs, 2)):
        raise Mistake(
            "same-order",
            "Two epochs have the same order.",
            "Does whatever shuffles know which epoch it is?",
        )


def observe_adjust_rate(answer: Any, offset: float) -> Seen:
    # Quarters are exact in floating point, so that a loss can equal the best.
    losses = 5 + torch.arange(dist.get_world_size()) * 2.0 + torch.randint(8, ()) / 4
    optimizer = torch.optim.SGD(models.small_model().parameters(), lr=0.8)
    best = float(losses.mean()) + offset
    got = answer(optimizer, losses[dist.get_rank()].clone(), best)
    return Seen(got=got, best=best, offset=offset, rate=optimizer.param_groups[0]["lr"])


def judge_adjust_rate(ranks: list[Seen]) -> None:
    seen, got = ranks[0], [number(rank.got, "adjust_rate") for rank in ranks]
    if len({rank.rate for rank in ranks}) > 1:
        raise Mistake(
            "rates-differ",
            f"Their learning rates end as {', '.join(f'{rank.rate:g}' for rank in ranks)}.",
            "They must all decide from the same number.",
        )
    if seen.rate != (0.4 if seen.offset <= 0 else 0.8):
        raise Mistake(
            "wrong-decision",
            "The ranks agree, but not on what the mean loss calls for.",
            "Use the mean over ranks: not the sum, and not one rank's loss.",
        )
    if not close(got, [seen.best - max(0, seen.offset)] * len(ranks)):
        raise Mistake(
            "wrong-best",
            "You return the wrong best loss.",
            "It is the lower of `best` and the mean.",
        )


def observe_weighted_backward(answer: Any, sizes: tuple[int, ...]) -> Seen:
    model, sizes = models.small_model(), sizes[: dist.get_world_size()]
    images, labels = models.batch(sum(sizes))
    parts = list(zip(images.split(list(sizes)), labels.split(list(sizes)), strict=True))
    each = [models.reference_gradients(model, *part) for part in parts]
    wrapped = DistributedDataParallel(copy.deepcopy(model))
    answer(wrapped, *parts[dist.get_rank()])
    return Seen(
        got=models.gradients(wrapped),
        right=models.reference_gradients(model, images, labels),
        of_means=[torch.stack(copies).mean(0) for copies in zip(*each, strict=True)],
    )


def judge_weighted_backward(ranks: list[Seen]) -> None:
    seen = ranks[0]
    if all(close(rank.got, rank.right) for rank in ranks):
        return
    if close(seen.got, seen.of_means):
        raise Mistake(
            "mean-of-means",
            "Each rank counts equally, however many samples it has.",
            "Every sample should count the same, whichever rank it is on.",
        )
    if close(seen.got, scaled(seen.right, 1 / len(ranks))):
        raise Mistake(
            "divided-twice",
            f"Your gradients are {len(ranks)} times too small.",
            "DDP divides by the world size as well.",
        )
    raise Mistake(
        "wrong-gradients",
        "Your gradients differ from those of one process on all the samples.",
        "Work out on paper how much one sample counts, after DDP's mean.",
    )


def observe_average_and_clip(answer: Any, limit: float) -> Seen:
    model, size = models.small_model(), dist.get_world_size()
    drawn = [torch.randn(size, *parameter.shape) for parameter in model.parameters()]
    for parameter, gradients in zip(model.parameters(), drawn, strict=True):
        parameter.grad = gradients[dist.get_rank()].clone()
    answer(model, limit)
    got = torch.cat([gradient.flatten() for gradient in models.gradients(model)])
    return Seen(limit=limit, got=got, every=torch.cat([each.flatten(1) for each in drawn], 1))


def judge_average_and_clip(ranks: list[Seen]) -> None:
    seen = ranks[0]

    def clipped(gradient: torch.Tensor) -> torch.Tensor:
        return gradient * (seen.limit / gradient.norm(dim=-1, keepdim=True)).clamp(max=1)

    if all(close(rank.got, clipped(seen.every.mean(0))) for rank in ranks):
        return
    if close(seen.got, clipped(seen.every).mean(0)):
        raise Mistake(
            "clipped-first",
            "You average gradients that each rank has already clipped.",
            "One process would clip the gradient of the whole batch. Average first.",
        )
    if close(seen.got, clipped(seen.every.sum(0)) / len(ranks)):
        raise Mistake(
            "clipped-the-sum", "You clip the sum.", "Divide by the world size before you clip."
        )
    if close(seen.got, seen.every.mean(0)):
        raise Mistake("not-clipped", "The gradients are not clipped.", "Keep clip_grad_norm_.")
    raise Mistake(
        "wrong-gradients",
        "Your gradients differ from the clipped mean.",
        "Average every gradient, and then clip them all together, once.",
    )


def observe_augmentation_seed(answer: Any, _: None) -> Seen:
    cases = [(seed, epoch) for seed in range(3) for epoch in range(EPOCHS)]
    seen = Seen(got=[answer(*case) for case in cases], again=answer(*cases[0]), large=[])
    for rank in range(LARGE_WORLD if dist.get_world_size() == 3 else 0):
        with mock.patch.multiple(
            dist, get_rank=lambda r=rank: r, get_world_size=lambda: LARGE_WORLD
        ):
            seen.large.append([answer(0, epoch) for epoch in range(2)])
    return seen


def judge_augmentation_seed(ranks: list[Seen]) -> None:
    for value in (value for seen in ranks for value in seen.got):
        if not isinstance(value, int) or not -(2**63) <= value < 2**64:
            raise wrong_type(value, "augmentation_seed", "a whole number of at most 64 bits")
    # torch's CPU generator reads only the low 32 bits of a seed.
    seeds = [[value % 2**32 for value in seen.got] for seen in ranks]
    if any(seen.again != seen.got[0] for seen in ranks):
        raise Mistake(
            "not-repeatable",
            "The same arguments gave two different seeds.",
            "A run should be repeatable. Use only the seed, the epoch and the rank.",
        )
    if seeds[0] == seeds[1]:
        raise Mistake(
            "same-on-every-rank",
            "Every rank gets the same seed, in the low 32 bits that torch uses.",
            "Work `dist.get_rank()` into it.",
        )
    if seeds[0][0] == seeds[0][1]:
        raise Mistake(
            "same-every-epoch", "Every epoch gets the same seed.", "Work `epoch` into it."
        )
    if seeds[0][0] == seeds[0][EPOCHS]:
        raise Mistake("seed-ignored", "The run's seed makes no difference.", "Work `seed` into it.")
    runs = ([own[first : first + EPOCHS] for own in seeds] for first in (0, EPOCHS, 2 * EPOCHS))
    if any(len({value for own in run for value in own}) < EPOCHS * len(ranks) for run in runs):
        raise Mistake(
            "seeds-collide",
            f"On {len(ranks)} ranks, one seed is used twice within {EPOCHS} epochs.",
            "Give each pair of epoch and rank a number of its own.",
        )
    large = [seed % 2**32 for own in ranks[0].large for seed in own]
    # An answer that finds its rank in another way gives just two. A hash may clash once.
    if 2 < len(set(large)) < len(large) - 1:
        said = f"On {LARGE_WORLD:,} ranks, the first two epochs would share seeds."
        raise Mistake("few-ranks-only", said, "How many numbers does one epoch need?")


EXERCISES = {
    "mean_loss": Exercise(observe_mean_loss, judge_mean_loss, ranks=(2, 3), on_nccl=True),
    "train_uneven": Exercise(
        observe_train_uneven, judge_train_uneven, ranks=(2, 3), cases=((2, 4, 3), (3, 1, 1))
    ),
    "swap": Exercise(observe_swap, judge_swap, ranks=(2, 4), cases=(5, 300_000), on_nccl=True),
    "wrap": Exercise(observe_wrap, judge_wrap, ranks=(2,)),
    "epochs": Exercise(observe_epochs, judge_epochs, ranks=(2, 3)),
    "adjust_rate": Exercise(
        observe_adjust_rate, judge_adjust_rate, ranks=(2, 3), cases=(-0.5, 0.5, 0), on_nccl=True
    ),
    "weighted_backward": Exercise(
        observe_weighted_backward,
        judge_weighted_backward,
        ranks=(2, 3),
        cases=((9, 2, 4), (1, 5, 5)),
        on_nccl=True,
    ),
    "average_and_clip": Exercise(
        observe_average_and_clip, judge_average_and_clip, ranks=(2, 3), cases=(1.0, 100.0)
    ),
    "augmentation_seed": Exercise(
        observe_augmentation_seed, judge_augmentation_seed, ranks=(3, 11)
    ),
    "safe_loss": numerics.SAFE_LOSS,
    "validate": numerics.VALIDATE,
    "gather_features": gathering.EXERCISE,
    "is_correct": whole.EXERCISE,
}
