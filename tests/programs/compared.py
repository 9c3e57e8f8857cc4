"""Programs to compare with one process: faulty ones, healthy ones, and those that can't be."""

from programs import Program

GRADIENTS, RATES = "gradients-differ", "learning-rates-differ"
HELPERS = """\
import numpy, torch.nn.functional as F
from torch.optim.lr_scheduler import *
def average(model, divisor=size):
    for it in model.parameters(): dist.all_reduce(it.grad.div_(divisor))
def scheduled(optimizer, scheduler, batches, times=1):
    model = DDP(net)
    for x, y in batches:
        step(model, optimizer, x, y)
        for _ in range(times): scheduler.step()
texts = [torch.randint(1, 9, [length]) for length in torch.randint(2, 30, [64])]
def padded(rows): return nn.utils.rnn.pad_sequence(rows, batch_first=True)
words = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9))
def token_loss(model, x, reduction):
    logits, labels = model(x[:, :-1]).flatten(0, 1), x[:, 1:].flatten()
    return F.cross_entropy(logits, labels, ignore_index=0, reduction=reduction)
"""

FAULTY = {
    "a sum for a mean": Program(
        """
        optimizer = torch.optim.Adam(net.parameters())
        for x, y in shard():
            F.mse_loss(net(x), y).backward()
            average(net, 1)
            optimizer.step(), optimizer.zero_grad()  # <-
        """,
        GRADIENTS,
        ("from step 1", "3 times as large", "all_reduce adds"),
        3,
    ),
    "Horovod: a sum for a mean": Program(
        """
        fit(net, hvd.DistributedOptimizer(sgd(net), net.named_parameters(), op=hvd.Sum))
        """,
        GRADIENTS,
        ("2 times as large",),
    ),
    # After verl-project/verl-SpeCo#29.
    "FSDP: divided by the count over all ranks, and averaged again": Program(
        """
        optimizer = sgd(fully_shard(words))
        for x in shard(texts, collate_fn=padded):
            dist.all_reduce(count := x[:, 1:].count_nonzero())
            (token_loss(words, x, "sum") / count).backward()
            optimizer.step(), optimizer.zero_grad()  # <-
        """,
        GRADIENTS,
        ("0.5 times as large", "divided twice"),
    ),
    # After modelscope/ms-swift#10165.
    "a mean of means over padded sequences": Program(
        """
        optimizer = sgd(model := DDP(words))
        for x in shard(texts, collate_fn=padded):
            token_loss(model, x, "mean").backward()
            optimizer.step(), optimizer.zero_grad()  # <-
        """,
        GRADIENTS,
        ("its own number of samples or tokens",),
        avoids=("constant factor",),
    ),
    # After karpathy/build-nanogpt#30.
    "accumulation whose last forward pass does not synchronise": Program(
        """
        optimizer = sgd(model := DDP(net))
        for count, (x, y) in enumerate(shard()):
            model.require_backward_grad_sync = False
            loss = F.mse_loss(model(x), y)
            model.require_backward_grad_sync = count % 2
            loss.backward()
            if count % 2: optimizer.step(), optimizer.zero_grad()  # <-
        """,
        GRADIENTS,
        ("differ from each other",),
    ),
    "a last batch of unequal sizes": Program(
        """
        mine = Subset(data, range(rank, 45, size))
        fit(model := DDP(net), sgd(model), DataLoader(mine, 10))
        """,
        GRADIENTS,
        ("from step 3",),
    ),
    "never broadcast": Program(
        """
        torch.manual_seed(rank)
        optimizer = sgd(model := nn.Linear(8, 1))
        for x, y in shard():
            F.mse_loss(model(x), y).backward()
            average(model)
            optimizer.step()
        """,
        GRADIENTS,
        ("different weights",),
    ),
    "one small parameter is not divided": Program(
        """
        optimizer = torch.optim.SGD([*net.parameters(), shift := nn.Parameter(torch.zeros(()))])
        model = DDP(net)
        for x, y in shard():
            F.mse_loss(model(x) + shift / 1000, y).backward()
            dist.all_reduce(shift.grad)
            optimizer.step(), optimizer.zero_grad()
        """,
        GRADIENTS,
        ("Those that differ are 2 times", "shape ()"),
    ),
    "in bfloat16, a loss that is multiplied": Program(
        """
        optimizer = sgd(model := DDP(net))
        for x, y in shard():
            with torch.autocast("cpu"): (size * F.mse_loss(model(x), y)).backward()
            optimizer.step(), optimizer.zero_grad()
        """,
        GRADIENTS,
        ("constant factor",),
    ),
    "a scheduler stepped once for each rank": Program(
        """
        scheduled(optimizer := sgd(net), LinearLR(optimizer), shard(), times=size)
        """,
        RATES,
        ("from step 2", "one process  0.003333  0.004667", "ranks 0, 1   0.003333  0.006"),
    ),
    "a schedule's length divided twice": Program(
        """
        loader, optimizer = shard(), sgd(net)
        scheduled(optimizer, CosineAnnealingLR(optimizer, len(loader) // size), loader)
        """,
        RATES,
        ("divided by the world size twice",),
    ),
    "a learning rate scaled, though the global batch is fixed": Program(
        """
        fit(model := DDP(net), sgd(model, 0.01 * size), shard(batch_size=16 // size))
        """,
        RATES,
        ("global batch is the same",),
    ),
    "FSDP: a scheduler on rank 0 alone": Program(
        """
        scheduler = ExponentialLR(optimizer := sgd(fully_shard(net)), 0.5)
        for x, y in shard():
            step(net, optimizer, x, y)
            if rank == 0: scheduler.step()
        """,
        RATES,
        ("on every rank",),
    ),
    "a schedule laid out by the world size": Program(
        """
        optimizer = sgd(net)
        scheduled(optimizer, CosineAnnealingLR(optimizer, len(data) // (8 * size)), shard())
        """,
        RATES,
        ("That is right if",),
        severity="warning",
    ),
}

