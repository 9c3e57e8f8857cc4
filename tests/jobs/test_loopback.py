"""What runs on one machine listens where no other can reach it."""

import ipaddress
import json
import os
import re
import subprocess
import sys
import sysconfig
import time

import nbformat
import pytest

from distlab.core.findings import BadInput
from distlab.course.syllabus import LABS
from distlab.jobs import loopback
from hosts import DEBIAN, host, wire
from site_slurm import ALL_REDUCE, ETHERNET
from support import DISTLAB, ROOT, need_horovod, need_slurm

#: As on a cluster's login node, the host's name leads to its address on the network.
HOSTS = f"127.0.0.1 localhost\n{ETHERNET}.1 login\n{ETHERNET}.2 other\n"


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=":")
    with host("login", HOSTS, tmp_path) as login, host("other", HOSTS, tmp_path) as other:
        wire(login, other, "eth0", ETHERNET)
        yield login, other


def exposed(machine, script, folder):
    """Run a script, and return every address but loopback at which anything listened."""
    seen = set()
    with (folder / "said").open("w") as said:
        process = subprocess.Popen(
            [*machine.enter, "bash", "-ec", script], cwd=folder, stdout=said, stderr=said
        )
    while process.poll() is None:
        seen |= {row.split()[3] for row in machine.run("ss", "-Hltn").splitlines()}
        time.sleep(0.1)
    assert process.returncode == 0, (folder / "said").read_text()
    assert seen
    return {place for place in seen if not is_loopback(place.rpartition(":")[0].strip("[]"))}


def is_loopback(text):
    address = ipaddress.ip_address(text.replace("*", "::"))
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def lab_line(topic, word):
    (lab,) = (lab for lab in LABS if lab.topic == topic)
    cells = nbformat.read(ROOT / lab.solution, 4).cells
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code").replace("\\\n", "")
    (line,) = re.findall(rf'[!"]([^"\n]*{word}[^"\n]*)', code)
    return re.sub(r"--samples \d+", "--samples 640", line).replace("..", str(ROOT / "workspace"))


@pytest.mark.parametrize(
    ("topic", "word"), [("data_parallel", "torchrun"), ("horovod", "--gloo"), ("horovod", "--mpi")]
)
def test_a_labs_launcher(hosts, tmp_path, topic, word):
    if topic == "horovod":
        need_horovod()
    assert exposed(hosts[0], lab_line(topic, word), tmp_path) == set()


def test_no_lab_starts_a_launcher_bare():
    for lab in LABS:
        for cell in nbformat.read(ROOT / lab.solution, 4).cells:
            if cell.cell_type == "code" and re.search(
                "(torchrun --standalone|horovodrun -np) ", cell.source
            ):
                assert "distlab local" in cell.source


def test_a_rehearsal(hosts, tmp_path):
    (tmp_path / "job.yaml").write_text(json.dumps({"name": "a", "nodes": 2, "command": ALL_REDUCE}))
    assert exposed(hosts[0], "distlab job rehearse job.yaml", tmp_path) == set()


def test_the_practice_cluster_and_its_jobs(hosts, tmp_path):
    need_slurm()
    (tmp_path / "job.yaml").write_text(json.dumps({"name": "a", "nodes": 2, "command": ALL_REDUCE}))
    script = """
        distlab slurm up; eval "$(distlab slurm env)"
        trap 'distlab slurm down; rm -r "${SLURM_CONF%/*}"' EXIT
        srun -N2 sleep 1
        distlab job render job.yaml --to slurm --site practice | sbatch
        while [ -n "$(squeue --noheader)" ]; do sleep 0.3; done
    """
    assert exposed(hosts[0], script, tmp_path) == set()
    assert (tmp_path / "sums").read_text() == "sum 3 on login\n" * 2


SOCKETS = """
import socket, sys
for address in ("", "login", "::", None):
    server = socket.socket(socket.AF_INET6 if address == "::" else socket.AF_INET)
    address is None or server.bind((address, 0))
    server.listen()
    assert "127.0.0.1" in server.getsockname()[0]
    for name in ("localhost", "login", "127.0.1.1", "::1"):
        socket.create_connection((name, server.getsockname()[1])).close()
for name in ("other", "login"):
    print(socket.create_connection((name, 7000)).getpeername()[0])
"""
SERVER = """
import socket
server = socket.create_server((socket.gethostname(), 7000))
print(flush=True)
input()
"""


def test_clients_find_the_servers_that_were_moved_and_all_others(hosts):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    servers = [
        subprocess.Popen([*each.enter, sys.executable, "-c", SERVER], **pipes) for each in hosts
    ]
    try:
        assert all(server.stdout.readline() for server in servers)
        said = hosts[0].run(*DISTLAB, "local", sys.executable, "-c", SOCKETS)
        assert said.split() == [f"{ETHERNET}.2", f"{ETHERNET}.1"]
    finally:
        for server in servers:
            server.communicate(b"\n")


def test_without_a_compiler_nothing_runs_unguarded(tmp_path, monkeypatch):
    monkeypatch.setattr(loopback, "private_folder", lambda: tmp_path)
    monkeypatch.setattr(loopback, "compiler", lambda: None)
    with pytest.raises(BadInput, match="apt install gcc"):
        loopback.variables(os.environ)


def test_torchrun_works_where_the_host_name_is_127_0_1_1(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=":")
    with host("laptop", DEBIAN, tmp_path) as laptop, host("router", DEBIAN, tmp_path) as router:
        wire(laptop, router, "eth0", ETHERNET)
        assert (
            exposed(laptop, f"timeout 200 env {lab_line('data_parallel', 'torchrun')}", tmp_path)
            == set()
        )
