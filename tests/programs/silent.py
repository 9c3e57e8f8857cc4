from programs import Program

DIVERGED, UNSHARDED, ORDER = "replicas-diverged", "data-not-sharded", "same-order-every-epoch"
RATES, ALONE, IDLE = "learning-rates-differ", "gradients-not-exchanged", "nothing-learns"
NAN, LEAK, REPEATED = "non-finite", "validation-leak", "samples-repeated"

PROGRAMS = {
    "a rate that one rank lowers": Program(
        """
        optimizer = sgd(model := DDP(net))
        for count in range(1, 8):
            optimizer.param_groups[0]["lr"] = 0.001 if rank == 2 and count >= 4 else 0.01
            step(model, optimizer, batch())
        """,
        RATES,
        ("from step 4", "ranks 0, 1: 0.01; rank 2: 0.001", "On rank 2"),
        3,
        avoids=("averaged",),
        then=(DIVERGED,),
    ),
    "a step that one rank skips": Program(
        """
        optimizer = sgd(model := DDP(net))
        for count in range(1, 6):
            model(batch()).sum().backward()
            if (rank, count) != (1, 3): optimizer.step()  # <-
        """,
        DIVERGED,
        ("from step 3, which not every rank took",),
    ),
    "only rank 0 steps": Program(
        """
        optimizer = sgd(model := DDP(net))
        model(batch()).sum().backward()
        if rank == 0: optimizer.step()  # <-
        """,
        DIVERGED,
        ("from step 1, which not every rank took",),
    ),
    "loaded on rank 0 after wrapping": Program(
        """
        optimizer = sgd(model := DDP(net))
        if rank == 0: nn.init.zeros_(net[2].bias)
        step(model, optimizer, batch())
        """,
        DIVERGED,
        ("from the start", ": 2.bias"),
    ),
    "averaged by hand but never broadcast": Program(
        """
        torch.manual_seed(rank)
        optimizer = sgd(model := nn.Linear(8, 1))
        for _ in range(3):
            model(batch()).sum().backward()
            for it in model.parameters(): dist.all_reduce(it.grad)
            optimizer.step()  # <-
        """,
        DIVERGED,
        ("from the start",),
    ),
    "averaged in one bucket, but clipped by each rank's own norm": Program(
        """
        optimizer = sgd(net)
        net(batch()).sum().backward()
        flat = torch.cat([it.grad.flatten() for it in net.parameters()])
        norm = flat.norm()
        dist.all_reduce(flat)
        for it, part in zip(net.parameters(), flat.split([64, 8, 8, 1])):
            it.grad.copy_(part.view_as(it) / norm)
        optimizer.step()  # <-
        """,
        DIVERGED,
        ("from step 1",),
    ),
    "never wrapped": Program(
        """
        optimizer = sgd(net)
        for x, y in DataLoader(data, 8, sampler=DistributedSampler(data)):
            step(net, optimizer, x, y)
            dist.all_reduce(torch.ones(2))
        """,
        ALONE,
        ("from step 1",),
        severity="warning",
        then=(DIVERGED,),
    ),
    "Horovod: no broadcast": Program(
        """
        torch.manual_seed(rank)
        optimizer = spread(model := nn.Linear(8, 1))
        for _ in range(3): step(model, optimizer, batch())
        """,
        DIVERGED,
        ("weight, bias",),
    ),
    "the whole data set, in each rank's own order": Program(
        """
        torch.manual_seed(rank)
        optimizer = sgd(model := DDP(net))
        for x, y in DataLoader(data, 10, shuffle=True, drop_last=True, num_workers=1):  # <-
            step(model, optimizer, x, y)
        """,
        UNSHARDED,
        (),
        3,
    ),
    "random batches from one seed, with dropout": Program(
        """
        optimizer = sgd(model := DDP(nn.Sequential(nn.Dropout(), net)))
        batches = torch.randn(5, 4, 8)
        torch.manual_seed(rank)
        for x in batches: step(model, optimizer, x)
        """,
        UNSHARDED,
        ("5 of the first 5",),
    ),
    "the sampler given a rank within a pair": Program(
        """
        optimizer = sgd(model := DDP(net))
        for x, y in DataLoader(data, 8, sampler=DistributedSampler(data, 2, rank % 2)):
            step(model, optimizer, x, y)
        """,
        UNSHARDED,
        ("Ranks 0-3",),
        4,
    ),
    "the sampler seeded by rank": Program(
        """
        optimizer = sgd(model := DDP(net))
        for x, y in DataLoader(data, 8, sampler=DistributedSampler(data, seed=rank)):  # <-
            step(model, optimizer, x, y)
        """,
        UNSHARDED,
        ("different seeds",),
    ),
    "FSDP: no sampler": Program(
        """
        optimizer = sgd(fully_shard(net))
        for x, y in DataLoader(data, 16): step(net, optimizer, x, y)  # <-
        """,
        UNSHARDED,
    ),
    "Horovod: no sampler": Program(
        """
        optimizer = spread(net)
        for x, y in DataLoader(data, 16): step(net, optimizer, x, y)  # <-
        """,
        UNSHARDED,
    ),
    "a new sampler each epoch, with workers": Program(
        """
        optimizer = sgd(model := DDP(net))
        for epoch in range(2):
            loader = DataLoader(data, 16, sampler=DistributedSampler(data), num_workers=1)
            for x, y in loader: step(model, optimizer, x, y)  # <-
        """,
        ORDER,
        ("set_epoch",),
        3,
    ),
    "a sampler with no loader": Program(
        """
        optimizer, sampler = sgd(model := DDP(net)), DistributedSampler(data)
        for epoch in range(2):
            for rows in torch.tensor(list(sampler)).split(8):  # <-
                step(model, optimizer, *data[rows])
        """,
        ORDER,
    ),
    "seeded again each epoch": Program(
        """
        optimizer, mine = sgd(model := DDP(net)), Subset(data, range(rank, 96, size))
        for epoch in range(2):
            torch.manual_seed(1)
            for x, y in DataLoader(mine, 8, shuffle=True): step(model, optimizer, x, y)  # <-
        """,
        ORDER,
        ("Seed once",),
    ),
    "padded evaluation after training": Program(
        """
        step(model := DDP(net), sgd(model), batch())
        test = Subset(data, range(31))
        for x, _ in DataLoader(test, 4, sampler=DistributedSampler(test, shuffle=False)):  # <-
            with torch.no_grad(): model(x)
        """,
        "evaluation-padded",
        ("31 samples to 33",),
        3,
        severity="warning",
    ),
    "transposed": Program(
        "dist.all_reduce(torch.ones((2, 3) if rank else (3, 2)))  # <-",
        "collective-mismatch",
        ("(2, 3)", "(3, 2)"),
    ),
    "a layer unfrozen after wrapping": Program(
        """
        net[0].requires_grad_(False)
        optimizer = sgd(model := DDP(net))
        for count in range(1, 6):
            net[0].requires_grad_(count > 3)
            step(model, optimizer, batch())
        """,
        DIVERGED,
        ("from step 4", "0.weight, 0.bias", "unfrozen"),
    ),
    "a head replaced after wrapping": Program(
        """
        model = DDP(net, find_unused_parameters=True)
        net[2] = nn.Linear(8, 1)
        fit(model, sgd(model))
        """,
        DIVERGED,
        ("2.weight",),
    ),
    "FSDP: an adapter added after sharding": Program(
        """
        fully_shard(net).append(nn.Linear(1, 1))
        fit(net, sgd(net))
        """,
        DIVERGED,
        ("3.weight",),
    ),
    "FSDP: only the inner layers are sharded": Program(
        """
        fully_shard(net[0])
        fit(net, sgd(net))
        """,
        DIVERGED,
        ("2.weight", "outside"),
        severity="warning",
    ),
    "hybrid sharding, with a seed for each rank": Program(
        """
        torch.manual_seed(rank)
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
        fit(model := fully_shard(nn.Linear(8, 2), mesh=mesh), sgd(model))
        """,
        DIVERGED,
        ("from the start",),
        4,
    ),
    "Horovod: a layer unfrozen later": Program(
        """
        net[0].requires_grad_(False)
        optimizer = spread(net)
        step(net, optimizer, batch())
        net.requires_grad_(True)
        step(net, optimizer, batch())
        """,
        DIVERGED,
        ("from step 2", "0.weight"),
    ),
    "a temperature outside the wrapper, with its own optimizer": Program(
        """
        optimizer, scale = sgd(model := DDP(net)), nn.Parameter(torch.ones(1))
        other = torch.optim.Adam([scale])
        for _ in range(3):
            step(lambda x: model(x) * scale, optimizer, batch())
            other.step()  # <-
        """,
        DIVERGED,
        ("outside",),
        severity="warning",
    ),
    "each rank trains on its own slice": Program(
        """
        fit(net, sgd(net), DataLoader(Subset(data, range(rank, 96, size)), 8))
        dist.all_reduce(torch.ones(1))
        """,
        ALONE,
        ("Ranks 0-2",),
        3,
        severity="warning",
    ),
    "broadcast, and then never averaged": Program(
        """
        torch.manual_seed(rank)
        for it in (model := nn.Linear(8, 1)).parameters(): dist.broadcast(it.data, 0)
        optimizer = sgd(model)
        for _ in range(3): step(model, optimizer, batch())
        """,
        ALONE,
        (),
        severity="warning",
    ),
    "every rank does the same training": Program(
        """
        fit(net, sgd(net), DataLoader(data, 8))
        """,
        ALONE,
        (),
        severity="warning",
    ),
    "FSDP: an optimizer from before sharding": Program(
        """
        optimizer = sgd(net)
        fit(fully_shard(net), optimizer)
        """,
        IDLE,
        ("holds none", "fully_shard"),
    ),
    # After pytorch/pytorch#149205.
    "FSDP: an optimizer from after a first forward pass": Program(
        """
        fully_shard(net[0])
        score(fully_shard(net), [data[:4]])
        fit(net, sgd(net))
        """,
        IDLE,
        ("reshard",),
    ),
    "a copy of the model is trained": Program(
        """
        fit(DDP(copy.deepcopy(net)), sgd(net))
        """,
        IDLE,
        ("from step 1",),
    ),
    "weights assigned in mid-run": Program(
        """
        optimizer = sgd(net)
        step(DDP(net), optimizer, batch())
        net.load_state_dict(copy.deepcopy(net.state_dict()), assign=True)
        fit(DDP(net), optimizer)
        """,
        IDLE,
        ("from step 2",),
    ),
    "one of two optimizers holds a dead copy": Program(
        """
        first, second = sgd(net[0]), sgd(copy.deepcopy(net[2]))
        model = DDP(net)
        for _ in range(3):
            step(model, first, batch())
            second.step()  # <-
        """,
        IDLE,
    ),
    "gradients cleared before the step": Program(
        """
        optimizer = sgd(model := DDP(net))
        model(batch()).sum().backward()
        optimizer.zero_grad()
        optimizer.step()  # <-
        """,
        IDLE,
        ("zero_grad",),
    ),
    "NaN in one rank's input": Program(
        """
        optimizer = sgd(model := DDP(net))
        for count in range(1, 15):
            step(model, optimizer, batch() * (torch.nan if (rank, count) == (2, 3) else 1))
        """,
        NAN,
        ("on rank 2, at step 3, in the model's input", "weights of ranks 0-2"),
        3,
    ),
    "FSDP: a finite loss whose gradient is not": Program(
        """
        optimizer = sgd(fully_shard(net))
        for count in range(1, 4):
            (net(batch()).square() * ((rank, count) != (1, 2))).sqrt().sum().backward()  # <-
            optimizer.step()
        """,
        NAN,
        ("on rank 1, at step 2, in a tensor",),
    ),
    "Horovod: a loss that is infinite": Program(
        """
        optimizer = spread(net)
        for count in range(3): step(net, optimizer, batch(), torch.inf if rank and count else 0)
        """,
        NAN,
        ("on rank 1, at step 2, in the loss",),
    ),
    "averaged by hand, after a bad gradient in an earlier micro-batch": Program(
        """
        for count in range(2): (net(batch()).square() * (rank or count)).sqrt().sum().backward()
        for it in net.parameters(): dist.all_reduce(it.grad)  # <-
        sgd(net).step()
        """,
        NAN,
        ("on rank 0, at step 1",),
    ),
    "Adam in float16": Program(
        """
        optimizer = torch.optim.Adam((model := DDP(net.half())).parameters())
        (model(batch().half()).sum() * 0).backward()
        optimizer.step()  # <-
        """,
        NAN,
        ("in the weights", "eps"),
    ),
    "a scaler that skips every step": Program(
        """
        optimizer, scaler = sgd(model := DDP(net)), torch.amp.GradScaler("cpu")
        for count in range(12):
            loss = model(batch()).sum() * (torch.nan if rank and count else 1)
            scaler.scale(loss).backward()  # <-
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
        """,
        NAN,
        ("on rank 1, at step 2", "stayed NaN"),
    ),
    "a batch with no labels": Program(
        """
        labels = torch.full([4], -100 * rank)
        nn.functional.cross_entropy((model := DDP(net))(batch()), labels).backward()  # <-
        sgd(model).step()
        """,
        NAN,
        ("on rank 1", "only a mean"),
        severity="warning",
    ),
    "FSDP: a plateau judged by each rank's own loss": Program(
        """
        optimizer = sgd(fully_shard(net))
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        for count in range(1, 5):
            step(net, optimizer, batch())
            scheduler.step(count if rank else 1 / count)
        """,
        RATES,
        ("from step 3", "rank 1: 0.001"),
    ),
    # After Lightning-AI/pytorch-lightning#7728 and huggingface/accelerate#2393.
    "an augmented data set, split by each rank's own seed": Program(
        """
        train, test = random_split(Noisy(*data.tensors), [72, 24], own)
        fit(model := DDP(net), sgd(model), shard(train))
        score(model, shard(test))
        """,
        LEAK,
        ("validates on samples that rank",),
    ),
    "FSDP: tensors shuffled by each rank's own seed, and no loader for the test": Program(
        """
        order = torch.randperm(600, generator=own)
        x, y = torch.randn(600, 8)[order], torch.randn(600, 1)[order]
        fit(fully_shard(net), sgd(net), shard(TensorDataset(x[:480], y[:480]), 32))
        with torch.no_grad(): net(x[480:])  # <-
        """,
        LEAK,
        (),
        3,
    ),
    "samplers with each rank's own split": Program(
        """
        order = torch.randperm(96, generator=own).tolist()
        train = DataLoader(data, 8, sampler=SubsetRandomSampler(order[:48]))
        fit(model := DDP(net), sgd(model), train)
        score(model.eval(), DataLoader(data, 8, sampler=order[48:]))
        """,
        LEAK,
    ),
    "a stream that each worker shuffles": Program(
        """
        stream = Stream(lambda _: torch.randperm(48) + 48 * rank)
        fit(model := DDP(net), sgd(model), DataLoader(stream, 8, num_workers=3))
        """,
        REPEATED,
        ("each loader worker", "3 times"),
    ),
    "an endless stream from one seed in each worker": Program(
        """
        stream = Stream(lambda _: torch.randint(96, [10**4], generator=own))
        batches = zip(range(6), DataLoader(stream, 8, num_workers=2))  # <-
        fit(model := DDP(net), sgd(model), (it for _, it in batches))
        """,
        REPEATED,
        ("worker",),
    ),
    "a stream that every rank reads": Program(
        """
        fit(fully_shard(net), sgd(net), DataLoader(Stream(lambda _: range(96)), 8))
        """,
        REPEATED,
        ("by each rank", "2 times"),
        avoids=("DistributedSampler",),
        then=(UNSHARDED,),
    ),
    "every rank saves beside the file, and renames": Program(
        """
        step(model := DDP(net), sgd(model), batch())
        torch.save(net.state_dict(), "model.part")  # <-
        dist.barrier()
        if rank == 0: os.rename("model.part", "model.pt")
        """,
        "shared-write",
        ("model.part",),
        severity="warning",
    ),
    "two of three ranks write the results": Program(
        """
        import pathlib
        if rank: pathlib.Path("results.json").write_text("{}")  # <-
        """,
        "shared-write",
        ("Ranks 1, 2", "results.json"),
        3,
        severity="warning",
    ),
    "a compiled step, with a layer unfrozen after wrapping": Program(
        """
        net[0].requires_grad_(False)
        optimizer, compiled = sgd(model := DDP(net)), torch.compile(step, backend="eager")
        net.requires_grad_(True)
        for _ in range(3): compiled(model, optimizer, batch())
        """,
        DIVERGED,
        ("0.weight",),
    ),
}
