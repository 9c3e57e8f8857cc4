"""Silent faults that people reported in public, each written small, with its fix.

The key is where the report is, under https://github.com/. Each source follows PRELUDE, and runs
once with `fixed = False` and once with `fixed = True`.
"""

AUDITED = {
    # The forward pass goes through `.module`, so DDP's hooks are never armed.
    "jingyaogong/minimind/issues/853": (
        "replicas-diverged",
        """
        model = DDP(net)
        fit(model if fixed else model.module, sgd(model))
        """,
    ),
    # The encoder and the decoder are each called past the wrapper.
    "k2-fsa/icefall/issues/226": (
        "replicas-diverged",
        """
        class Recogniser(nn.Module):
            def __init__(self):
                super().__init__()
                self.encoder, self.decoder = nn.Linear(8, 8), nn.Linear(8, 1)
            def forward(self, x): return self.decoder(self.encoder(x))
        model = DDP(inner := Recogniser(), find_unused_parameters=True)
        fit(model if fixed else lambda x: inner.decoder(inner.encoder(x)), sgd(model))
        """,
    ),
    # A weight is replaced after wrapping.
    "pytorch/pytorch/issues/12603": (
        "replicas-diverged",
        """
        def replace(): net[0].weight = nn.Parameter(torch.ones(8, 8) / 8)
        if fixed: replace()
        model = DDP(net, find_unused_parameters=True)
        if not fixed: replace()
        fit(model, sgd(model))
        """,
    ),
    # The model moves away and back after wrapping. A change of type stands for one of device.
    "pytorch/pytorch/issues/104336": (
        "replicas-diverged",
        """
        model = DDP(net)
        fit(model, optimizer := sgd(model))
        model.double().float()
        if fixed: model = DDP(net)
        fit(model, optimizer, [(batch(), 0)] * 3)
        """,
    ),
    # The backbone is unfrozen after the first epoch.
    "Lightning-AI/pytorch-lightning/issues/20340": (
        "replicas-diverged",
        """
        net[0].requires_grad_(False)
        model = DDP(net)
        optimizer = sgd(net[2])
        fit(model, optimizer)
        optimizer.add_param_group({"params": list(net[0].requires_grad_().parameters())})
        if fixed: del model; model = DDP(net)
        fit(model, optimizer, [(batch(), 0)] * 3)
        """,
    ),
    # Weights are changed in the forward pass, from the rank's own batch.
    "iCog-Labs-Dev/PC-Transformers/pull/135": (
        "replicas-diverged",
        """
        optimizer = sgd(model := DDP(net))
        for x, y in shard():
            step(model, optimizer, x, y)
            net[0].weight.data += 0.01 * x.T @ x
            if fixed: dist.all_reduce(net[0].weight.data.div_(size))
        """,
    ),
    # The optimizer is made before the model is sharded.
    "huggingface/accelerate/issues/3256": (
        "nothing-learns",
        """
        early = torch.optim.AdamW([{"params": list(net.parameters()), "weight_decay": 0.1}])
        fully_shard(net)
        fit(net, torch.optim.AdamW(net.parameters()) if fixed else early)
        """,
    ),
    # A forward pass leaves the root gathered, and the optimizer takes those copies.
    "pytorch/pytorch/issues/149205": (
        "nothing-learns",
        """
        fully_shard(net)
        with torch.no_grad(): net(batch())
        if fixed: net.reshard()
        fit(net, sgd(net))
        """,
    ),
    # A rank's labels are all ignored, so it divides by no tokens.
    "allenai/OLMo-core/pull/657": (
        "non-finite",
        """
        optimizer = sgd(model := DDP(nn.Linear(8, 5)))
        for count in range(6):
            labels = torch.full((4,), -100 if (rank, count) == (1, 3) else 2)
            tokens = (labels != -100).sum().clamp(min=int(fixed))
            total = nn.functional.cross_entropy(model(batch()), labels, reduction="none")
            ((total * (labels != -100)).sum() / tokens).backward()
            optimizer.step(), optimizer.zero_grad()
        """,
    ),
    # Rank 0 alone decides whether a bad batch is skipped.
    "ecmwf/WeatherGenerator/issues/2724": (
        "non-finite",
        """
        optimizer = sgd(model := DDP(net))
        for count, (x, y) in enumerate(shard()):
            if (rank, count) == (1, 2): x[0, 0] = float("nan")
            loss = (model(x) - y).square().mean()
            skip = loss.isfinite().logical_not().int()
            dist.all_reduce(skip, dist.ReduceOp.MAX) if fixed else dist.broadcast(skip, 0)
            loss.backward()
            if not skip: optimizer.step()
            optimizer.zero_grad()
        """,
    ),
    # The scheduler is given the rank's own loss.
    "lucidrains/DALLE-pytorch/issues/268": (
        "learning-rates-differ",
        """
        optimizer = spread(net)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        for x, y in shard():
            step(net, optimizer, x, y)
            loss = (net(x) - y).square().mean().detach()
            plateau.step(hvd.allreduce(loss) if fixed else loss)
        """,
    ),
    # The seed is offset by the rank before the data is split.
    "TensorAuto/OpenTau/pull/498": (
        "validation-leak",
        """
        torch.manual_seed(1234 + rank * 12345)
        generator = torch.Generator().manual_seed(0) if fixed else torch.default_generator
        train, validation = random_split(data, [80, 16], generator)
        fit(model := DDP(net), sgd(model), shard(train))
        score(model.eval(), shard(validation))
        """,
    ),
    # Every loader worker reads the whole stream.
    "huggingface/datasets/issues/3423": (
        "samples-repeated",
        """
        mine = range(rank, 96, size)
        stream = Stream(lambda worker: mine[worker.id :: worker.num_workers] if fixed else mine)
        fit(model := DDP(net), sgd(model), DataLoader(stream, 8, num_workers=2))
        """,
    ),
    # The stream is divided among the workers, but not among the ranks.
    "huggingface/datasets/issues/5360": (
        "samples-repeated",
        """
        mine = range(rank, 96, size) if fixed else range(96)
        stream = Stream(lambda worker: mine[worker.id :: worker.num_workers])
        fit(model := DDP(net), sgd(model), DataLoader(stream, 8, num_workers=2))
        """,
    ),
    # The `else` that was meant for one process is taken by every rank but the first.
    "DLLXW/baby-llama2-chinese/pull/56": (
        "shared-write",
        """
        fit(model := DDP(net), sgd(model))
        if rank == 0: torch.save(model.module.state_dict(), "epoch.pth")
        elif not fixed: torch.save(model.state_dict(), "epoch.pth")
        """,
    ),
}

