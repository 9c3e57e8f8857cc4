"""The cores, memory and processor that a process may use."""

import pytest

from distlab.machine import host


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
    monkeypatch.setattr(host, "ROOT", tmp_path)
    assert (host.cpu_quota(), host.cores(), host.available_memory()) == (1.5, 1, 4000)


@pytest.mark.parametrize(
    ("flags", "lacks"), [("sse2 avx fma f16c", False), ("sse2 avx", True), ("fp asimd", False)]
)
def test_processors_that_cannot_load_horovod(flags, lacks, tmp_path, monkeypatch):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr(host, "ROOT", tmp_path)
    assert host.lacks_avx() == lacks
