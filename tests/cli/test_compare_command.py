"""`distlab compare`, as a command."""

import json
import subprocess

import pytest

from programs import PRELUDE
from support import DISTLAB

START = f'{PRELUDE}dist.init_process_group("gloo")\nmodel = DDP(net)\n'


@pytest.mark.parametrize(
    ("source", "code", "says", "codes"),
    [
        ("fit(model, sgd(model))\nos.remove(sys.argv[0])", 0, "✓ 2 ranks compute what one", []),
        ("fit(lambda x: model(x) * size, sgd(net))", 1, "i Compared 3 steps", ["gradients-differ"]),
        ("torch.multiprocessing.spawn(print)", 2, "it starts its own ranks", None),
    ],
)
def test_the_exit_code_and_the_report(source, code, says, codes, tmp_path):
    (tmp_path / "train.py").write_text(START + source)
    command = [
        *DISTLAB,
        "compare",
        "--steps",
        "3",
        "--report",
        "report.json",
        "train.py",
        "-n",
        "7",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, says in done.stderr) == (code, True), done.stderr
    left = {path.name for path in tmp_path.iterdir()} - {"workspace"}
    assert left == {"train.py", *["report.json"] * (codes is not None)}
    if codes is not None:
        report = json.loads((tmp_path / "report.json").read_text())
        assert [finding["code"] for finding in report["findings"]] == codes
        assert (report["ok"], report["comparison"]["steps"]) == (not code, 3)
