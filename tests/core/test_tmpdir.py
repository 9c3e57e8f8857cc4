"""A long TMPDIR, as clusters set, leaves no room for the Unix sockets that are made in it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from distlab.core.storage import shorten_tmpdir
from support import DISTLAB

SCRIPT = """
import os, tempfile, torch

if __name__ == "__main__":
    assert os.path.samefile(tempfile.gettempdir(), os.environ["LONG"])
    for strategy in ("file_descriptor", "file_system"):
        torch.multiprocessing.set_sharing_strategy(strategy)
        loader = torch.utils.data.DataLoader(range(9), 9, num_workers=1, timeout=30)
        print("total", next(iter(loader)).sum().item())
"""


@pytest.fixture
def long(tmp_path, monkeypatch):
    (folder := tmp_path / ("scratch" * 15)).mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("LONG", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield folder
    for link in Path(f"/tmp/distlab-{os.getuid()}").glob("*"):
        if link.is_symlink() and link.readlink() == folder:
            link.unlink()


@pytest.mark.parametrize("way", ["launch", "run"])
def test_loader_workers_run_and_files_still_go_there(way, long, tmp_path):
    (script := tmp_path / "load.py").write_text(SCRIPT)
    launch = f"import distlab, runpy; distlab.launch(lambda: runpy.run_path({str(script)!r}, run_name='__main__') and 0, ranks=1)"  # noqa: E501
    command = {"launch": [sys.executable, "-c", launch], "run": [*DISTLAB, "run", "-n1", script]}
    done = subprocess.run(command[way], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.count("total 36") == 2, done.stderr


def test_the_short_name_is_the_same_each_time_and_a_short_folder_is_left_alone(long, monkeypatch):
    names = set()
    for _ in range(2):
        monkeypatch.setenv("TMPDIR", str(long))
        shorten_tmpdir()
        names.add(tempfile.gettempdir())
    (name,) = names
    assert len(name) < 35
    assert Path(name).samefile(long)
    monkeypatch.setenv("TMPDIR", "/var/tmp")
    shorten_tmpdir()
    assert os.environ["TMPDIR"] == "/var/tmp"