COMPARED = {
    # Each micro-batch's mean over its tokens is weighted by its samples.
    "verl-project/verl/issues/5625": (
        "gradients-differ",
        """
        optimizer = sgd(model := DDP(net))
        for x, y in shard():
            mask = x[:, :1] > -0.5
            dist.all_reduce(tokens := mask.sum())
            for part in torch.arange(len(x)).chunk(2):
                total = ((model(x[part]) - y[part]).square() * mask[part]).sum()
                own_mean = total / mask[part].sum().clamp(min=1) * len(part) / len(x)
                (total / tokens * size if fixed else own_mean).backward()
            optimizer.step(), optimizer.zero_grad()
        """,
    ),
    # The loss is divided by all ranks' tokens, and DDP divides again.
    "huggingface/transformers/pull/34373": (
        "gradients-differ",
        """
        optimizer = torch.optim.AdamW((model := DDP(net)).parameters())
        for x, y in shard():
            dist.all_reduce(tokens := torch.tensor(len(x)))
            ((model(x) - y).square().sum() / tokens * (size if fixed else 1)).backward()
            optimizer.step(), optimizer.zero_grad()
        """,
    ),
    # Gradients are clipped before they are averaged.
    "huggingface/diffusers/pull/721": (
        "gradients-differ",
        """
        optimizer = sgd(model := DDP(net))
        for count, (x, y) in enumerate(shard(), 1):
            model.require_backward_grad_sync = last = count % 2 == 0
            (model(x) - y).square().mean().backward()
            if last or not fixed: nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            if last: optimizer.step(), optimizer.zero_grad()
        """,
    ),
    # The scheduler steps once for each rank.
    "huggingface/accelerate/issues/3797": (
        "learning-rates-differ",
        """
        optimizer = sgd(model := DDP(net))
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1)
        for x, y in shard():
            step(model, optimizer, x, y)
            for _ in range(1 if fixed else size): plateau.step(1.0)
        """,
    ),
}
