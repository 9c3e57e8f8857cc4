"""A few annotated DDP steps, for either profiler.

distlab local torchrun --standalone --nproc-per-node 2 train_profiled.py
distlab local nsys profile --trace nvtx,cuda \
    torchrun --standalone --nproc-per-node 2 train_profiled.py --nsys
"""

import argparse
from contextlib import nullcontext

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel

import distlab
from distlab.data import fashion_mnist
from distlab.workloads.fashion import classifier


def main():
    parser = argparse.ArgumentParser()
    # On a GPU, both profilers need NVIDIA's tracing library, which serves only one at a time.
    parser.add_argument("--nsys", action="store_true", help="leave PyTorch's profiler off")
    nsys = parser.parse_args().nsys

    device = distlab.device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    images, labels = fashion_mnist("test")
    model = DistributedDataParallel(classifier().to(device))
    optimizer = torch.optim.Adam(model.parameters())

    with nullcontext() if nsys else distlab.profile("under torchrun") as profiler:
        for _ in range(12):
            with distlab.span("data"):
                chosen = torch.randint(len(images), (256,))
                x, y = images[chosen].to(device), labels[chosen].to(device)
            with distlab.span("forward"):
                loss = F.cross_entropy(model(x), y)
            with distlab.span("backward"):
                loss.backward()
            with distlab.span("optimizer"):
                optimizer.step()
                optimizer.zero_grad()
            if profiler:
                profiler.step()
    dist.barrier()


if __name__ == "__main__":
    main()
    dist.destroy_process_group()