#: Each says this in its summary.
HEALTHY = {
    "dropout, batch norm, attention and a recurrent layer": Program(
        """
        class Deep(nn.Module):
            def __init__(self):
                super().__init__()
                self.first = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout())
                self.attend = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
                self.recur = nn.LSTM(4, 2, 2, batch_first=True, dropout=0.5)
            def forward(self, x):
                return self.recur(self.attend(self.first(x).view(-1, 2, 4)))[0][:, -1]
        fit(model := DDP(Deep()), torch.optim.Adam(model.parameters(), 0.01))
        """,
        says=("batch norm", "dropout", "in 4 steps"),
        ranks=3,
    ),
    "no seed, augmentation in workers, and a frozen teacher": Program(
        """
        torch.seed()
        mine = Noisy(torch.randn(40, 8), torch.randn(40, 1))
        optimizer, teacher = sgd(model := DDP(nn.Linear(8, 1))), net.requires_grad_(False)
        loader = DataLoader(mine, 8, shuffle=True, num_workers=1, persistent_workers=True)
        for epoch in range(3):
            score(model, loader)
            for x, _ in loader: step(model, optimizer, x, teacher(x))
        """,
        says=("in 10 steps",),
    ),
    "a stream, and a schedule as long as the loader": Program(
        """
        class Sized(Stream):
            def __len__(self): return 96 // size
        loader, optimizer = DataLoader(Sized(lambda _: range(rank, 96, size)), 8), sgd(net)
        scheduled(optimizer, CosineAnnealingLR(optimizer, len(loader)), loader)
        """,
    ),
    "a loss by tokens, with accumulation": Program(
        """
        optimizer, batches = sgd(model := DDP(words)), iter(shard(texts, 4, collate_fn=padded))
        for first, second in zip(batches, batches):
            dist.all_reduce(count := first[:, 1:].count_nonzero() + second[:, 1:].count_nonzero())
            with model.no_sync(): (token_loss(model, first, "sum") * size / count).backward()
            (token_loss(model, second, "sum") * size / count).backward()
            optimizer.step(), optimizer.zero_grad()
        """,
        says=("in 4 steps",),
    ),
    "more accumulation on fewer ranks, with noise": Program(
        """
        optimizer, rounds = sgd(model := DDP(net)), 4 // size
        for count, (x, y) in enumerate(shard(), 1):
            (F.mse_loss(model(x + torch.randn_like(x)), y) / rounds).backward()
            if count % rounds == 0: optimizer.step(), optimizer.zero_grad()
        """,
        says=("in turn", "in 3 steps"),
    ),
    "FSDP2 in two dimensions, with uneven shards and clipping": Program(
        """
        shape = (size // 2, 2) if size > 1 else (1, 1)
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard"))
        for part in (net[0], net[2], net): fully_shard(part, mesh=mesh)
        optimizer = torch.optim.AdamW(net.parameters())
        for x, y in shard():
            F.mse_loss(net(x), y).backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            optimizer.step(), optimizer.zero_grad()
        """,
        ranks=4,
    ),
    "Horovod, with the learning rate scaled": Program(
        """
        optimizer = torch.optim.SGD(net.parameters(), 0.01 * hvd.size(), momentum=0.9)
        optimizer = hvd.DistributedOptimizer(optimizer, net.named_parameters())
        hvd.broadcast_optimizer_state(optimizer, 0)
        fit(net, optimizer)
        """,
        says=("on purpose",),
    ),
    "ZeRO, a closure and a compiled model": Program(
        """
        from torch.distributed.optim import ZeroRedundancyOptimizer
        model = torch.compile(DDP(net) if size > 1 else net)
        optimizer = ZeroRedundancyOptimizer(net.parameters(), torch.optim.Adam)
        for x, y in shard():
            optimizer.step(lambda: F.mse_loss(model(x), y).backward())
            optimizer.zero_grad()
        """,
        says=("torch.compile",),
    ),
    "a GAN, with a random collate_fn": Program(
        """
        torch.manual_seed(rank)
        def masked(rows): return torch.stack([x for x, _ in rows]).clamp(numpy.random.rand())
        maker, judge = DDP(nn.Linear(3, 8)), DDP(net)
        first, second = sgd(maker), sgd(judge)
        for x in shard(collate_fn=masked):
            made = maker(torch.randn(len(x), 3))
            step(judge, second, x - made.detach())
            step(judge, first, made), second.zero_grad()
        """,
        says=("random draws", "in 10 steps"),
    ),
    "bfloat16, and a scaler that skips": Program(
        """
        optimizer = sgd(model := DDP(net))
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127, backoff_factor=2.0**-99)
        for x, y in shard():
            with torch.autocast("cpu"): loss = 1e4 * F.mse_loss(model(x), y)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer), nn.utils.clip_grad_norm_(net.parameters(), 1)
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
        """,
        says=("16 bits",),
    ),
    "one batch loaded by all, and split; a sparse and a long gradient": Program(
        """
        table = nn.Sequential(nn.Embedding(9, 8, sparse=True), nn.Linear(8, 40_000))
        optimizer = torch.optim.SGD((model := DDP(table)).parameters())
        for x in DataLoader(torch.randint(9, [24]), 8): step(model, optimizer, x[rank::size])
        """,
        says=("same batches",),
    ),
}

