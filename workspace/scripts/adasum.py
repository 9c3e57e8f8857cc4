"""Combine two vectors with Horovod's Adasum, which needs MPI.

distlab local horovodrun -np 2 --mpi python adasum.py
"""

import horovod.torch as hvd
import torch

hvd.init()
mine = torch.tensor([[1.0, 0.0], [1.0, 1.0]])[hvd.rank()]
combined = hvd.allreduce(mine, op=hvd.Adasum)
if hvd.rank() == 0:
    print("Horovod's Adasum of [1, 0] and [1, 1]:", combined.tolist())
