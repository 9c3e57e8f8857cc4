"""Horovod: ranks meet at its own HTTP rendezvous, on loopback, as under `horovodrun --gloo`."""

import threading

import horovod.torch as hvd
import torch
from horovod.runner.common.util.hosts import HostInfo, get_host_assignments
from horovod.runner.gloo_run import create_run_env_vars, create_slot_env_vars
from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

from distlab.core import private
from distlab.ranks.wire import Request


class _Server(RendezvousHTTPServer):
    request_queue_size = 4096  # past the default of 5, each further rank would wait a second


class Rendezvous:
    def __init__(self, request: Request) -> None:
        ranks = len(request.devices)
        self._plan = get_host_assignments([HostInfo("localhost", ranks)], ranks)
        self._server = _Server(("127.0.0.1", 0), RendezvousHandler, 0)
        self._server.init(self._plan)

    def enter_rank(self, rank: int) -> dict[str, str]:
        self._server.socket.close()
        where = create_run_env_vars("127.0.0.1", ["lo"], str(self._server.server_port))
        return where | create_slot_env_vars(self._plan[rank])

    def serve(self) -> None:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()


def join(backend: str, device: torch.device) -> None:
    hvd.init()
    private.HOROVOD_CALLS.works()  # for its note


def has_nccl() -> bool:
    return bool(hvd.nccl_built())
