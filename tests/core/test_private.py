"""A private name that a release drops costs only the feature that needs it."""

import ast
import re
import subprocess
import sys

import pytest

from distlab.core import private
from distlab.core.storage import PACKAGE
from support import ROOT, need_horovod

FEATURES = [value for value in vars(private).values() if isinstance(value, private.Feature)]
PATHS = sorted({name.path for feature in FEATURES for name in feature.names})
#: Python's own, and IPython's protocols.
NOT_THEIRS = re.compile(
    r"_(replace|make|asdict|fields|field_defaults"
    r"|exit|getframe|current_frames|run_exitfuncs|clear|shutdown|registry"
    r"|config|run_module_as_main|thread|repr_mimebundle_|ipython_display_|render_traceback_)$|__"
)


@pytest.mark.parametrize("path", PATHS)
def test_this_version_has_the_name(path):
    if path.startswith("horovod"):
        need_horovod()
    assert private.Feature("", private.Name(path)).problem == ""


def test_no_other_module_uses_a_private_name():
    found = set()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "core/private.py"}:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        names = []
        for node in nodes:
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                names.append(node.attr)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                names += re.findall(r"\w+", ast.unparse(node))
            elif isinstance(node, ast.Call) and re.fullmatch(
                "(get|set|has)attr|around", ast.unparse(node.func)
            ):
                names += [str(arg.value) for arg in node.args[1:2] if isinstance(arg, ast.Constant)]
        found |= {
            (path.name, name) for name in names if name[:1] == "_" and not NOT_THEIRS.match(name)
        }
    assert found == set()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """What programs/without_names.py printed for each name."""
    command = [sys.executable, ROOT / "tests/programs/without_names.py", *PATHS]
    said = subprocess.check_output(
        command, text=True, stderr=subprocess.STDOUT, cwd=tmp_path_factory.mktemp("private")
    )
    return dict(part.split("\n", 1) for part in said.split("WITHOUT ")[1:])


@pytest.mark.parametrize("path", PATHS)
def test_without_a_name_ddp_is_right_and_at_most_one_note_is_printed(path, outcomes):
    plain, _, audited = outcomes[path].partition("AUDITED")
    assert "gradients [[1.5], [1.5]]" in plain, outcomes[path]
    notes = plain.count("is missing in this version")
    needed = {name.path for name in private.DIAGNOSIS.names}
    assert notes == 1 if path in needed else notes <= 1
    assert "gradients [[1.5], [1.5]]" in audited, outcomes[path]
    if path in {name.path for name in private.AUDIT.names}:
        assert "audit-incomplete" in audited
        assert "found nothing" not in audited
    else:
        assert "found nothing" in audited
