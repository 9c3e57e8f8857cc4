"""A lab is stated once, in its notebook. Whatever repeats it is tested against it."""

import re
import shutil
import subprocess
import sys
from itertools import pairwise

import nbformat
import pytest

from distlab.course.syllabus import LABS
from support import ROOT

ANSWER = """
import distlab
def double(x): return 2 * x
assert distlab.check("doubling.double", double)
assert not distlab.check("doubling.double", abs)
distlab.display.course_map()
"""


def test_each_lab_has_one_folder_and_one_file_of_answers():
    topics = {lab.topic for lab in LABS}
    assert {path.parent.name for path in ROOT.glob("src/distlab/course/labs/*/checks.py")} == topics
    assert {path.stem for path in ROOT.glob("tests/answers/[a-z]*.py")} == topics


def test_the_readme_lists_every_lab_by_its_title():
    rows = re.findall(
        r"(?m)^\| \[(?:\d+ )?(.*?)\]\((solutions/.*?)\)", (ROOT / "README.md").read_text()
    )
    assert rows == [(lab.title, lab.solution) for lab in LABS]


@pytest.mark.parametrize(("lab", "following"), [*pairwise(LABS)], ids=lambda lab: lab.topic)
def test_a_lab_links_to_the_next(lab, following):
    text = "\n".join(cell.source for cell in nbformat.read(ROOT / lab.solution, 4).cells)
    ((title, target),) = re.findall(r"Next: \[(.*?)\]\((?:\.\./labs/)?(.*?)\)", text)
    assert (title, f"labs/{target}") == (f"{following.number:02} {following.title}", following.path)


def test_the_example_in_the_docs_adds_a_lab_with_no_other_edit(tmp_path, monkeypatch):
    page = (ROOT / "docs/development.md").read_text()
    (checks,) = re.findall(r"(?s)```python\n(from distlab.grading.*?)```", page)
    for part in ("src", "solutions"):
        shutil.copytree(ROOT / part, tmp_path / part)
    (folder := tmp_path / "src/distlab/course/labs/doubling").mkdir()
    (folder / "__init__.py").touch()
    (folder / "checks.py").write_text(checks)
    cells = [
        nbformat.v4.new_markdown_cell("# 99 Doubling\n\n*About 5 minutes.*"),
        nbformat.v4.new_code_cell(ANSWER),
    ]
    about = {"distlab": {"part": "Extras", "summary": "Twice as much"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=cells, metadata=about),
        tmp_path / "solutions/99_doubling.ipynb",
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "src"))
    said = subprocess.check_output([sys.executable, "-c", ANSWER], text=True)
    assert re.search(r"99 Doubling +✓", said)
