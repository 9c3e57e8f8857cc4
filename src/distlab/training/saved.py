"""Find the newest sound checkpoint, and load it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from distlab.core.findings import BadInput
from distlab.core.versioned import Damaged
from distlab.training import state, tensors
from distlab.training.store import MANIFEST, Store
from distlab.training.together import Together
from distlab.training.world import World

STATE = "state.json"
AFRESH = "To start afresh, choose another place for checkpoints, or delete these."


@dataclass(frozen=True)
class Saved:
    """A checkpoint that has been verified."""

    path: str
    content: dict[str, Any]
    files: tensors.Files
    metadata: Any

    @property
    def step(self) -> int:
        return self.content["step"]

    def refusal(self, what: str, why: str) -> BadInput:
        return BadInput(f"{self.path} is from another {what}: {why}. {AFRESH}")

    def load(self, parts: Mapping[str, Any]) -> None:
        targets: dict[str, torch.Tensor] = {}
        for key, part in parts.items():
            targets |= self._targets(key, part)
        tensors.load(targets, self.files, self.metadata)
        for key, part in parts.items():
            part.load_state_dict(state.join(self.content["parts"][key], targets))

    def _targets(self, key: str, part: Any) -> dict[str, torch.Tensor]:
        """Return tensors to load a part into, sharded as this rank's are."""
        stored = {
            path: entry
            for path, entry in self.metadata.state_dict_metadata.items()
            if path.startswith(f"{key}.")
        }
        own: dict[str, torch.Tensor] = {}
        if isinstance(part, nn.Module):
            state.split(part.state_dict(), key, own)
            for path in {**stored, **own}:
                there = f"of shape {tuple(stored[path].size)}" if path in stored else "absent"
                here = f"of shape {tuple(own[path].shape)}" if path in own else "absent"
                if there != here:
                    raise self.refusal("model", f"{path} is {there} there, and {here} here")
            return own
        # A fresh optimizer has no state yet. Most of it will have its parameter's shape.
        groups = getattr(part, "param_groups", ())
        weights = (tensor for group in groups for tensor in group["params"])
        like = {f"{key}.state.{index}": weight for index, weight in enumerate(weights)}
        for path, entry in stored.items():
            weight, dtype = like.get(path.rpartition(".")[0]), entry.properties.dtype
            if weight is not None and weight.dim() and weight.shape == entry.size:
                own[path] = torch.empty_like(weight, dtype=dtype)
            else:
                own[path] = torch.empty(entry.size, dtype=dtype)
        return own


def newest(store: Store, world: World, damaged: set[str], only: str = "") -> Saved | None:
    """Return the latest sound checkpoint, and add those that it skips to `damaged`."""
    together = Together(world, store, f"The checkpoints in {store.target} can't be read")

    def finished() -> list[str]:
        names = (name for name in store.names() if only in ("", name))
        return [name for name in names if store.condition(name) != "unfinished"]

    def examine(name: str) -> str:
        try:
            if store.condition(name) == "unknown":
                raise Damaged(f"it has no {MANIFEST}. If it is a copy, copy that file too")
            digests = store.manifest(name)
            if not digests.keys() >= {STATE, tensors.METADATA}:
                raise Damaged("its manifest is incomplete")
            store.verify(name, dict(list(digests.items())[world.rank :: world.size]))
            tensors.read_metadata(tensors.Files(store, name), digests)
        except (Damaged, FileNotFoundError) as error:
            return str(error)
        return ""

    def read(name: str) -> None:
        with store.read(f"{name}/{STATE}") as stream:
            content = json.loads(stream.read())
        files = tensors.Files(store, name)
        metadata = tensors.read_metadata(files, store.manifest(name))
        opened.append(Saved(store.where(name), content, files, metadata))

    opened: list[Saved] = []
    faults = []
    for name in together.on_rank_0(finished):
        if fault := store.hide(max(together.on_every_rank(partial(examine, name)))):
            faults.append(f"{store.where(name)}, which is damaged: {fault}.")
            damaged.add(name)
        else:
            for fault in faults:
                world.warn(f"Skipping {fault}")
            together.on_every_rank(partial(read, name))
            return opened[0]
    if faults:  # to begin again unasked would pass for a resume
        raise BadInput(
            f"Every checkpoint in {store.target} is damaged. The newest is {faults[0]} {AFRESH}"
        )
    return None
