"""What is typed in the browser reaches the copy that `restore` keeps, and the hand-in."""

import os
import subprocess
import time
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from distlab import display
from distlab.core.findings import BadInput
from distlab.course import folder, progress
from support import DISTLAB, Lab, browser_page, fetch

LAB = "labs/03_data_parallel.ipynb"
PACK = [DISTLAB[0], "-c", "from distlab import display; display.download_my_work('Ann')"]


def command(page, words):
    """The page must be served meanwhile, or Playwright would hold its requests up."""
    with subprocess.Popen(
        words, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as done:
        while done.poll() is None:
            page.wait_for_timeout(100)
        return done.returncode, done.stdout.read()


def test_unsaved_typing_is_saved_first_or_nothing_is_done(tmp_path, workspace):
    def write(text):
        page.locator(".jp-CodeCell .cm-content:visible").first.click()
        page.keyboard.type(text)
        expect(page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(1)

    with Lab(tmp_path / "log") as lab, browser_page() as page:
        assert fetch(f"{lab.url}/distlab/documents")[0] == 403
        page.goto(f"{lab.url}/lab/tree/{LAB}?token={lab.token}")
        page.locator("#jp-main-statusbar").get_by_text("| Idle").wait_for()
        write("first_thought")
        assert command(page, PACK)[0] == 0
        assert b"first_thought" in ZipFile(workspace / "distlab-work-Ann.zip").read(f"Ann/{LAB}")

        write("second_thought")
        assert "Yours is now" in command(page, [*DISTLAB, "restore", "03"])[1]
        (kept,) = workspace.glob("labs/*-mine-*")
        assert "second_thought" in kept.read_text()
        assert "second_thought" not in (workspace / LAB).read_text()

        write("third_thought")  # the file has changed under it, so JupyterLab asks before it saves
        code, said = command(page, [*DISTLAB, "restore", "03"])
        assert (code, f"could not save {LAB}" in said) == (2, True)


def test_with_another_editor_a_pass_beside_a_blank_is_refused(workspace):
    folder.install(workspace)
    os.utime(workspace / LAB, (time.time() - 60,) * 2)
    progress.record(workspace, "data_parallel.average_gradients", None)
    with pytest.raises(BadInput, match=r"average_gradients.*still blank"):
        display.download_my_work()
    assert subprocess.run([*DISTLAB, "restore", "03"], capture_output=True).returncode == 2
    assert not list(workspace.glob("*.zip"))
    (workspace / LAB).touch()
    display.download_my_work()
    assert list(workspace.glob("*.zip"))
