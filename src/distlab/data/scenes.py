"""Generated scenes: Fashion-MNIST items, enlarged and tinted, that may hide parts of each other."""

import numpy
import torch
import torch.nn.functional as F

from distlab.data.fashion import DEVIATION, MEAN

SIDE = 96


def compose(
    number: int, items: torch.Tensor, labels: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return scene `number`: its picture, and each item's visible mask and class."""
    random = numpy.random.RandomState(number)
    picture = torch.from_numpy(random.uniform(0, 0.15, (3, SIDE, SIDE))).float()
    masks, classes = list[torch.Tensor](), []
    for index in random.randint(len(items), size=random.randint(1, 6)):
        size = random.randint(28, 48)
        top, left = random.randint(SIDE - size, size=2)
        item = F.interpolate(items[index, None] * DEVIATION + MEAN, size, mode="bilinear")[0, 0]
        item = F.pad(item, (left, SIDE - size - left, top, SIDE - size - top))
        mask = item > 0.08
        if mask.sum() < 40 or any((other & mask).sum() > 0.25 * other.sum() for other in masks):
            continue
        tint = torch.from_numpy(random.uniform(0.5, 1, (3, 1, 1))).float()
        picture = torch.where(mask, 0.15 + 0.85 * item * tint, picture)
        masks = [*(other & ~mask for other in masks), mask]
        classes.append(int(labels[index]) + 1)  # class 0 is the background
    stacked = torch.stack(masks) if masks else torch.zeros(0, SIDE, SIDE, dtype=torch.bool)
    return picture, stacked, torch.tensor(classes, dtype=torch.int64)
