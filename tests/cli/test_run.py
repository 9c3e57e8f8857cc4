"""`distlab run`, as a command."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import textwrap

import psutil
import pytest

from support import DISTLAB, alive, need_horovod, need_private_network, reference_data, wait_for


@pytest.fixture
def start(tmp_path):
    started = []

    def begin(source, *options, arguments=()):
        (tmp_path / "train.py").write_text(textwrap.dedent(source))
        command = [*DISTLAB, "run", *options, "--report", "report.json", "train.py", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, **pipes))
        return started[-1]

    yield begin
    for process in started:
        process.kill()
        process.communicate()


def report(folder):
    return json.loads((folder / "report.json").read_text())


@pytest.mark.long
@pytest.mark.reference
@pytest.mark.parametrize("folder", ["faults", "cases/audit", "cases/compare"])
def test_the_shared_cases(folder):
    environment = {**os.environ, "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    command = [sys.executable, reference_data("faults/check.py"), reference_data(folder)]
    subprocess.run(command, env=environment, check=True)


SEEN = """
import atexit, json, multiprocessing, os, sys, threading, time, neighbour
import torch.distributed as dist

def late():
    time.sleep(0.3)
    dist.barrier()
    seen["thread"] = True

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    with multiprocessing.Pool(1) as pool:
        seen = {"pool": pool.map(abs, [-1]), "argv": sys.argv, "file": __file__}
    dist.init_process_group("gloo")
    names = "RANK LOCAL_RANK GROUP_RANK ROLE_RANK ROLE_NAME WORLD_SIZE LOCAL_WORLD_SIZE"
    names += " ROLE_WORLD_SIZE GROUP_WORLD_SIZE OMP_NUM_THREADS TORCHELASTIC_RESTART_COUNT"
    seen |= {name: os.environ[name] for name in names.split()}
    seen |= {"launched": dist.is_torchelastic_launched(), "horovod": "HOROVOD_RANK" in os.environ}
    threading.Thread(target=late).start()
    atexit.register(lambda: sys.stdout.write(json.dumps(seen) + "\\n"))
"""


def test_a_script_sees_what_it_would_under_torchrun(start, tmp_path):
    need_private_network()
    (tmp_path / "neighbour.py").touch()
    arguments = ["--audit", "-n", "7", "two words", "--help"]
    ours, _ = start(SEEN, "--nproc-per-node=2", arguments=arguments).communicate()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    theirs = subprocess.check_output([*torchrun, "train.py", *arguments], cwd=tmp_path, text=True)
    assert sorted(ours.splitlines()) == sorted(theirs.splitlines())
    assert ours.count('"thread": true') == 2
    assert report(tmp_path) == {"ok": True, "findings": []}


WAITS = """
import os, signal, sys, time, torch.distributed as dist
dist.init_process_group("gloo", "tcp://0.0.0.0:29577", rank=int(os.environ["RANK"]), world_size=2)
signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"warned\\n"))
def save(*_):
    time.sleep(dist.get_rank())
    os.write(1, b"saved\\n")
    os._exit(0)
if sys.argv[1:]: signal.signal(signal.SIGTERM, save)
os.write(1, b"ready\\n")
time.sleep(600)
"""


def test_it_listens_on_loopback_and_passes_signals_on(start):
    need_private_network()
    process = start(WAITS, arguments=["saves"])
    assert [process.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
    family = psutil.Process(process.pid).children(recursive=True)
    listening = [
        connection.laddr.ip
        for each in family
        for connection in each.net_connections()
        if connection.status == "LISTEN"
    ]
    assert set(listening) == {"127.0.0.1"}
    process.send_signal(signal.SIGUSR1)
    assert [process.stdout.readline() for _ in range(2)] == ["warned\n"] * 2
    process.terminate()
    assert (process.communicate()[0], process.returncode) == ("saved\n" * 2, 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_every_rank(number, start, tmp_path):
    need_private_network()
    process = start(WAITS)
    assert [process.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    process.wait()
    wait_for(lambda: not alive(family))
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert [finding["code"] for finding in report(tmp_path)["findings"]] == ["interrupted"]


def test_a_horovod_script_needs_no_flag(start, tmp_path):
    need_horovod()
    source = """
    import torch, horovod.torch as hvd
    hvd.init()
    print(hvd.allreduce(torch.ones(1), op=hvd.Sum).item())
    if hvd.rank() == 2:
        hvd.broadcast(torch.ones(1), 2)
    """
    process = start(source, "-n", "3")
    assert (process.communicate()[0].split(), process.returncode) == (["3.0"] * 3, 1)
    (finding,) = report(tmp_path)["findings"]
    place = finding["locations"][0]
    assert (finding["code"], place["rank"], place["file"], place["line"]) == (
        "rank-missing",
        2,
        "train.py",
        6,
    )


def test_a_rank_that_leaves_before_the_group_is_made(start, tmp_path):
    source = """
    import os, torch.distributed as dist
    if os.environ["RANK"] == "0":
        dist.init_process_group("gloo")
    """
    assert start(source).wait() == 1
    assert [finding["code"] for finding in report(tmp_path)["findings"]] == ["rank-missing"]


def test_a_module_and_its_exit_code(tmp_path):
    (tmp_path / "mine.py").write_text("import sys\nprint(__name__, sys.argv[1])\nsys.exit(3)")
    command = [*DISTLAB, "run", "-n", "1", "-m", "mine", "x"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "__main__ x\n")
    assert "mine.py, line 3" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["absent.py"], "absent.py can't be read"),
        (["broken.py"], "broken.py is not valid Python"),
        (["-n", "0", "good.py"], "positive integer"),
        (["--report", "good.py", "good.py"], "would overwrite"),
        (["--report", "good.py/report.json", "good.py"], "can't be written"),
    ],
)
def test_bad_input_gets_one_line(arguments, said, tmp_path):
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "good.py").write_text("print(1)")
    done = subprocess.run(
        [*DISTLAB, "run", *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert said in done.stderr
    assert (tmp_path / "good.py").read_text() == "print(1)"
