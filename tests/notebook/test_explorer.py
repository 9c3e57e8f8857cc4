"""`display.explore`, in a browser."""

import io

import nbformat
from PIL import Image
from playwright.sync_api import expect

from support import Lab, browser_page, run_all


def test_a_control_redraws_the_picture_and_shows_an_error(workspace, tmp_path):
    cell = """
from distlab import display
def draw(rows="1"):
    display.bars(dict.fromkeys("abcdef"[: int(rows)], 1), title="Rows", x="count")
display.explore(draw, rows=["1", "6", "none"])"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python"}
    nbformat.write(notebook, workspace / "try.ipynb")
    with Lab(tmp_path / "log", "--workspace", workspace) as lab, browser_page() as page:
        page.goto(f"{lab.url}/lab/tree/try.ipynb?token={lab.token}")
        run_all(page)
        picture, heights = page.locator("img.widget-image"), []
        for choice in ("6", "none", "1"):
            before = picture.get_attribute("src")
            page.locator(".widget-dropdown select").select_option(label=choice)
            expect(picture).not_to_have_attribute("src", before, timeout=30_000)
            heights.append(Image.open(io.BytesIO(picture.screenshot())).height)
    assert heights[0] > heights[2] > heights[1]
