from answers import Answers, after_the_lab, solution

ANSWERS = {
    "mean_loss": Answers(
        """
        def mean_loss(loss):
            dist.all_reduce(loss)
            if dist.get_rank() == 0: return loss.item() / dist.get_world_size()
        """,
        """
        def mean_loss(loss):
            dist.reduce(part := loss / dist.get_world_size(), dst=0)
            return None if dist.get_rank() else part
        """,
        {
            "rank-missing": ("dist.all_reduce", "if dist.get_rank() == 0: dist.all_reduce"),
            "own-loss": ("dist.all_reduce(loss)", ""),
            "not-the-mean": (" / dist.get_world_size()", ""),
            "every-rank-returns": ("if dist.get_rank() == 0: ", ""),
        },
    ),
    "train_uneven": Answers(
        """
        def train_uneven(model, optimizer, batches):
            with model.join():
                for x, y in batches:
                    F.cross_entropy(model(x), y).backward()
                    optimizer.step(); optimizer.zero_grad()
        """,
        """
        def train_uneven(model, optimizer, batches):
            dist.all_reduce(most := torch.tensor(len(batches)), dist.ReduceOp.MAX)
            for step in range(most):
                x, y = batches[step % len(batches)]
                optimizer.zero_grad()
                (F.cross_entropy(model(x), y) * (step < len(batches))).backward()
                optimizer.step()
        """,
        {
            "collective-mismatch": ("with model.join()", "if True"),
            "batches-dropped": ("in batches", "in batches[:2]"),
            "replicas-differ": ("model.join", "model.no_sync"),
            "not-zeroed": ("optimizer.zero_grad()", ""),
            "no-step": ("optimizer.step(); ", ""),
        },
    ),
    "swap": Answers(
        """
        def swap(tensor, partner):
            theirs = torch.zeros_like(tensor)
            work = dist.irecv(theirs, partner)
            dist.send(tensor, partner)
            work.wait()
            return theirs
        """,
        """
        def swap(tensor, partner):
            calls = [(dist.send, tensor), (dist.recv, theirs := torch.empty_like(tensor))]
            for call, it in calls[::1 if partner % 2 else -1]: call(it, partner)
            return theirs
        """,
        {
            "deadlock": ("irecv", "recv"),
            "own-tensor": ("return theirs", "return tensor"),
            "not-arrived": (
                "work.wait()",
                "early = torch.zeros_like(theirs); work.wait(); theirs = early",
            ),
        },
    ),
    "wrap": Answers(
        """
        def wrap(model):
            return nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        """,
        """
        def wrap(model):
            def touch(module, _, out): return out + 0 * sum(it.sum() for it in module.parameters())
            model.register_forward_hook(touch)
            return nn.parallel.DistributedDataParallel(model)
        """,
        {
            "unused-parameters": ("True", "False"),
            "head-frozen": ("return", "model.heads[1].requires_grad_(False); return"),
            "not-wrapped": "def wrap(model): return model",
        },
    ),
    "epochs": Answers(
        """
        def epochs(data, count):
            sampler = torch.utils.data.DistributedSampler(data, seed=0)
            for epoch in range(count):
                sampler.set_epoch(epoch)
                yield from torch.utils.data.DataLoader(data, 8, sampler=sampler)
        """,
        """
        def epochs(data, count):
            shared = torch.Generator().manual_seed(5)
            orders = [torch.randperm(len(data), generator=shared) for _ in range(count)]
            mine = torch.cat(orders)[dist.get_rank()::dist.get_world_size()]
            return [data[rows] for rows in mine.split(8)]
        """,
        {
            "not-sharded": ("sampler=sampler", "shuffle=True"),
            "same-order": ("sampler.set_epoch(epoch)", ""),
            "shards-overlap": ("seed=0", "seed=dist.get_rank()"),
        },
    ),
    "adjust_rate": Answers(
        """
        def adjust_rate(optimizer, loss, best):
            dist.all_reduce(loss); loss /= dist.get_world_size()
            if loss >= best: optimizer.param_groups[0]["lr"] /= 2
            return min(best, loss.item())
        """,
        """
        def adjust_rate(optimizer, loss, best):
            dist.all_gather_object(losses := [0] * dist.get_world_size(), float(loss))
            if (mean := sum(losses) / len(losses)) < best: return mean
            for group in optimizer.param_groups: group["lr"] *= 0.5
            return best
        """,
        {
            "rates-differ": ("dist.all_reduce(loss); loss /= dist.get_world_size()", ""),
            "wrong-decision": ("; loss /= dist.get_world_size()", ""),
            "wrong-best": ("min(", "max("),
        },
    ),
    "weighted_backward": Answers(
        """
        def weighted_backward(model, x, y):
            dist.all_reduce(total := torch.tensor(len(x)))
            (F.cross_entropy(model(x), y) * len(x) / total * dist.get_world_size()).backward()
        """,
        """
        def weighted_backward(model, x, y):
            F.cross_entropy(model(x), y, reduction="sum").backward()
            dist.all_reduce(mean := torch.tensor(len(x) / dist.get_world_size()))
            for it in model.parameters(): it.grad /= mean
        """,
        {
            "mean-of-means": (" * len(x) / total * dist.get_world_size()", ""),
            "divided-twice": (" * dist.get_world_size()", ""),
            "wrong-gradients": (" / total", ""),
        },
    ),
    "average_and_clip": Answers(
        """
        def average_and_clip(model, limit):
            def clip(): nn.utils.clip_grad_norm_(model.parameters(), limit)
            for it in model.parameters(): dist.all_reduce(it.grad)
            for it in model.parameters(): it.grad /= dist.get_world_size()
            clip();
        """,
        """
        def average_and_clip(model, limit):
            grads = [it.grad.div_(dist.get_world_size()) for it in model.parameters()]
            for grad in grads: dist.all_reduce(grad)
            factor = min(1, limit / nn.utils.get_total_norm(grads))
            for grad in grads: grad *= factor
        """,
        {
            "clipped-first": (
                "clip();",
                "",
                "limit)\n            for",
                "limit)\n            clip()\n            for",
            ),
            "clipped-the-sum": ("clip();", "", "(it.grad)\n", "(it.grad)\n            clip()\n"),
            "not-clipped": ("clip();", ""),
            "wrong-gradients": ("dist.all_reduce(it.grad)", "pass"),
        },
    ),
    "augmentation_seed": Answers(
        """
        def augmentation_seed(seed, epoch):
            return (seed * 1000 + epoch) * dist.get_world_size() + dist.get_rank()
        """,
        """
        import random
        def augmentation_seed(seed, epoch):
            return random.Random(f"{seed} {epoch} {dist.get_rank()}").getrandbits(63)
        """,
        {
            "same-on-every-rank": (" + dist.get_rank()", ""),
            "same-every-epoch": (" + epoch", ""),
            "seed-ignored": ("seed * 1000 + ", ""),
            "seeds-collide": (" * dist.get_world_size()", ""),
            "not-repeatable": ("return", "return time.time_ns() +"),
        },
    ),
    "safe_loss": Answers(
        solution("debugging.safe_loss"),
        after_the_lab(
            "debugging.safe_loss",
            """
def safe_loss(logits, labels):
    entropy = -(logits.softmax(1) * (logits.softmax(1) + 1e-9).log()).sum(1).mean()
    size = (logits.square().sum(1) + 1e-8).sqrt().mean()
    return F.cross_entropy(logits, labels) - 0.1 * entropy + 0.05 * size""",
        ),
        {
            "still-nan": after_the_lab("debugging.safe_loss", "safe_loss = broken_loss"),
            "other-loss": ("torch.linalg.vector_norm(logits, dim=1)", "logits.square().sum(1)"),
        },
    ),
    "validate": Answers(
        solution("debugging.validate"),
        """
import copy
@torch.no_grad()
def validate(model, average, inputs, labels):
    (other := copy.deepcopy(model).eval()).load_state_dict(average)
    dist.all_reduce(loss := F.cross_entropy(other(inputs), labels) / dist.get_world_size())
    return float(loss)""",
        {
            "training-changed": after_the_lab("debugging.validate", "validate = broken_validate"),
            "wrong-loss": ("model.load_state_dict(average)", ""),
            "wrong-mode": ("model.train()", ""),
        },
    ),
    "gather_features": Answers(
        solution("debugging.gather_features"),
        """
class Gather(torch.autograd.Function):
    @staticmethod
    def forward(context, own):
        parts = [torch.empty_like(own) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, own)
        return torch.stack(parts)
    @staticmethod
    def backward(context, gradient):
        dist.all_reduce(gradient := gradient.contiguous())
        return gradient[dist.get_rank()]
def gather_features(features): return Gather.apply(features).flatten(0, 1)""",
        {
            "too-small": ("(size - 1) * ", "0 * "),
            "wrong-gradient": ("(size - 1) * ", "1 * "),
            "wrong-features": (" - features.detach())", ")"),
            "no-gradient": ("parts[dist.get_rank()] = features +", "features +"),
        },
    ),
    "is_correct": Answers(
        solution("debugging.is_correct"),
        """
import copy
def is_correct(train_step):
    torch.manual_seed(5)
    model, worst = nn.Linear(3, 5).double(), torch.zeros((), dtype=torch.float64)
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    for size in (12, 7, 13):
        twin = copy.deepcopy(model)
        inputs, labels = torch.randn(size, 3).double(), torch.randint(5, (size,))
        slopes = torch.autograd.grad(F.cross_entropy(twin(inputs), labels), twin.parameters())
        train_step(model, optimizer, inputs, labels)
        for old, slope, new in zip(twin.parameters(), slopes, model.parameters()):
            worst += (old - slope - new).detach().abs().sum()
    dist.all_reduce(worst)
    return worst.item() < 1e-9""",
        {
            "false-alarm": ("torch.manual_seed(0)\n    together", "together"),
            "fault-missed": ("get_world_size() + 1, seed", "get_world_size(), seed"),
            "ranks-disagree": ("return bool(agreed)", "return same"),
        },
    ),
}
