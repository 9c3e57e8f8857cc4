"""Save and resume a training run. Every rank makes each of these calls, at the same step."""

import json
import os
import uuid
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from distlab.core import private, stand_in
from distlab.core.findings import BadInput
from distlab.core.ipython import after_this_cell, any_shell
from distlab.training import state, tensors
from distlab.training.claim import Claim
from distlab.training.saved import AFRESH, STATE, Saved, newest
from distlab.training.store import UNFINISHED, CheckpointError, Store, new_name, step_of
from distlab.training.together import Together
from distlab.training.world import World


class Checkpoints:
    """The checkpoints of one run, at `target`: a folder, s3://... or gs://....

    `parts` names whatever has `state_dict` and `load_state_dict`: the model, optimizer, scheduler
    and sampler. Each rank's random states go with them. `config` is JSON that must be the same to
    resume, and so is `data`, a name or a hash of what is trained on. The last `keep` checkpoints
    are kept. Raises at once if `target` can't be written, or if another run is using it.
    """

    def __init__(
        self,
        target: str | os.PathLike[str],
        parts: Mapping[str, Any],
        *,
        config: Mapping[str, Any] | None = None,
        keep: int = 3,
        data: str | None = None,
    ) -> None:
        if keep < 1:
            raise BadInput(f"keep must be at least 1, not {keep}.")
        self._store, self._world, self._keep = Store(target), World.current(), keep
        self._parts = {name: _unwrapped(part) for name, part in parts.items()}
        self._config, self._data = json.loads(json.dumps(dict(config or {}))), data
        self._damaged: set[str] = set()
        self._claim: Claim | None = None
        # On rank 0: the saves that were there when this run last looked, and those of this run.
        self._seen: set[str] = set()
        self._own: set[str] = set()
        #: Where the checkpoint is that was last saved or resumed.
        self.latest: str | None = None
        #: The checkpoint that was resumed.
        self.resumed: Saved | None = None
        self._require_writable()

    def save(self, step: int) -> str:
        """Record that `step` steps are done, and say where. Raises CheckpointError if it can't."""
        store, world = self._store, self._world
        together = Together(world, store, f"Step {step} could not be saved in {store.target}")
        data = self._agreed_data()
        if self.resumed:
            self._require_same_data(self.resumed, data)
        names, randoms = zip(*world.gather((new_name(step), state.random_states())), strict=True)
        name, found = names[0], dict[str, torch.Tensor]()
        content = {
            "step": step,
            "config": self._config,
            "data": data,
            "kinds": _kinds(self._parts),
            "parts": {
                key: state.split(part.state_dict(), key, found) for key, part in self._parts.items()
            },
            "random": randoms,
        }
        files = tensors.Files(store, name)

        def begin() -> None:
            self._require_no_other_run()
            self._own.add(name)
            store.begin(name)

        def write() -> dict[str, str]:
            # The library knows nothing of Horovod: each rank would take itself for the only one.
            if world.engine == "torch" or world.rank == 0:
                tensors.save(found, files, alone=world.engine != "torch")
            if world.rank == 0:
                with files.create_stream(STATE, "wb") as stream:
                    stream.write(json.dumps(content).encode())
            store.verify(name, files.written)
            return files.written

        try:
            together.on_rank_0(begin)
            written = together.on_every_rank(write)
            digests = {file: digest for each in written for file, digest in each.items()}
            together.on_rank_0(lambda: store.commit(name, digests))
        except CheckpointError:
            if store.local:  # give a full disk its space back. The next save tidies a bucket
                with suppress(CheckpointError):
                    together.on_rank_0(lambda: store.remove(name))
            raise
        try:
            tidying = Together(world, store, "Old checkpoints could not be removed")
            tidying.on_rank_0(lambda: self._prune(name))
        except CheckpointError as error:
            world.warn(str(error))
        self.latest = store.where(name)
        return self.latest

    def resume(self) -> int:
        """Load the newest sound checkpoint, and give its step. With none yet, give 0."""
        store, world = self._store, self._world
        names = Together(world, store, f"{store.target} can't be read").on_rank_0(store.names)
        saved = newest(store, world, self._damaged)
        if saved:
            self._load(saved)
        self._own |= set(names)
        return saved.step if saved else 0

    def close(self) -> None:
        """Let another run use the target. The end of the process, or of a cell, does so too."""
        if self._claim:
            self._claim.release()

    def _load(self, saved: Saved) -> None:
        self._require_same_data(saved, self._agreed_data())
        before, now = saved.content["config"], self._config
        if differences := [
            f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
            for key in {**before, **now}
            if before.get(key) != now.get(key)
        ]:
            raise saved.refusal("configuration", "; ".join(differences))
        if (kinds := _kinds(self._parts)) != saved.content["kinds"]:
            raise saved.refusal("program", f"it holds {saved.content['kinds']}, not {kinds}")
        together = Together(self._world, self._store, f"{saved.path} can't be read")
        together.on_every_rank(lambda: saved.load(self._parts))
        randoms, rank = saved.content["random"], self._world.rank
        if rank < len(randoms):
            state.set_random_states(randoms[rank])
        else:  # a rank that is new must not repeat another's numbers
            state.seed_all(*randoms[0]["python"][1][:4], saved.step, rank)
        self.latest, self.resumed = saved.path, saved

    def _agreed_data(self) -> str | None:
        own = self._data or (stand_in.NAME if stand_in.is_used() else None)
        first, *others = self._world.gather(own)
        for rank, other in enumerate(others, 1):
            if other != first and stand_in.NAME in (first, other):
                raise BadInput(
                    f"Of ranks 0 and {rank}, one has {stand_in.DESCRIPTION}. Run `distlab data "
                    "fetch` on each machine."
                )
        return first

    def _require_same_data(self, saved: Saved, now: str | None) -> None:
        before = saved.content.get("data", now)  # the first release did not record it
        # A script may load its data after it resumes, and will then get the stand-in again.
        if (before, now) == (stand_in.NAME, None) and stand_in.real_data_is_missing():
            return stand_in.mark()
        if before != now and ((before and now) or stand_in.NAME in (before, now)):
            words = {None: "real data", stand_in.NAME: stand_in.DESCRIPTION}
            said = f"it had {words.get(before, before)}, and this run has {words.get(now, now)}"
            raise BadInput(f"{saved.path} was trained on other data: {said}. {AFRESH}")

    def _require_writable(self) -> None:
        store, world = self._store, self._world
        probe = world.gather(f".probe-{uuid.uuid4().hex[:8]}")[0]
        together = Together(world, store, f"Checkpoints can't be written to {store.target}")

        def write() -> None:
            with store.write(probe) as file:
                file.write(b"distlab")

        def read() -> None:
            try:
                store.read(probe).close()
            except FileNotFoundError:
                raise OSError(f"rank {world.rank} does not share it with rank 0") from None

        def claim() -> None:
            store.remove_file(probe)
            self._take_claim()
            self._seen = set(store.names())

        try:
            together.on_rank_0(write)
            together.on_every_rank(read)
            together.on_rank_0(claim)
        except CheckpointError as error:
            if store.local and world.rank == 0:
                with suppress(OSError):
                    store.remove_file(probe)
            raise BadInput(str(error)) from None

    def _take_claim(self) -> None:
        self._claim = claim = Claim(self._store)
        weakref.finalize(self, claim.release)
        # A kernel keeps its variables for hours, and would shut out the ranks that it starts.
        if any_shell():
            after_this_cell(lambda _: claim.release())

    def _require_no_other_run(self) -> None:
        store = self._store
        if not (self._claim and self._claim.is_held()):
            self._take_claim()
        for name in set(store.names()) - self._seen - self._own:
            if store.condition(name) == "complete":
                raise BadInput(
                    f"Another run has saved {store.where(name)} since this one began. Give each "
                    "run its own place for checkpoints, or resume from that one."
                )

    def _prune(self, saved: str) -> None:
        """Remove unfinished saves, and this run's own old checkpoints. Leave all else."""
        store, kept = self._store, 1
        store.remove_file(f"{saved}/{UNFINISHED}")
        if not (self._claim and self._claim.is_held()):
            return
        for name in store.names():
            condition = store.condition(name)
            older = name != saved and (step_of(name) or 0) <= (step_of(saved) or 0)
            if older and condition == "complete" and name in self._own - self._damaged:
                kept += 1
                if kept > self._keep:
                    store.remove(name)
            elif condition == "unfinished":
                store.remove(name)


def _unwrapped(part: Any) -> Any:
    """Return a model without DDP or torch.compile, which put a prefix on every weight's name."""
    while isinstance(part, DistributedDataParallel) or hasattr(part, private.COMPILED_MODULE):
        part = (
            getattr(part, private.COMPILED_MODULE)
            if hasattr(part, private.COMPILED_MODULE)
            else part.module
        )
    return part


def _kinds(parts: Mapping[str, Any]) -> dict[str, str]:
    """Name each part's class. A model is known by its weights' names and shapes instead."""
    return {
        key: "Module" if isinstance(part, nn.Module) else type(part).__name__
        for key, part in parts.items()
    }
