"""Launch DDP once for each private name in the arguments, with that name removed.

A name that can't be deleted, or that its own library needs here, is hidden from distlab alone.
That is how it would look to us after a rename.
"""

import os
import sys
from contextlib import suppress

import torch
import torch._dynamo

import distlab
from distlab.core import private
from distlab.ranks import forkserver, servers


def step():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    for batch in torch.utils.data.DataLoader([torch.tensor([torch.distributed.get_rank() + 1.0])]):
        model(batch).sum().backward()
    torch.optim.SGD(model.parameters()).step()
    return model.module.weight.grad.flatten().tolist()


NEEDED = (
    "_new_process_group_helper",
    "_create_c10d_store",
    "_function_getstate",
    "_next_index",
    ":_world",
    "_get_backend",
    "_len_torch_dispatch_stack",
    "_register_backend",
    "_set_default_backend",
    "__next__",
    "default",
    "BackendSelect",
    "_dynamo:",
)


def remove(path):
    if not path.endswith(NEEDED):
        with suppress(AttributeError, TypeError, ImportError):
            delattr(*private.Name(path).place)
    resolve = private.pkgutil.resolve_name

    def resolve_others(name):
        if name == path:
            raise AttributeError(name)
        return resolve(name)

    private.pkgutil.resolve_name = resolve_others


class ForkedServer:
    """Stands for subprocess.Popen: the fork server is forked from here, where torch is loaded."""

    def __init__(self, command, **_):
        self.pid = os.fork()
        if not self.pid:
            sys.argv = ["", *command[-2:]]
            forkserver.main()

    def poll(self):
        return None


servers.subprocess = type("Subprocess", (), {"Popen": ForkedServer, "DEVNULL": None})
with suppress(ImportError):
    import horovod.torch  # noqa: F401
for path in sys.argv[1:]:
    print("WITHOUT", path, flush=True)
    if not (child := os.fork()):
        remove(path)
        print("gradients", distlab.launch(step, device="cpu").results, flush=True)
        print("AUDITED", flush=True)
        print("gradients", distlab.launch(step, device="cpu", audit=True).results, flush=True)
        os._exit(0)
    os.waitpid(child, 0)
