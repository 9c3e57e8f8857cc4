"""Score a model on held-out data, during a run or from a checkpoint."""

import hashlib
from functools import lru_cache
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from distlab.findings import BadInput
from distlab.training.saved import newest
from distlab.training.store import Store, step_of
from distlab.training.world import World
from distlab.workloads.settings import Metric, Result, Settings
from distlab.workloads.workload import Workload, load

CPU = torch.device("cpu")


def on_device(batch: tuple[Any, ...], model: nn.Module) -> tuple[Any, ...]:
    device = next(model.parameters()).device
    return tree_map_only(torch.Tensor, lambda it: it.to(device), batch)


@lru_cache(maxsize=1)
def _baselines(workload: Workload) -> dict[str, float]:
    return workload.baselines()


def measure(workload: Workload, model: nn.Module, world: World) -> Metric:
    """Whole batches are dealt out, with no padding, so any number of ranks gives one value."""
    everything, size = range(workload.test_samples), workload.test_batch_size
    scores = {}
    model.eval()
    with torch.no_grad():
        for start in everything[::size][world.rank :: world.size]:
            batch = workload.batch(list(everything[start : start + size]), held_out=True)
            scores[start] = workload.score(model, *on_device(batch, model))
    model.train()
    gathered = world.gather((scores, _baselines(workload) if world.rank == 0 else None))
    scores = {start: score for each, _ in gathered for start, score in each.items()}
    return metric(workload, workload.metrics([scores[it] for it in sorted(scores)]), gathered[0][1])


def metric(workload: Workload, values: dict[str, float], baselines: dict[str, float]) -> Metric:
    name = workload.metric_name
    return Metric(
        name,
        values.get(name),
        baselines.get(name),
        workload.baseline_name,
        workload.higher_is_better,
        {it: {"value": values[it], "baseline": baselines.get(it)} for it in values if it != name},
    )


def weights_sha256(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in model.state_dict().items():
        digest.update(name.encode())
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def hardware(device: torch.device, world: World) -> dict[str, Any]:
    """Return the fields of a result that say what it ran on. Every rank must ask together."""
    if device.type != "cuda":
        return {"device": device.type}
    card = torch.cuda.get_device_properties(device)
    names, uuids = zip(*world.gather((card.name, str(card.uuid))), strict=True)
    gpu = " and ".join(sorted(set(names)))
    return {"device": "cuda", "gpu": gpu, "gpu_shared": len(set(uuids)) < len(uuids)}


def evaluate(
    target: str, expected: str | None = None, data: str | None = None, device: torch.device = CPU
) -> Result:
    """Score the newest checkpoint in `target`, or the one that it names. Nothing is written."""
    folder, slash, name = target.rstrip("/").rpartition("/")
    one = step_of(name) is not None
    saved = newest(Store((folder + slash or ".") if one else target), World(), set(), name * one)
    if not saved:
        raise BadInput(f"There is no complete checkpoint in {target}.")
    config = saved.content["config"]
    if "workload" not in config or expected not in (None, config["workload"]):
        raise BadInput(f"{saved.path} was not written by `distlab train {expected or 'WORKLOAD'}`.")
    if bool(data) != config.get("own_data", False):
        cure = "Leave --data out." if data else "Give the same --data again."
        raise BadInput(
            f"{saved.path} was trained on {'the default' if data else 'your'} data. {cure}"
        )
    chosen = {key: config[key] for key in ("workload", "quick", "size", "column") if key in config}
    workload = load(Settings(**chosen, data=data))
    if workload.data_sha256 != config.get("data_sha256"):
        raise BadInput(
            f"{saved.path} was trained on other data, so nothing is known to be held out."
        )
    model = workload.model().to(device)
    saved.load({"model": model})
    scored = measure(workload, model, World())
    digest, sample = weights_sha256(model), workload.sample(model)
    about = {"sample": sample, **hardware(device, World())}
    return Result(config["workload"], 1, saved.step, 0, 0.0, scored, digest, saved.path, **about)
