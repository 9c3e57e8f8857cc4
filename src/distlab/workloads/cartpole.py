"""A policy gradient, with a learned value as its baseline, balances Gymnasium's CartPole.

There is no data set. A sample is the seed of an episode, which a rank plays with the current
weights. Episodes grow longer as the policy improves, so steps do too.
"""

import gymnasium
import numpy
import torch
import torch.nn.functional as F
from torch import nn

from distlab.core.findings import BadInput
from distlab.workloads.settings import Settings
from distlab.workloads.workload import Workload

DISCOUNT, TRACE = 0.98, 0.9
AIM = 400.0  # of 500


class Agent(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.policy = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 1))
        self.value = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 1))

    def forward(self, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the log-odds of pushing right, and the return to come, scaled to at most 1."""
        states = states * states.new_tensor((1, 1, 10, 1))  # the pole's angle is small
        return self.policy(states)[:, 0], self.value(states)[:, 0]


@torch.no_grad()
def play(agent: nn.Module, seeds: list[int]) -> list[tuple[list[numpy.ndarray], list[int], bool]]:
    """Play episodes side by side. Return their states, actions and whether the pole fell."""
    worlds = [gymnasium.make("CartPole-v1", disable_env_checker=True) for _ in seeds]
    states = [[world.reset(seed=seed)[0]] for world, seed in zip(worlds, seeds, strict=True)]
    actions, fell = [list[int]() for _ in seeds], [False] * len(seeds)
    playing, device = list(range(len(seeds))), next(agent.parameters()).device
    while playing:
        now = torch.from_numpy(numpy.stack([states[game][-1] for game in playing])).to(device)
        for game, chance in zip(playing.copy(), agent(now)[0].sigmoid().tolist(), strict=True):
            # From the episode's own generator, so that it is the same episode on any rank.
            actions[game].append(int(worlds[game].np_random.random() < chance))
            state, _, fell[game], timed_out, _ = worlds[game].step(actions[game][-1])
            states[game].append(state)
            if fell[game] or timed_out:
                playing.remove(game)
    return list(zip(states, actions, fell, strict=True))


def advantages(values: list[float], fell: bool) -> list[float]:
    """Return how much better than expected each action was (Schulman and others, 2015)."""
    values, found = [*values[:-1], 0 if fell else values[-1]], [0.0]
    for time in reversed(range(len(values) - 1)):
        surprise = 1 - DISCOUNT + DISCOUNT * values[time + 1] - values[time]
        found.append(surprise + DISCOUNT * TRACE * found[-1])
    return found[:0:-1]


class CartPole(Workload):
    metric_name, baseline_name = "return", "the aim"
    batch_size, epochs, learning_rate = 16, 1, 1e-2
    test_batch_size, data_name = 25, "its own games of CartPole"

    def __init__(self, settings: Settings) -> None:
        if settings.data:
            raise BadInput("cartpole makes its own data, and takes no --data.")
        self.width = settings.choose(32, 256, 1024)
        self.train_samples, self.test_samples = (800, 25) if settings.quick else (4800, 100)

    def model(self) -> nn.Module:
        return Agent(self.width)

    def batch(self, indices: list[int], held_out: bool) -> tuple[torch.Tensor, ...]:
        return (2 * torch.tensor(indices) + held_out,)  # odd seeds are never trained on

    def loss(self, model: nn.Module, *batch: torch.Tensor) -> tuple[torch.Tensor, float]:
        # Play goes round DDP's wrapper, which expects one forward pass for each backward.
        episodes = play(getattr(model, "module", model), batch[0].tolist())
        states = torch.from_numpy(numpy.concatenate([episode[0] for episode in episodes]))
        odds, values = model(states.to(batch[0].device))
        lengths, loss = [len(episode[0]) for episode in episodes], values.new_zeros(())
        for (_, actions, fell), odd, value in zip(
            episodes, odds.split(lengths), values.split(lengths), strict=True
        ):
            gain, acted = (
                value.new_tensor(advantages(value.tolist(), fell)),
                value.new_tensor(actions),
            )
            unlikely = F.binary_cross_entropy_with_logits(odd[:-1], acted, reduction="none")
            error = value[:-1] - (value[:-1].detach() + gain)
            loss = loss + (gain * unlikely + error.square()).sum()
        return loss, sum(lengths) - len(lengths)

    def score(self, model: nn.Module, *batch: torch.Tensor) -> int:
        return sum(len(actions) for _, actions, _ in play(model, batch[0].tolist()))

    def metrics(self, scores: list[int]) -> dict[str, float]:
        return {self.metric_name: sum(scores) / self.test_samples}

    def baselines(self) -> dict[str, float]:
        return {self.metric_name: AIM}


WORKLOAD = CartPole
