"""A start for a model of your own: change load_data, make_model and loss_sum, and keep the rest.

distlab run -n 2 --audit train_own.py --data table.csv
"""

import argparse
import hashlib
from contextlib import nullcontext

import numpy
import torch
import torch.distributed as dist
import torch.nn.functional as F

import distlab
from distlab.training import Checkpoints, ResumableSampler, StopRequest


def load_data(path):
    """Tensors with a row for each sample. Here: a CSV whose last column is a class number."""
    rows = torch.from_numpy(numpy.loadtxt(path, numpy.float32, delimiter=",", skiprows=1))
    return rows[:, :-1], rows[:, -1].long()


def make_model(inputs, labels):
    hidden = torch.nn.Linear(inputs.shape[1], 256)
    return torch.nn.Sequential(hidden, torch.nn.ReLU(), torch.nn.Linear(256, int(labels.max()) + 1))


def loss_sum(model, inputs, labels):
    """A sum, not a mean, so that the loop can weigh the ranks by their shares."""
    return F.cross_entropy(model(inputs), labels, reduction="sum")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", required=True)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--checkpoint")
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()

    device = distlab.device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    data = load_data(options.data)
    model = torch.nn.parallel.DistributedDataParallel(make_model(*data).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    sampler, stop = ResumableSampler(len(data[0]), batch_size=64), StopRequest()
    parts = {"model": model, "optimizer": optimizer, "sampler": sampler}
    checkpoints = None
    if options.checkpoint:  # with the data's hash, a resume on other data is refused
        digest = hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in data))
        checkpoints = Checkpoints(options.checkpoint, parts, data=digest.hexdigest())
    done = checkpoints.resume() if checkpoints else 0
    if done and dist.get_rank() == 0:
        print(f"{checkpoints.latest} is at step {done} of {options.steps}")

    with distlab.profile("own") if options.profile else nullcontext() as profiler:
        for step in range(done + 1, options.steps + 1):
            with distlab.span("data"):
                batch = [tensor[sampler.share()].to(device) for tensor in data]
            with distlab.span("forward"):
                loss = loss_sum(model, *batch) * sampler.world_size / len(sampler.batch())
            with distlab.span("backward"):
                optimizer.zero_grad()
                loss.backward()
            with distlab.span("optimizer"):
                optimizer.step()
            sampler.advance()
            if profiler:
                profiler.step()
            signal = stop.agreed()
            if checkpoints and (signal or step % 100 == 0 or step == options.steps):
                checkpoints.save(step)
            if signal:
                raise SystemExit(128 + signal)
            if step in (1, options.steps) and dist.get_rank() == 0:
                print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