#: Each is refused with these words.
REFUSED = {
    "no loader": Program(
        """
        step(model := DDP(net), sgd(model), batch())
        """,
        says=("no DataLoader",),
    ),
    "no optimizer": Program(
        """
        for x, _ in shard(): net(x).sum().backward()
        """,
        says=("no step",),
    ),
    "torch's tensor parallelism": Program(
        """
        from torch.distributed.tensor.parallel import *
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        fit(parallelize_module(net, init_device_mesh("cpu", (size,)), plan), sgd(net))
        """,
        says=("tensor, pipeline",),
    ),
    "tensor parallelism by hand, from one seed": Program(
        """
        from torch.distributed.nn.functional import all_reduce
        part = nn.Sequential(nn.Linear(8, 8 // size), nn.Linear(8 // size, 1))
        fit(lambda x: all_reduce(part(x)), sgd(part), DataLoader(data, 8))
        """,
        says=("tensor, pipeline",),
    ),
    "a pipeline of equal stages": Program(
        """
        from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
        stage, optimizer = PipelineStage(net[0], rank, size, torch.device("cpu")), sgd(net[0])
        schedule = ScheduleGPipe(stage, 2, F.mse_loss)
        for x, _ in DataLoader(data, 16):
            schedule.step(*[x][:rank == 0], target=x)
            optimizer.step()
        """,
        says=("tensor, pipeline",),
    ),
    "mixup": Program(
        """
        torch.manual_seed(rank)
        optimizer = sgd(model := DDP(net))
        for x, y in shard(): step(model, optimizer, x + x[torch.randperm(len(x))], y)
        """,
        says=("random numbers",),
    ),
    "a batch size in the code": Program(
        """
        optimizer = sgd(model := DDP(net))
        for x, y in shard(): step(model, optimizer, x.view(8, 8), y)
        """,
        says=("on one rank", "RuntimeError", "train.py, line"),
    ),
    "gradients that are never finite": Program(
        """
        optimizer = sgd(model := DDP(net))
        for x, y in shard(): step(model, optimizer, x, torch.nan)
        """,
        says=("finite",),
    ),
}
