"""Runs inside an image: execute the notebooks named, and print what their cells showed."""

import os
import sys

import nbformat
from nbclient import NotebookClient

from distlab.course import choice
from distlab.server import workspace

folder, _ = workspace.prepare(None, choice.asked(None, None))
for name in sys.argv[1:]:
    os.environ["DISTLAB_STRICT"] = "1" * name.startswith("solutions/")
    notebook = nbformat.read(folder / name, 4)
    NotebookClient(
        notebook, timeout=600, resources={"metadata": {"path": (folder / name).parent}}
    ).execute()
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        print(output.get("text") or output.get("data", {}).get("text/plain"))
