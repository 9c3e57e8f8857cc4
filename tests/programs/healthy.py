from programs import Program

SOURCES = {
    "a pipeline with a slow stage and receives posted early": """
        early = dist.irecv(torch.ones(1), (rank + 1) % size, tag=9)
        if rank: dist.recv(torch.ones(1), rank - 1)
        else: time.sleep(3)
        if rank < size - 1: dist.send(torch.ones(1), rank + 1)
        dist.send(torch.ones(1), (rank - 1) % size, tag=9)
        early.wait()
        """,
    "both post a receive, and are slow": """
        work = dist.irecv(torch.ones(1), (rank + 1) % size)
        threading.Event().wait(3)
        dist.send(torch.ones(1), (rank - 1) % size)
        work.wait()
        """,
    "threads that answer late": """
        def later():
            time.sleep(3)
            dist.send(torch.ones(1), (rank - 1) % size)
        (thread := threading.Thread(target=later)).start()
        dist.recv(torch.ones(1), (rank + 1) % size)
        thread.join()
        """,
    "a receive that is never used, and a rank that leaves early": """
        group = dist.new_group([0, 1])
        if rank == 0: unused = dist.irecv(torch.ones(1), 2)
        if rank == 1: time.sleep(3)
        if rank < 2: dist.all_reduce(torch.ones(1), group=group, async_op=True).wait()
        """,
    "a wait with its own limit": """
        if rank == 0:
            try: dist.irecv(torch.ones(1), 1).wait(timedelta(seconds=3))
            except RuntimeError: pass
        """,
    "a slow hook in backward": """
        if rank == 1: net[0].weight.register_hook(lambda _: time.sleep(3))
        step(model := DDP(net), sgd(model), batch())
        """,
    "receives from anybody, of any size": """
        if rank:
            time.sleep(3 * (rank == 1))
            dist.send(torch.ones(rank), 0)
        for _ in range(1, size) if rank == 0 else (): dist.recv(torch.ones(9))
        """,
    "objects, uneven exchanges and sparse tensors": """
        dist.all_gather_object([None] * size, "x" * 100 * rank)
        dist.broadcast_object_list([{"a": 1} if rank == 1 else None], 1)
        dist.gather(torch.ones(2), [torch.ones(2) for _ in range(size)] if rank == 0 else None)
        counts = [it + 1 for it in range(size)]
        dist.all_to_all_single(torch.ones(sum(counts)), torch.ones(size * (rank + 1)),
                               counts, [rank + 1] * size)
        dist.all_reduce((torch.arange(5.0) <= rank).float().to_sparse())
        dist.broadcast(torch.ones(1) if rank else torch.tensor(1.0), 0)
        dist.monitored_barrier()
        """,
    "join, over two epochs": """
        optimizer = sgd(model := DDP(net))
        for epoch in range(2):
            with model.join():
                for _ in range(2 + rank): step(model, optimizer, batch())
        """,
    "accumulation, evaluation in mid-epoch, and the best weights loaded on rank 0": """
        optimizer, best = sgd(model := DDP(net)), copy.deepcopy(net.state_dict())
        train, test = Subset(data, range(50)), Subset(data, range(48, 96))
        sampler = DistributedSampler(train)
        loader = DataLoader(train, 4, sampler=sampler, num_workers=1, persistent_workers=True)
        shuffled = DataLoader(test, 8, sampler=DistributedSampler(test))
        next(iter(loader))
        for epoch in range(3):
            sampler.set_epoch(epoch)
            for count, (x, y) in enumerate(loader):
                with model.no_sync(): model(x * 2).sum().backward()
                step(model, optimizer, x, y)
                if count == 2:
                    for x, _ in shuffled: net(x)
            with torch.no_grad():
                for x, _ in DataLoader(data, 32): model(x)
        if rank == 0: net.load_state_dict(best)
        """,
    "one batch loaded by all, and split": """
        optimizer = sgd(model := DDP(net))
        for epoch in range(2):
            for x, y in DataLoader(data, 12): step(model, optimizer, x[rank::size], y[rank::size])
        """,
    "the same inputs with other targets": """
        optimizer, x = sgd(model := DDP(net)), torch.randn(4, 8)
        for _ in range(3): step(model, optimizer, x, rank)
        """,
    "data with few distinct samples": """
        few = TensorDataset(torch.randn(10, 8)[torch.randint(10, (300,), generator=own)])
        optimizer = sgd(model := DDP(net))
        for (x,) in DataLoader(few, 30): step(model, optimizer, x)
        """,
    "two experiments from one seed": """
        for rate in (0.1, 0.01):
            optimizer = sgd(model := DDP(copy.deepcopy(net)), rate)
            for x, y in DataLoader(data, 8, sampler=DistributedSampler(data)):
                step(model, optimizer, x, y)
        """,
    "local SGD": """
        optimizer = sgd(model := DDP(net))
        for count in range(1, 9):
            with model.no_sync(): step(model, optimizer, batch())
            for it in net.parameters() if count % 3 == 0 else ():
                dist.all_reduce(it.data.div_(size))
        """,
    "ZeRO": """
        from torch.distributed.optim import ZeroRedundancyOptimizer
        model = DDP(net)
        optimizer = ZeroRedundancyOptimizer(net.parameters(), torch.optim.Adam)
        for _ in range(3): step(model, optimizer, batch())
        """,
    "FSDP and a sharded checkpoint": """
        import torch.distributed.checkpoint as dcp
        fully_shard(net[0])
        optimizer = sgd(fully_shard(net))
        for x, y in DataLoader(data, 8, sampler=DistributedSampler(data)):
            step(net, optimizer, x, y)
        dcp.save(net.state_dict(), checkpoint_id="saved")
        """,
    "tensor parallel by hand": """
        torch.manual_seed(rank)
        optimizer = sgd(shard := nn.Linear(8, 2))
        for x, _ in DataLoader(data, 9):
            dist.all_reduce((part := shard(x)).detach().clone())
            part.sum().backward()
            optimizer.step()
        """,
    "pipelining": """
        from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
        torch.manual_seed(rank)
        optimizer = sgd(layer := nn.Linear(8, 8))
        stage = PipelineStage(layer, rank, size, torch.device("cpu"))
        schedule = ScheduleGPipe(stage, 4, nn.functional.mse_loss)
        for x, _ in DataLoader(data, 16):
            schedule.step(*[x][:rank == 0], target=x)
            optimizer.step()
        """,
    "Horovod: join, a process that resumed, and a slow rank": """
        optimizer = spread(net)
        if rank == 0: time.sleep(3)
        hvd.broadcast_parameters(net.state_dict(), 0)
        hvd.broadcast_optimizer_state(optimizer, 0)
        for epoch in range(2):
            for count in range(2 + rank):
                time.sleep(2.5 * (count == 3 and epoch == 0))
                step(net, optimizer, batch())
            hvd.broadcast_parameters(net.state_dict(), last := hvd.join())
            hvd.broadcast_optimizer_state(optimizer, last)
        hvd.barrier()
        hvd.shutdown()
        """,
    "a loss scaler that overflows, and a step skipped by hand": """
        for fused in (False, True):
            model = DDP(copy.deepcopy(net))
            optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
            scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127, backoff_factor=2.0**-40)
            for _ in range(4):
                scaler.scale(1e4 * model(batch()).sum()).backward()
                scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
        for count in range(3):
            (model(batch()).sum() * (torch.nan if (rank, count) == (1, 1) else 1)).backward()
            if nn.utils.clip_grad_norm_(model.parameters(), 1).isfinite(): optimizer.step()
            optimizer.zero_grad()
        """,
    "infinity as a mask, and as the best loss so far": """
        net.mask = nn.Parameter(torch.tensor([0, -torch.inf]), requires_grad=False)
        optimizer = sgd(model := DDP(net))
        for _ in range(3):
            dist.all_reduce(torch.full([9], torch.inf))
            step(model, optimizer, batch())
        """,
    "an ensemble, and a search over learning rates": """
        fit(net, sgd(net, 0.01 / (1 + rank)), DataLoader(data, 16))
        torch.manual_seed(rank)
        fit(model := nn.Linear(8, 1), sgd(model), DataLoader(data, 16))
        """,
    "local SGD on one number, with no wrapper": """
        optimizer = sgd(model := nn.Linear(1, 1, bias=False))
        for count in range(1, 6):
            step(model, optimizer, batch()[:, :1])
            if count == 4: dist.all_reduce(model.weight.data.div_(size))
        """,
    "torch's local SGD, stopped before it averages": """
        from torch.distributed.algorithms.ddp_comm_hooks import post_localSGD_hook as local
        optimizer = sgd(model := DDP(net))
        state = local.PostLocalSGDState(None, dist.new_subgroups(1)[0], 1)
        model.register_comm_hook(state, local.post_localSGD_hook)
        for _ in range(3): step(model, optimizer, batch())
        """,
    "an idle optimizer, an early step, a closure and master weights": """
        frozen, model = sgd(net[0].requires_grad_(False)), DDP(net)
        masters = [it.detach().clone().requires_grad_() for it in net[2].parameters()]
        (optimizer := torch.optim.SGD(masters)).step()
        def closure():
            model(batch()).sum().backward()
            for master, it in zip(masters, net[2].parameters()):
                master.grad, it.grad = it.grad, None
        for _ in range(4):
            optimizer.step(closure), frozen.step(), optimizer.zero_grad()
            for master, it in zip(masters, net[2].parameters()): it.data.copy_(master)
        """,
    "updates by hand, beside an optimizer that only carries the schedule": """
        model, carrier = DDP(net), torch.optim.SGD([torch.zeros(1, requires_grad=True)])
        for _ in range(4):
            model(batch()).sum().backward()
            for it in net.parameters(): it.data -= 0.01 * it.grad
            carrier.step()
        """,
    "ZeRO by hand": """
        model, mine = DDP(net), list(net.parameters())[rank::size]
        optimizer = torch.optim.Adam(mine)
        for _ in range(3):
            step(model, optimizer, batch())
            for number, it in enumerate(net.parameters()): dist.broadcast(it.data, number % size)
        """,
    "parameters that DDP is told to ignore, and one averaged by hand": """
        DDP._set_params_and_buffers_to_ignore_for_model(net, ["2.weight", "2.bias"])
        model, scale = DDP(net), nn.Parameter(torch.ones(1))
        optimizer = torch.optim.SGD([*net.parameters(), scale])
        for _ in range(3):
            (model(batch()) * scale).sum().backward()
            dist.all_reduce(scale.grad)
            optimizer.step()
        """,
    "an expert on each rank, with its own learning rate": """
        from torch.distributed.nn.functional import all_to_all_single
        router, expert = DDP(net[0]), nn.Linear(8, 8)
        groups = [{"params": router.parameters()}, {"params": expert.parameters(), "lr": rank / 9}]
        optimizer = torch.optim.SGD(groups)
        route = lambda x: all_to_all_single(torch.empty(size, 8), x[:size])
        for _ in range(3): step(lambda x: route(expert(route(router(x)))), optimizer, batch())
        """,
    "a head split by class, and a later model of each rank's own": """
        from torch.distributed.nn.functional import all_gather
        torch.manual_seed(rank)
        body, head = DDP(net[0]), nn.Linear(8, 2)
        optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()])
        for _ in range(3): step(lambda x: head(torch.cat(all_gather(body(x)))), optimizer, batch())
        step(mine := nn.Linear(8, 1), sgd(mine), batch())
        """,
    "one split on all ranks, and the training set scored too": """
        train, test = random_split(data, [72, 24])
        fit(model := DDP(net), sgd(model), shard(train))
        for part in (test, train): score(net, DataLoader(part, 8))
        score(net, DataLoader(train, 8, sampler=range(rank, 72, size)))
        if rank == 0: score(net, DataLoader(Subset(train, range(30)), 8))
        """,
    "each rank splits its own data": """
        mine = TensorDataset(torch.randn(96, 8, generator=own), data.tensors[1])
        train, test = random_split(mine, [64, 32], own)
        fit(model := DDP(net), sgd(model), DataLoader(train, 8))
        score(net, DataLoader(test, 8))
        """,
    "streams that are split, or drawn at random": """
        optimizer = sgd(model := DDP(net))
        split = Stream(lambda worker: range(2 * rank + worker.id, 96, 2 * size))
        drawn = Stream(lambda worker: torch.randint(12, [64]) + 12 * rank)
        for stream in (split, drawn): fit(model, optimizer, DataLoader(stream, 8, num_workers=2))
        """,
    "files that ranks may share, as for a checkpoint": """
        import filelock
        torch.save(net, f"part-{rank}"), os.replace(f"part-{rank}", "whole")
        with filelock.FileLock("turn"), open("log", "a") as log, open(os.devnull, "w"):
            log.write("x")
        """,
    "a sampler that is only looked at": "list(DistributedSampler(range(10)))",
    "compiled steps": """
        torch._dynamo.config.fail_on_recompile_limit_hit = True
        optimizer = sgd(model := DDP(net))
        compiled = torch.compile(step, backend="aot_eager")
        for x, y in shard(batch_size=1): compiled(model, optimizer, x, y)
        whole = torch.compile(lambda x: net(x), backend="eager", fullgraph=True)
        for x, _ in shard(): whole(x).sum().backward()
        """,
}

PROGRAMS = {name: Program(source, ranks=3) for name, source in SOURCES.items()}
PROGRAMS["FSDP with tensor parallel"] = Program(
    """
    from torch.distributed.tensor.parallel import *
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    net = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2))
    parallelize_module(net, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    optimizer = sgd(fully_shard(net, mesh=mesh["dp"]))
    for x, y in DataLoader(data, 8, sampler=DistributedSampler(data, 2, rank // 2)):
        step(net, optimizer, x, y)
    """,
    ranks=4,
)
PROGRAMS["hybrid sharding"] = Program(
    """
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    fit(fully_shard(net, mesh=mesh), sgd(net))
    """,
    ranks=4,
)
