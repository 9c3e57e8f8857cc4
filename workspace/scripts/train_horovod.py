"""Train the Fashion-MNIST classifier with Horovod.

distlab local horovodrun -np 2 --gloo python train_horovod.py
"""

import argparse

import horovod.torch as hvd
import torch
import torch.nn.functional as F

import distlab
from distlab.data import fashion_mnist
from distlab.workloads.fashion import classifier

parser = argparse.ArgumentParser()
parser.add_argument("--samples", type=int, default=60_000)
args = parser.parse_args()

hvd.init()
# This is torch.device("cuda", hvd.local_rank()) if every rank here can have a GPU, else the CPU.
device = distlab.device()
if device.type == "cuda" and not hvd.nccl_built():
    device = torch.device("cpu")
    if hvd.rank() == 0:
        print("This Horovod has no NCCL, so this runs on the CPU. `distlab doctor` says more.")
if device.type == "cuda":
    torch.cuda.set_device(device)

images, labels = fashion_mnist("train", args.samples)
model = classifier().to(device)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
optimizer = hvd.DistributedOptimizer(optimizer, named_parameters=model.named_parameters())

order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
for batch in order[: len(order) // 128 * 128].split(128):
    mine = batch[hvd.rank() :: hvd.size()]
    optimizer.zero_grad()
    loss = F.cross_entropy(model(images[mine].to(device)), labels[mine].to(device))
    loss.backward()
    optimizer.step()

mean_loss = hvd.allreduce(loss.detach())
if hvd.rank() == 0:
    print(f"last loss {mean_loss:.3f}, on {hvd.size()} ranks")
