"""A Temporal Fusion Transformer (Lim and others, 2019) forecasts demand, and its spread.

Neighbouring windows of a series are nearly copies, so a random split would test on what was trained
on. The split is by time: every held-out target comes after every training target.
"""

import math
from datetime import timedelta
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from distlab.core.findings import BadInput
from distlab.data import sources
from distlab.data.readers.series import read_series
from distlab.data.readers.times import MONTH
from distlab.data.splitting import Split
from distlab.workloads.settings import Settings
from distlab.workloads.workload import Workload, fingerprint

QUANTILES = (0.1, 0.5, 0.9)
DAY = timedelta(days=1)
KNOWN = 5  # of the inputs, those that are known for the future too


def quantile_loss(forecast: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
    """Return each window's loss. To be too low costs q, and to be too high 1 - q."""
    error, q = actual[..., None] - forecast, actual.new_tensor(QUANTILES)
    return torch.maximum(q * error, (q - 1) * error).mean((1, 2))


class Gate(nn.Module):
    """Adds to `skip` as much of `new` as is of use."""

    def __init__(self, width: int, out: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(width, 2 * out), nn.LayerNorm(out)

    def forward(self, new: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        return self.norm(skip + F.glu(self.linear(F.dropout(new, 0.1, self.training))))


class GatedResidual(nn.Module):
    def __init__(self, features: int, width: int, out: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(features, width), nn.ELU(), nn.Linear(width, width))
        self.skip = nn.Identity() if features == out else nn.Linear(features, out)
        self.gate = Gate(width, out)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.gate(self.body(inputs), self.skip(inputs))


class Selection(nn.Module):
    """Weighs the input variables anew at each time."""

    def __init__(self, variables: int, width: int) -> None:
        super().__init__()
        self.scale, self.shift = (nn.Parameter(torch.randn(variables, width)) for _ in range(2))
        self.weigh = GatedResidual(variables * width, width, variables)
        self.each = nn.ModuleList(GatedResidual(width, width, width) for _ in range(variables))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        embedded = inputs[..., None] * self.scale + self.shift
        each = torch.stack([net(embedded[:, :, n]) for n, net in enumerate(self.each)], 2)
        return (self.weigh(embedded.flatten(2)).softmax(2)[..., None] * each).sum(2)


class TemporalFusion(nn.Module):
    """The Temporal Fusion Transformer for one series, so with no static inputs."""

    def __init__(self, width: int, heads: int = 4) -> None:
        super().__init__()
        self.select_past, self.select_future = Selection(KNOWN + 1, width), Selection(KNOWN, width)
        self.encoder, self.decoder = (nn.LSTM(width, width, batch_first=True) for _ in range(2))
        self.enrich, self.feed = (GatedResidual(width, width, width) for _ in range(2))
        self.gates = nn.ModuleList(Gate(width, width) for _ in range(3))
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.value, self.out = nn.Linear(width, width), nn.Linear(width, len(QUANTILES))
        self.heads = heads

    def forward(self, past: torch.Tensor, future: torch.Tensor) -> torch.Tensor:
        past, future, now = self.select_past(past), self.select_future(future), past.shape[1]
        before, state = self.encoder(past)
        ordered = torch.cat([before, self.decoder(future, state)[0]], 1)
        local = self.gates[0](ordered, torch.cat([past, future], 1))
        rich = self.enrich(local)
        # The heads share one set of values, so their mean weight says where the model looked.
        query, key = (
            tensor.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for tensor in (self.query(rich[:, now:]), self.key(rich))
        )
        scores = query @ key.mT / math.sqrt(key.shape[3])
        scores = scores + torch.full_like(scores[0, 0], -math.inf).triu(now + 1)
        attended = self.gates[1](scores.softmax(3).mean(1) @ self.value(rich), rich[:, now:])
        return self.out(self.gates[2](self.feed(attended), local[:, now:]))


def seasons(step: timedelta, count: int) -> tuple[int, int]:
    """Return a short and a long cycle, in steps: a day and a week, where the series allows."""
    if step >= 7 * DAY:
        return (max(1, (365 * DAY if step % MONTH else 12 * MONTH) // step),) * 2
    day, week = (max(1, round(period / step)) for period in (DAY, 7 * DAY))
    return day, week if count >= 6 * week else day


class Forecast(Workload):
    """It forecasts the change from one season ago, so it begins where the baseline is."""

    metric_name, baseline_name, higher_is_better = "quantile loss", "seasonal naive", False
    batch_size, epochs, learning_rate = 64, 6, 3e-3

    def __init__(self, settings: Settings) -> None:
        self.width = settings.choose(16, 64, 256)
        path = Path(settings.data or sources.find("forecast") / "demand.csv")
        series = read_series(path, settings.column)
        self.data_sha256 = fingerprint([series.values, series.step])
        short, season = seasons(series.step, len(series.values))
        self.horizon = min(season, 12)
        self.context = 4 * self.horizon
        if len(series.values) < (least := season + 15 * self.horizon):
            raise BadInput(f"{path} has {len(series.values)} values, and needs {least} or more.")
        values = torch.tensor(series.values, dtype=torch.float64)
        earlier, change = values[:-season], values[season:] - values[:-season]
        split = len(change) * 4 // 5
        # Scales come from the training period too.
        self.scale = float(change[:split].std()) or 1.0
        level = (earlier - earlier[:split].mean()) / (float(earlier[:split].std()) or 1.0)
        turns = [2 * math.pi * torch.arange(len(change)) / period for period in (short, season)]
        clocks = [wave(turn) for turn in turns for wave in (torch.sin, torch.cos)]
        self.inputs = torch.stack([level, *clocks, change / self.scale], 1).float()
        # The first target of each window.
        self.starts = Split(
            range(self.context, split - self.horizon + 1),
            range(split, len(change) - self.horizon + 1),
        )
        self.train_samples, self.test_samples = map(len, self.starts)
        self.epochs = 1 if settings.quick else self.epochs

    def model(self) -> nn.Module:
        return TemporalFusion(self.width)

    def batch(self, indices: list[int], held_out: bool) -> tuple[torch.Tensor, ...]:
        starts = torch.tensor([self.starts.side(held_out)[index] for index in indices])[:, None]
        past = self.inputs[starts + torch.arange(-self.context, 0)]
        future = self.inputs[starts + torch.arange(self.horizon)]
        return past, future[..., :KNOWN], future[..., KNOWN]

    def loss(self, model: nn.Module, *batch: torch.Tensor) -> tuple[torch.Tensor, float]:
        past, future, actual = batch
        return quantile_loss(model(past, future), actual).sum(), len(actual)

    def score(self, model: nn.Module, *batch: torch.Tensor) -> float:
        return float(self.loss(model, *batch)[0])

    def metrics(self, scores: list[float]) -> dict[str, float]:
        """Return the errors, in the series' own unit."""
        return {self.metric_name: self.scale * sum(scores) / self.test_samples}

    def baselines(self) -> dict[str, float]:
        """Score the value one season ago, with the spread of its errors in the training period."""
        errors = self.inputs[: self.starts.test[0], KNOWN]
        spread = (errors - errors.median()).quantile(torch.tensor(QUANTILES))
        actual = self.batch(list(range(self.test_samples)), held_out=True)[2]
        return self.metrics([float(quantile_loss(spread, actual).sum())])


WORKLOAD = Forecast
