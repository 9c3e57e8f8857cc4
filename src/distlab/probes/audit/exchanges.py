"""What a rank's exchanges say about its kind of parallelism."""

from collections.abc import Iterable

import torch

from distlab.diagnosis.records import Group
from distlab.probes import parameters
from distlab.probes.training import Exchange

_MOST_REDUCTIONS = 10_000


class Exchanges:
    def __init__(self) -> None:
        #: In training, the ranks have exchanged more than metrics.
        self.any = False
        self.by_fsdp = False
        #: They have sent each other different activations, as stages and experts do.
        self.routed = False
        #: They have combined activations, as the parts of a split layer do.
        self.mixed = False
        self._activations = self._in_backward = False
        self._reduced: list[tuple[Group, int, int]] = []
        self._before_gradients = 0

    def add(self, exchange: Exchange, in_training: bool, weights: list[torch.Tensor]) -> bool:
        """Return whether this one may combine what the ranks learn, such as these `weights`."""
        self.by_fsdp |= exchange.made_by == "fsdp"
        self.routed |= exchange.is_routing and exchange.may_be_activations
        self._activations |= exchange.may_be_activations
        self._in_backward |= exchange.made_by in ("ddp", "fsdp")
        dense = list(filter(parameters.has_values, exchange.tensors))
        group = exchange.group
        if group and exchange.operation == "all_reduce" and len(self._reduced) < _MOST_REDUCTIONS:
            self._reduced += [(group, tensor.data_ptr(), tensor.numel()) for tensor in dense]
        combines = exchange.is_routing or (in_training and exchange.is_more_than_a_metric)
        if weights and not combines:  # a model of very few numbers
            own = {each.data_ptr() for each in (*weights, *_gradients(weights))}
            sizes = sum(tensor.numel() for tensor in dense), sum(each.numel() for each in weights)
            combines = sizes[0] == sizes[1] > 1 or any(each.data_ptr() in own for each in dense)
        self.any |= combines
        return combines

    def before_backward(self) -> None:
        self.mixed |= self._activations
        self._in_backward = False

    def after_backward(self) -> bool:
        """Return whether a wrapper has exchanged gradients in this pass."""
        self._before_gradients = len(self._reduced)
        return self._in_backward

    def stepped(self) -> None:
        self._reduced.clear()
        self._before_gradients, self._activations = 0, False

    def averaged_in(self, tensors: Iterable[torch.Tensor]) -> Group | None:
        """Return the group that all-reduced every gradient, singly or in one flat bucket."""
        singly = {(gradient.data_ptr(), gradient.numel()) for gradient in _gradients(tensors)}
        for group in dict.fromkeys(group for group, _, _ in self._reduced) if singly else ():
            reduced = {(start, size) for where, start, size in self._reduced if where == group}
            # Before backward has ended, an activation could have the bucket's size by chance.
            later = self._reduced[self._before_gradients :]
            buckets = {size for where, _, size in later if where == group}
            if singly <= reduced or sum(size for _, size in singly) in buckets:
                return group
        return None


def _gradients(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [each.grad for each in tensors if each.grad is not None and not each.grad.is_sparse]
