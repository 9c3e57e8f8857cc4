"""Run a solution's cells with no Jupyter, leaving out what is pinned to the CPU."""

import ast
import json
import linecache
import re
import sys
import types
from pathlib import Path

from distlab import workloads
from distlab.core.findings import BadInput
from distlab.notebook import figures, magic
from distlab.ranks import launcher

ROOT = Path(__file__).parents[2]
CPU_ONLY = r"--device cpu|device=.cpu.|--link|link="
#: These need Jupyter, or a file that a skipped cell or a `!` line writes.
NOT_HERE = (
    r"IPython|display\.explore|download_my_work|subprocess"
    r"|suite\.json|horovod_timeline|timeline\(\[spans"
)


def code_cells(lab):
    (path,) = ROOT.glob(f"solutions/{lab}_*.ipynb")
    cells = json.loads(path.read_text())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def why_not(workload):
    """Return what a workload lacks on this machine, such as its data or a package, or None."""

    def load():
        try:
            workloads.load(workload, quick=True)
        except BadInput as error:
            return str(error)
        return None

    return launcher.ask(load)


def define(lab, namespace, *functions):
    source = "\n\n\n".join(code_cells(lab)) + "\n"
    for name in functions:
        exec(re.search(rf"(?m)^def {name}\(.*\n(?: .*\n|\n(?= ))+", source)[0], namespace)


class Notebook:
    """Stands for the kernel. What needs a name from a skipped statement is skipped too."""

    def __init__(self, module, skip):
        self.user_ns, self.skipped = vars(module), set()
        self.history_manager = types.SimpleNamespace(input_hist_raw=[""])
        self._skip = re.compile("|".join(filter(None, [CPU_ONLY, NOT_HERE, skip])))

    def run(self, cell):
        self.history_manager.input_hist_raw.append(cell)
        if cell.startswith("%%ranks"):
            line, _, body = cell.removeprefix("%%ranks").partition("\n")
            if self._skip.search(cell) or self.skipped & {*re.findall(r"--keep (\w+)", line)}:
                self.skipped.update(re.findall(r"--(?:out|keep) (\w+)", line))
            else:
                magic.ranks(self, line, body)
            return
        cell = re.sub(r"(?m)^( *)!(?:.*\\\n)*.*", r"\1pass", cell)
        name = f"<cell {len(self.history_manager.input_hist_raw) - 1}>"
        linecache.cache[name] = len(cell), None, cell.splitlines(keepends=True), name
        for statement in ast.parse(cell).body:
            self._run_statement(statement, ast.get_source_segment(cell, statement), name)

    def _run_statement(self, statement, text, cell):
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        stored = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        is_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
        if is_definition:
            stored, local = {statement.name}, stored
            local |= {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
        else:
            local = stored
        if isinstance(statement, ast.ImportFrom):
            stored = {alias.name for alias in statement.names}
        if self._skip.search(text) or ({node.id for node in names} - local) & self.skipped:
            self.skipped |= stored
            if not is_definition:
                return
        else:
            self.skipped -= stored
        exec(compile(ast.Module([statement], []), cell, "exec"), self.user_ns)


def run_lab(lab, monkeypatch, edits=(), skip=""):
    """Return the notebook's names, and its figures' titles. `edits` are (old, new) pairs."""
    cells = code_cells(lab)
    for old, new in edits:
        assert any(old in cell for cell in cells), f"lab {lab} no longer has {old!r}"
        cells = [cell.replace(old, new) for cell in cells]
    monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
    notebook = Notebook(sys.modules["__main__"], skip)
    with figures.collected() as drawn:
        for cell in cells:
            notebook.run(cell)
    return notebook.user_ns, [title for _, title in drawn]
