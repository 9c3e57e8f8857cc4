"""Train the Fashion-MNIST classifier with DDP.

distlab local torchrun --standalone --nproc-per-node 2 train_ddp.py
"""

import argparse

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import distlab
from distlab.data import fashion_mnist
from distlab.workloads.fashion import classifier


def train(args, device):
    rank, world_size = dist.get_rank(), dist.get_world_size()
    data = TensorDataset(*fashion_mnist("train", args.samples))
    sampler = DistributedSampler(data, drop_last=True)
    loader = DataLoader(data, batch_size=args.batch_size // world_size, sampler=sampler)
    test_images, test_labels = fashion_mnist("test")

    model = DistributedDataParallel(classifier().to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        model.train()
        for images, labels in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(images.to(device)), labels.to(device)).backward()
            optimizer.step()

        model.eval()
        with torch.no_grad():  # through .module, which never communicates
            scores = model.module(test_images[rank::world_size].to(device))
        right = (scores.argmax(dim=1) == test_labels[rank::world_size].to(device)).sum()
        dist.all_reduce(right)
        if rank == 0:
            print(f"epoch {epoch}: test accuracy {right.item() / len(test_labels):.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--samples", type=int, default=60_000)
    parser.add_argument("--batch-size", type=int, default=128, help="over all ranks")
    args = parser.parse_args()

    # This is torch.device("cuda", LOCAL_RANK) if every rank here can have a GPU, and else the CPU.
    device = distlab.device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(args, device)
    dist.destroy_process_group()
