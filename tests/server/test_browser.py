"""The lab as a learner meets it, in Chromium."""

from zipfile import ZipFile

import nbformat
import pytest
from playwright.sync_api import expect

from distlab.course import folder
from plain_jupyter import plain_jupyter
from support import Lab, browser_page, fetch, run_all, wait_for

expect.set_options(timeout=90_000)

CELL = """%%ranks 2
import os, time
print("hello from", rank)
for step in range(1, 4):
    distlab.log(step=step, total_steps=6, loss=1 / step + rank)
while not os.path.exists("go-on"):
    time.sleep(0.1)
"""


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path / "log") as running:
        yield running


def test_log_in_run_ranks_and_follow_the_run_to_tensorboard(lab, workspace):
    cells = [nbformat.v4.new_code_cell(source) for source in ("import distlab", CELL)]
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=cells, metadata=metadata), workspace / "try.ipynb"
    )
    with browser_page() as page:
        page.goto(lab.url)
        page.fill("#password_input", lab.token)
        page.click("#login_submit")
        expect(page.get_by_role("heading", name="Start here")).to_be_visible()

        page.locator(".jp-DirListing-itemText", has_text="try.ipynb").dblclick()
        notebook = page.locator(".jp-NotebookPanel:not(.lm-mod-hidden)", has_text="hello from")
        expect(notebook).to_be_visible()
        wait_for(
            lambda: fetch(f"{lab.url}/api/kernels", lab.token)[1].count('"connections": 1') == 2
        )
        run_all(page)
        expect(notebook.get_by_text("[rank 1] hello from 1")).to_be_visible()
        panel = notebook.locator(".distlab-launch")
        expect(panel).to_contain_text("step 3 of 6")
        expect(panel.locator(".distlab-progress")).to_be_visible()
        expect(panel.locator("img")).to_be_visible()
        (workspace / "go-on").touch()
        expect(notebook.get_by_text("finished after")).to_be_visible()

        with page.context.expect_page() as opened:
            notebook.get_by_role("link", name="open in the viewer").click()
        assert opened.value.url.startswith(f"{lab.url}/viewer/")
        page.goto(lab.viewer)
        page.get_by_label("Token").fill(lab.token)
        page.get_by_role("button").click()
        expect(page).to_have_url(f"{lab.viewer}/")
        for viewer in (opened.value, page):
            viewer.get_by_role("link", name="Curves").click()
            expect(viewer.locator("scalar-card", has_text="loss")).to_contain_text("rank-1")
        assert page.outside == []


BUTTONS = """from distlab import display
from distlab.jobs import LocalNodes, StepLog
display.node_buttons(lambda folder: LocalNodes(lambda _: ["sleep", 600], folder), StepLog("none"))
"""


@pytest.mark.long
def test_the_buttons_start_add_and_take_away_nodes(lab, workspace):
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(BUTTONS)], metadata=metadata
    )
    nbformat.write(notebook, workspace / "try.ipynb")
    with browser_page() as page:
        page.goto(f"{lab.url}/lab/tree/try.ipynb?token={lab.token}")
        run_all(page)
        for button, status in (
            ("Start", "Nodes up: 0, 1, 2."),
            ("Preempt it", "Nodes up: 0, 1."),
            ("Add a node", "Nodes up: 0, 1, 3."),
            ("Warn it", "Nodes up: 0, 1."),
            ("Stop", "exit codes: [137, 137, 137, 143]"),
        ):
            page.locator(".jupyter-button").get_by_text(button, exact=True).click()
            expect(page.locator(".widget-label", has_text=status)).to_be_visible()


LINKS = """import distlab, distlab.display
distlab.launch(lambda: distlab.log(step=1, loss=1.0), ranks=1)
distlab.display.course_map()
distlab.display.download_my_work()
"""


@pytest.mark.long
def test_links_hold_under_a_base_url(tmp_path, monkeypatch):
    """As under Open OnDemand, whose own Jupyter also serves the whole home folder."""
    base_url, course = "/node/c1/8123/", tmp_path / "distlab-workspace"
    monkeypatch.delenv("DISTLAB_WORKSPACE")
    folder.install(course)
    (tmp_path / ".jupyter").mkdir()
    (tmp_path / ".jupyter/jupyter_server_config.py").write_text(
        f"c.ServerApp.base_url = {base_url!r}"
    )
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(LINKS)], metadata=metadata)
    nbformat.write(notebook, course / "try.ipynb")
    with plain_jupyter(tmp_path, HOME=str(tmp_path)) as server, browser_page() as page:
        page.goto(f"{server.url}{base_url}lab/tree/{course.name}/try.ipynb?token={server.token}")
        run_all(page)
        handing_in = page.get_by_role("link", name="Download my work")
        assert handing_in.get_attribute("href").startswith(f"{base_url}files/")
        with page.expect_download() as download:
            handing_in.click()
        assert any(name.endswith("try.ipynb") for name in ZipFile(download.value.path()).namelist())
        for name in ("the viewer", "open in the viewer"):
            link = page.get_by_role("link", name=name, exact=True)
            assert link.get_attribute("href").startswith(f"{base_url}viewer/")
        with page.context.expect_page() as opened:
            link.click()
        opened.value.get_by_role("link", name="Curves").click()
        expect(opened.value.locator("scalar-card", has_text="loss")).to_contain_text("rank-0")
        for moved in ("viewer", "viewer/tensorboard"):
            answer = page.request.get(f"{server.url}{base_url}{moved}")
            assert (answer.status, answer.url) == (200, f"{server.url}{base_url}{moved}/")
