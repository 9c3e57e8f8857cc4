"""Programs with a known fault, and healthy ones that look suspicious, for tests/diagnosis.

Each follows PRELUDE. A line that ends in "# <-" must be named by the finding.
"""

from dataclasses import dataclass

PRELUDE = """\
import copy, os, signal, sys, threading, time, torch, torch.distributed as dist
from datetime import timedelta
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, Subset, TensorDataset
from torch.utils.data import IterableDataset, SubsetRandomSampler, get_worker_info, random_split
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.manual_seed(0)
data = TensorDataset(torch.randn(96, 8), torch.randn(96, 1))
net = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
own = torch.Generator().manual_seed(rank)
def batch(): return torch.randn(4, 8, generator=own)
def sgd(model, lr=0.01): return torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9)
def step(model, optimizer, x, y=0):
    (model(x) - y).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
def shard(dataset=data, batch_size=8, **options):
    sampler = DistributedSampler(dataset, size, rank)
    return DataLoader(dataset, batch_size, sampler=sampler, **options)
def fit(model, optimizer, batches=None):
    for x, y in shard() if batches is None else batches: step(model, optimizer, x, y)
def score(model, batches):
    with torch.no_grad(): return [model(x) for x, _ in batches]
class Stream(IterableDataset):
    def __init__(self, rows): self.rows = rows
    def __iter__(self): return (data[row] for row in self.rows(get_worker_info()))
class Noisy(TensorDataset):
    def __getitem__(self, row): return tuple(it[row] + torch.randn(()) / 9 for it in self.tensors)
"""
HOROVOD = """\
import horovod.torch as hvd
def spread(model):
    return hvd.DistributedOptimizer(sgd(model), model.named_parameters())
"""


@dataclass(frozen=True)
class Program:
    source: str
    code: str | None = None
    says: tuple = ()
    ranks: int = 2
    avoids: tuple = ()
    severity: str = "error"
    #: The codes of what follows from the fault.
    then: tuple = ()

    @property
    def engine(self):
        return "horovod" if "hvd." in self.source or "spread(" in self.source else "torch"


def assert_explains(findings, program, path):
    said = "\n\n".join(map(str, findings))
    print(said)
    assert [finding.code for finding in findings] == [program.code, *program.then]
    assert findings[0].severity == program.severity
    assert [words for words in program.avoids if words in said] == []
    assert [words for words in program.says if words not in said] == []
    marked = {n for n, line in enumerate(path.read_text().splitlines(), 1) if line.endswith("# <-")}
    named = {location.line for location in findings[0].locations if location.file == "train.py"}
    assert named
    assert marked <= named
    assert findings[0].fix
