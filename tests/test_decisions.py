"""The launcher's pure parts: placement, output, stacks, a cell's names, the machine."""

import ast
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from distlab import context, gpus, machine
from distlab.findings import BadInput, name_ranks
from distlab.ranks import cells, output, placement, stacks


def a100s(count):
    return gpus.Gpus(tuple(gpus.Gpu(n, str(2 * n), f"uuid{n}", "A100", 1) for n in range(count)))


def test_ranks_get_the_emptiest_gpus_and_nccl():
    placed = placement.place(
        2, "auto", a100s(4), {"uuid0": 1, "uuid1": 30, "uuid2": 2, "uuid3": 40}
    )
    assert (placed.visible, placed.devices) == ("2,6", ("cuda:0", "cuda:1"))
    assert (placed.backend, placed.note) == ("cpu:gloo,cuda:nccl", "")


def test_too_few_gpus_means_the_cpu_unless_cuda_is_asked_for():
    automatic, shared = (placement.place(3, it, a100s(2), {}) for it in ("auto", "cuda"))
    assert (automatic.devices, automatic.visible) == (("cpu",) * 3, "")
    assert "3 ranks need 3 GPUs and there are 2" in automatic.note
    assert (shared.devices, shared.backend) == (("cuda:0", "cuda:1", "cuda:0"), "gloo")
    assert "shared" in shared.label
    with pytest.raises(BadInput, match="needs a GPU"):
        placement.place(1, "cuda", a100s(0), {})


@given(st.integers(1, 9), st.integers(1, 4), st.sampled_from(["auto", "cpu", "cuda"]))
def test_nccl_never_gets_two_ranks_on_one_gpu(ranks, count, device):
    placed = placement.place(ranks, device, a100s(count), {})
    assert len(placed.devices) == ranks
    assert "nccl" not in placed.backend or len(set(placed.devices)) == ranks


def test_the_payload_counts_once_for_each_rank():
    placement.require_memory(4, 10**8, 10**9)
    with pytest.raises(BadInput, match="300 MB of variables"):
        placement.require_memory(4, 3 * 10**8, 10**9)


@pytest.mark.parametrize(
    ("capability", "supported"),
    [((7, 0), False), ((7, 5), True), ((8, 9), True), ((11, 0), False), ((13, 0), True)],
)
def test_which_gpus_a_build_supports(capability, supported):
    assert gpus.build_supports(capability, ["sm_75", "sm_86", "sm_90a", "compute_120"]) == supported


def test_gpus_keep_their_visible_names_and_an_old_one_is_left_out(monkeypatch):
    cards = [
        SimpleNamespace(major=major, minor=0, uuid=major, name="", total_memory=1)
        for major in (8, 6, 9)
    ]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 3,GPU-ab")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
    monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80", "sm_90"])
    assert [gpu.selector for gpu in gpus.look().usable] == ["5", "GPU-ab"]
    monkeypatch.setenv("LOCAL_RANK", "1")
    for ranks, device in (("2", "cuda:2"), ("3", "cpu")):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
        assert str(context.device()) == device


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000",
            "sys/fs/cgroup/job/cpu.max": "150000 100000",
            "sys/fs/cgroup/job/memory.max": "5000",
            "sys/fs/cgroup/job/memory.stat": "anon 1000\nfile 3000",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "150000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000",
            "sys/fs/cgroup/memory/memory.stat": "cache 3000\ntotal_rss 1000",
        },
    ],
)
def test_cgroup_limits_of_both_versions(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    assert (machine.cpu_quota(), machine.cores(), machine.available_memory()) == (1.5, 1, 4000)


@pytest.mark.parametrize(
    ("flags", "lacks"), [("sse2 avx fma f16c", False), ("sse2 avx", True), ("fp asimd", False)]
)
def test_processors_that_cannot_load_horovod(flags, lacks, tmp_path, monkeypatch):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    assert machine.lacks_avx() == lacks


@given(st.text("ab é𝄞\r\n"), st.lists(st.integers(0, 60)))
def test_lines_do_not_depend_on_how_the_bytes_arrive(text, cuts):
    data, splitter = text.encode(), output.LineSplitter()
    edges = [0, *sorted(cuts), len(data) + 60]
    lines = [line for a, b in pairwise(edges) for line in splitter.feed(data[a:b])]
    expected = [line.rstrip("\r").split("\r")[-1] for line in text.split("\n")]
    assert lines + (splitter.flush() or [""]) == expected


def test_an_unfinished_line_waits_one_turn_and_an_endless_one_is_cut():
    splitter = output.LineSplitter()
    splitter.feed(b"10%\r20%")
    assert (splitter.overdue(), splitter.overdue()) == ([], ["20%"])
    for _ in range(100):
        splitter.feed(b"x" * 60_000)
    assert splitter.feed(b"\n") == ["x" * output.LINE_LIMIT + " [line cut]"]


@given(st.sets(st.integers(0, 20), min_size=1))
def test_rank_names_can_be_read_back(ranks):
    spans = [
        list(map(int, it.split("-"))) for it in name_ranks(ranks).partition(" ")[2].split(", ")
    ]
    assert {rank for span in spans for rank in range(span[0], span[-1] + 1)} == ranks


def test_a_stack_dump_gives_the_main_thread_outermost_first():
    dump = (
        'Thread 0x1 (most recent call first):\n  File "other.py", line 1 in wait\n\n'
        "Current thread 0x2 (most recent call first):\n"
        '  File "/caf\\xe9/\\u4e2d.py", line 7 in step\n  File "<cell 3>", line 2 in <module>\n'
        "Current thread's C stack trace (most recent call first):\n  Binary file libc.so\n"
    )
    assert [(it.file, it.line) for it in stacks.parse_dump(dump)] == [
        ("<cell 3>", 2),
        ("/café/中.py", 7),
    ]


@pytest.mark.parametrize(
    ("cell", "needed", "perhaps"),
    [
        ("model = DDP(model)", "DDP model", ""),
        ("model = Net()\nmodel.to(device)", "Net", ""),
        ("total += rank", "total", ""),
        ("if rank:\n    x = 1\ny = x", "", "x"),
        ("def f(a):\n    return a + b + c\nc = 1", "b", "c"),
        ("import os\n[os.sep * n for n in sizes]", "sizes", ""),
    ],
)
def test_names_that_a_cell_needs(cell, needed, perhaps):
    assert cells.names_used(ast.parse(cell), "cell") == (set(needed.split()), set(perhaps.split()))
