"""An output is replaced only by a finished, real one, and a model of no use is no success."""

import json
import math
import subprocess
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch

import own_data
from distlab.cli import json_output, train
from distlab.core.findings import BadInput
from distlab.core.storage import write_aside
from distlab.training import StopRequest
from distlab.workloads import loop, scoring
from distlab.workloads.fashion import Fashion
from distlab.workloads.settings import Metric, Result, Settings
from support import DISTLAB

GOOD = Result("a", 1, 9, 9, 100.0, Metric("error", 0.1, 0.5, "a guess"), "abc", seconds=2.0)


def command(*arguments, folder):
    return subprocess.run([*DISTLAB, *arguments], cwd=folder, text=True, capture_output=True)


def strictly(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    "arguments",
    [
        "train forecast --data a.csv --result a.csv",
        "train forecast --data link.json --result ./a.csv",
        "train segmentation --data earlier.json --result earlier.json",
        "train forecast --result a.csv",
        "train forecast --ranks 0 --result earlier.json",
        "evaluate typo --result earlier.json",
        "run --report earlier.json a.py --config=earlier.json",
        "run -n 0 --report earlier.json a.py",
    ],
)
def test_a_refused_command_costs_no_file(tmp_path, arguments):
    own_data.forecast(tmp_path)
    (tmp_path / "link.json").symlink_to("a.csv")
    (tmp_path / "a.py").write_text("pass")
    (tmp_path / "earlier.json").write_text(json.dumps(GOOD.as_json()))
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    assert command(*arguments.split(), folder=tmp_path).returncode == 2
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before


@pytest.mark.parametrize(
    ("change", "replaces"),
    [
        ({"steps": 18}, True),
        ({"stopped_by": "SIGTERM"}, False),
        ({"failure": "the loss is not a number"}, False),
        ({"steps_this_run": 0, "samples_per_second": None}, False),
        ({"steps_this_run": 0, "samples_per_second": None, "weights_sha256": "later"}, True),
    ],
)
def test_only_a_finished_run_replaces_a_finished_runs_result(tmp_path, change, replaces):
    new, path = replace(GOOD, **change), tmp_path / "result.json"
    for earlier, expected in (
        (GOOD, new if replaces else GOOD),
        (replace(GOOD, stopped_by="a"), new),
    ):
        path.write_text(json.dumps(earlier.as_json()))
        train._announce(new, path)
        assert strictly(path.read_text()) == expected.as_json()


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_file_that_is_replaced_keeps_its_permissions(tmp_path, mode):
    (path := tmp_path / "a.json").touch()
    path.chmod(mode)
    write_aside(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)


def test_a_report_goes_through_a_link_and_never_over_a_checkpoint(tmp_path):
    (link := tmp_path / "latest.json").symlink_to("a.json")
    json_output.write(link, {"ok": True})
    assert (link.is_symlink(), json_output.read(tmp_path / "a.json")) == (True, {"ok": True})
    (folder := tmp_path / "step-00000001-00000000").mkdir()
    for name in (".metadata", "state.json"):
        (folder / name).write_text("{}")
    with pytest.raises(BadInput, match="would overwrite"):
        json_output.check(folder / "state.json", "--result", [])


def test_a_metric_that_is_not_a_number_fails_and_is_valid_json(tmp_path):
    rows = (f"{2000 + n // 12}-{n % 12 + 1:02},{n % 5 if n < 290 else 1e300}\n" for n in range(300))
    (tmp_path / "a.csv").write_text("month,sold\n" + "".join(rows))
    train = "train forecast --ranks 1 --max-steps 2 --checkpoint c --result r.json"
    for arguments in (train, "evaluate c --result r.json"):
        done = command(*arguments.split(), "--data=a.csv", folder=tmp_path)
        assert (done.returncode, "not a finite number" in done.stderr) == (1, True)
        assert strictly((tmp_path / "r.json").read_text())["metric"]["value"] is None


def test_a_run_whose_loss_is_not_a_number_ends_and_keeps_its_sound_checkpoints(
    tmp_path, monkeypatch
):
    sound, factors = Fashion.loss, iter([1, 1, *[math.nan] * 9])

    def loss(*arguments):
        total, count = sound(*arguments)
        return total * next(factors), count

    monkeypatch.setattr(Fashion, "loss", loss)
    monkeypatch.setattr(StopRequest, "__init__", lambda stop: setattr(stop, "received", 0))
    saving = {"checkpoint": str(tmp_path), "checkpoint_every": 1}
    settings = Settings("fashion", max_steps=9, quick=True, **saving)
    result = loop.train(
        settings, torch.device("cpu"), StopRequest(), lambda *_, **__: None, nullcontext()
    )
    assert result.failure == "the loss is not a finite number at step 3"
    scored = scoring.evaluate(str(tmp_path))
    assert (scored.steps, scored.failure) == (2, None)
