"""Generated lidar scans of trees. No real tree was measured: the shapes are caricatures."""

from typing import NamedTuple

import numpy


class Species(NamedTuple):
    height: float  # metres
    width: float  # of the crown, over the height
    trunk: float  # the bare share of the height
    widest: float  # where, from the crown's base at 0 to its top at 1
    roundness: float  # 1 is a cone, and less is rounder
    clumps: int  # few make a patchy crown


SPECIES = {
    "spruce": Species(22, 0.36, 0.12, 0.05, 1.0, 300),
    "pine": Species(22, 0.38, 0.58, 0.45, 0.5, 30),
    "oak": Species(19, 0.62, 0.28, 0.40, 0.5, 24),
    "birch": Species(19, 0.40, 0.30, 0.35, 0.7, 90),
    "poplar": Species(24, 0.26, 0.12, 0.45, 0.4, 200),
    "beech": Species(21, 0.55, 0.30, 0.55, 0.5, 300),
}


def scan(number: int, points: int = 4000) -> tuple[numpy.ndarray, int]:
    """Return tree `number`, always the same: its points in metres, and the index of its species."""
    random, label = numpy.random.RandomState(number), number % len(SPECIES)
    typical = list(SPECIES.values())[label]
    height, width = numpy.array(typical[:2]) * random.lognormal(0, 0.2, 2)
    trunk, widest = (numpy.array(typical[2:4]) + random.normal(0, 0.07, 2)).clip(0.02, 0.8)
    up = random.beta(1.3, 1.3, typical.clumps)
    outline = numpy.minimum(up / widest, (1 - up) / (1 - widest)) ** typical.roundness
    radius = outline * height * width / 2 * random.uniform(0.3, 1, len(up)) ** 0.3
    angle = random.uniform(0, 2 * numpy.pi, len(up))
    clumps = [
        radius * numpy.cos(angle),
        radius * numpy.sin(angle),
        height * (trunk + (1 - trunk) * up),
    ]
    cloud = numpy.stack(clumps, 1)[random.randint(len(up), size=points)]
    cloud += random.normal(0, 0.02 * height, cloud.shape)
    stem = points // 20
    cloud[:stem] = random.normal(0, 0.15, (stem, 3))
    cloud[:stem, 2] = random.uniform(0, 0.8 * height, stem)
    cloud[:, :2] += cloud[:, 2:] * random.normal(0, 0.04, 2)  # it leans
    return random.permutation(cloud), label
