from programs import Program

MISMATCH = "collective-mismatch"

PROGRAMS = {
    "a line that has agreed before changes its reduction": Program(
        """
        for count in range(5):
            op = dist.ReduceOp.MAX if (rank, count) == (1, 3) else dist.ReduceOp.SUM
            dist.all_reduce(torch.ones(1), op)  # <-
        """,
        "collective-mismatch",
        ("MAX", "SUM"),
    ),
    "one rank repeats a line once more": Program(
        """
        for count in range(4 + rank): dist.broadcast(torch.ones(1), 0)  # <-
        """,
        "rank-missing",
    ),
    "another collective": Program(
        """
        if rank == 2:
            dist.barrier()  # <-
        else:
            dist.all_reduce(torch.ones(3))  # <-
        """,
        MISMATCH,
        ("barrier", "all_reduce", "ranks 0, 1"),
        3,
    ),
    "sizes": Program(
        "dist.all_gather([torch.ones(7 + rank)] * size, torch.ones(7 + rank))  # <-",
        MISMATCH,
        ("7 elements", "8 elements"),
    ),
    "dtypes that Gloo lets pass": Program(
        "dist.all_reduce(torch.ones(2, dtype=torch.int32 if rank else torch.float32))  # <-",
        MISMATCH,
        ("int32", "float32"),
    ),
    "roots": Program(
        "dist.broadcast(torch.ones(2), rank)  # <-", MISMATCH, ("root 0", "root 3"), 4
    ),
    "reductions": Program(
        "dist.all_reduce(torch.ones(2), dist.ReduceOp.MAX if rank else dist.ReduceOp.SUM)  # <-",
        MISMATCH,
        ("MAX", "SUM"),
    ),
    "a message too large": Program(
        """
        if rank:
            dist.recv(torch.ones(3), 0)  # <-
        else:
            dist.send(torch.ones(50), 1)  # <-
        """,
        MISMATCH,
        ("50 elements",),
    ),
    "in a subgroup, through a helper": Program(
        """
        def total(values):
            dist.all_reduce(values, group=group)  # <-
        group = dist.new_group([1, 3])
        if rank % 2:
            total(torch.ones(rank))  # <-
        """,
        MISMATCH,
        ("among ranks 1, 3",),
        4,
    ),
    "different models": Program(
        "DDP(nn.Linear(4, 4, bias=bool(rank)))  # <-", MISMATCH, ("same model",)
    ),
    "FSDP evaluated on one rank": Program(
        """
        fully_shard(net)
        if rank == 0:
            net(batch())  # <-
        dist.barrier()  # <-
        """,
        MISMATCH,
        ("all_gather",),
    ),
    "a DTensor gathered on one rank": Program(
        """
        sharded = DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (size,)), [Shard(0)])
        if rank == 0:
            print(sharded.full_tensor())  # <-
        """,
        "rank-missing",
        ("all_gather", "Rank 1 has finished"),
    ),
    "an extra batch, then the group destroyed": Program(
        """
        model = DDP(net)
        for _ in range(3 + (rank == 1)):
            model(batch()).sum().backward()  # <-
        dist.destroy_process_group()
        """,
        "rank-missing",
        ("join", "Ranks 0, 2 have finished"),
        3,
    ),
    "waiting later": Program(
        """
        if rank:
            work = dist.all_reduce(torch.ones(1), async_op=True)  # <-
            work.wait()  # <-
        """,
        "rank-missing",
    ),
    "nobody sends": Program(
        """
        if rank == 0:
            dist.recv(torch.ones(1))  # <-
        """,
        "rank-missing",
        ("any rank",),
        3,
    ),
    "a group that one member never makes": Program(
        """
        if rank == 0:
            dist.new_group([0, 1])  # <-
        dist.barrier()  # <-
        """,
        "deadlock",
        ("each new_group",),
    ),
    "a ring of sends": Program(
        """
        dist.send(torch.ones(9), (rank + 1) % size)  # <-
        dist.recv(torch.ones(9), (rank - 1) % size)
        """,
        "deadlock",
        ("Rank 2 waits for rank 0",),
        3,
    ),
    "a handle thrown away": Program(
        """
        if rank == 0:
            dist.isend(torch.ones(9), 1)  # <-
        else:
            time.sleep(1)
            dist.recv(torch.ones(9), 0)  # <-
        dist.barrier()
        """,
        "deadlock",
        ("Keep the handle",),
    ),
    "tags": Program(
        "(dist.recv if rank else dist.send)(torch.ones(1), 1 - rank, tag=5 + rank)  # <-",
        "deadlock",
        ("tag 5", "tag 6"),
    ),
    "groups in another order, beside a slow rank": Program(
        """
        groups = [dist.new_group([0, 1]), dist.new_group([0, 1])]
        if rank < 2:
            dist.all_reduce(torch.ones(1), group=groups[rank])  # <-
        time.sleep(600)
        """,
        "deadlock",
        (),
        3,
    ),
    "a branch that one rank skips": Program(
        """
        net.frozen = nn.Linear(1, 1).requires_grad_(False)
        net.forward = lambda x: net[0](x) if rank else net[2](net[0](x))
        model = DDP(net)
        for _ in range(3):
            (loss := model(batch()).sum()).backward()
            dist.all_reduce(loss.detach())  # <-
        """,
        "unused-parameters",
        ("2.weight, 2.bias", "rank 1"),
    ),
    "an exception behind a finally": Program(
        """
        try:
            {0: 0}[rank]  # <-
            dist.all_reduce(torch.ones(1))
        finally:
            dist.barrier()  # <-
        """,
        "rank-exception",
        ("Rank 1 raised KeyError",),
    ),
    "a kill": Program(
        """
        dist.barrier()  # <-
        if rank == 2: os.kill(os.getpid(), signal.SIGKILL)
        dist.barrier()
        """,
        "rank-killed",
        ("Rank 2 was killed by SIGKILL (",),
        4,
    ),
    "Horovod: names": Program(
        "hvd.allreduce(torch.ones(1), name=f'loss{rank}')  # <-", MISMATCH, ("loss0", "loss2"), 3
    ),
    "Horovod: shapes": Program(
        "hvd.allreduce(torch.ones(3 + rank))  # <-", MISMATCH, ("[3]", "[4]")
    ),
    "Horovod: an extra batch": Program(
        """
        optimizer = spread(net)
        for _ in range(2 + rank):
            net(batch()).sum().backward()
            optimizer.step()  # <-
            optimizer.zero_grad()
        """,
        "rank-missing",
        ("hvd.join",),
    ),
    "Horovod: a call after the others have shut down": Program(
        """
        if rank == 0:
            time.sleep(1)
            hvd.allreduce(torch.ones(1))  # <-
        hvd.shutdown()
        """,
        "rank-missing",
    ),
    "Horovod: a rank shuts down": Program(
        """
        if rank == 0:
            hvd.allreduce(torch.ones(1))  # <-
        time.sleep(0.5)
        hvd.shutdown()
        """,
        "rank-missing",
    ),
    "FSDP: an extra batch": Program(
        """
        optimizer = sgd(fully_shard(net))
        for _ in range(2 + rank): step(net, optimizer, batch())  # <-
        dist.barrier()  # <-
        """,
        MISMATCH,
        ("numbers of batches", "sharded"),
        avoids=("join",),
    ),
    "FSDP: an idle expert is skipped": Program(
        """
        for layer in (net[0], net[2]): fully_shard(layer)
        x = net[0](batch())
        (net[2](x) if rank else x).sum().backward()  # <-
        """,
        MISMATCH,
        ("same sharded modules",),
        avoids=("numbers of batches",),
    ),
    "an idle expert returns a new tensor": Program(
        """
        from torch.distributed.nn.functional import all_to_all_single
        sent, received, x = [4, 0], [4 - 4 * rank] * 2, (router := DDP(net[0]))(batch())
        tokens = all_to_all_single(torch.empty(sum(received), 8), x, received, sent)
        tokens = tokens.tanh() if len(tokens) else torch.empty(0, 8)
        (x + all_to_all_single(torch.empty(4, 8), tokens, sent, received)).sum().backward()  # <-
        """,
        MISMATCH,
        ("same graph",),
        avoids=("numbers of batches",),
    ),
    "an idle expert skips its all_to_all": Program(
        """
        x = (router := DDP(net))(batch())
        if rank == 0: dist.all_to_all_single(torch.ones(2), torch.ones(2))  # <-
        x.sum().backward()  # <-
        """,
        MISMATCH,
        ("nothing to send",),
        avoids=("numbers of batches",),
    ),
    "averaged by hand, but for an idle expert": Program(
        """
        net[2 * rank](batch()).sum().backward()
        for it in net.parameters():
            if it.grad is not None: dist.all_reduce(it.grad)  # <-
        """,
        MISMATCH,
        ("Send zeros",),
        avoids=("numbers of batches", "pad"),
    ),
    "DDP with buffers: an extra batch": Program(
        """
        optimizer = sgd(model := DDP(nn.Sequential(nn.BatchNorm1d(8), net)))
        for _ in range(3 + rank): step(model, optimizer, batch())  # <-
        dist.barrier()
        """,
        MISMATCH,
        ("model.join()",),
    ),
    "DDP with buffers, evaluated on one rank": Program(
        """
        step(model := DDP(nn.Sequential(nn.BatchNorm1d(8), net)), sgd(model), batch())
        if rank == 0: score(model, [data[:4]])  # <-
        dist.barrier()
        """,
        MISMATCH,
        ("model.module",),
        avoids=("numbers of batches",),
    ),
}
