"""An instructor's own course, and a choice of labs."""

import re
import subprocess

import nbformat
import pytest

import distlab
from distlab.core.findings import BadInput
from distlab.course import authoring, choice, folder, overview
from support import DISTLAB


@pytest.fixture
def course(tmp_path):
    authoring.create(tmp_path / "course")
    return tmp_path / "course"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def links(path):
    text = "\n".join(cell.source for cell in nbformat.read(path, 4).cells)
    return re.findall(r"\]\(([^):]*\.ipynb)\)", text), re.findall(r"Next: \[(.*?)\]", text)


def test_chosen_labs_lead_to_each_other_and_nothing_is_deleted(workspace, capsys, tmp_path):
    folder.install(workspace, choice.asked(None, "08, 3,17,02"))
    paths = [workspace / "Start_Here.ipynb", *sorted(workspace.glob("labs/*.ipynb"))]
    assert [links(path)[1] for path in paths] == [
        ["08 Debugging"], [], ["17 The challenge"], ["03 Data parallel"], ["02 Collectives"],
    ]  # fmt: skip
    assert all((path.parent / link).exists() for path in paths for link in links(path)[0])
    (workspace / "labs/03_data_parallel.ipynb").write_text("mine")
    folder.install(workspace, choice.asked(None, "02"))
    assert (workspace / "labs/03_data_parallel.ipynb").read_text() == "mine"
    assert (workspace / "labs/08_debugging.ipynb").exists()
    overview.course_map()
    assert re.findall(r"(?m)^\d\d ", capsys.readouterr().out) == ["00 ", "02 "]
    said = subprocess.check_output([*DISTLAB, "class", "slides", "--out", tmp_path], text=True)
    assert re.findall(r"(\w+)\.html", said) == ["00_start", "02_collectives"]
    with pytest.raises(BadInput, match="no lab '33'"):
        choice.asked(None, "02,33")


def test_an_images_own_copy_gives_way_to_the_choice_once(workspace):
    folder.install(workspace)
    (workspace / folder.UNSERVED).touch()
    (workspace / "labs/03_data_parallel.ipynb").write_text("mine")
    for labs in ("02,08", "02"):
        folder.install(workspace, choice.asked(None, labs))
        assert [path.name[:2] for path in sorted(workspace.glob("labs/*.ipynb"))] == [
            "02",
            "03",
            "08",
        ]


def test_withheld_solutions_leave_no_checkpoint(workspace, course):
    folder.install(workspace, choice.load(course))
    for path in list(workspace.glob("solutions/*.ipynb")):
        (copies := path.parent / ".ipynb_checkpoints").mkdir(exist_ok=True)
        (copies / f"{path.stem}-checkpoint.ipynb").write_bytes(path.read_bytes())
    folder.install(workspace, choice.load(course), solutions=False)
    assert not (workspace / "solutions").exists()
    assert "all_reduce(parts)" not in (workspace / "labs/50_means.ipynb").read_text()


@pytest.mark.parametrize("saved", [True, False])
def test_the_checkpoint_of_a_changed_solution_stays_if_it_is_the_learners(workspace, saved):
    folder.install(workspace)
    path = workspace / "solutions/02_collectives.ipynb"
    copy = path.parent / ".ipynb_checkpoints/02_collectives-checkpoint.ipynb"
    copy.parent.mkdir()
    copy.write_text("my earlier notes" if saved else path.read_text())
    path.write_text("my notes")
    folder.install(workspace, solutions=False)
    assert (path.read_text(), copy.exists()) == ("my notes", saved)


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("course.yaml", "02_collectives", "09_nothing", "line 5: There is no lab"),
        ("course.yaml", "labs:", "lab:", "Did you mean labs"),
        ("solutions/50_means.ipynb", "means.overall", "other.overall", "must begin with means"),
        ("solutions/50_means.ipynb", "### END SOLUTION", "", "no partner"),
        ("solutions/50_means.ipynb", '"cells"', "cells", "not a notebook"),
        ("checks/means.py", "import torch\n", "import torch\n1 / 0\n", r"line \d: ZeroDivision"),
        ("checks/means.py", "EXERCISES =", "OTHERS =", "no 'overall_mean'"),
    ],
)
def test_a_fault_in_a_course_is_named(course, file, old, new, said):
    edit(course / file, old, new)
    with pytest.raises(BadInput, match=said):
        list(authoring.trials(choice.load(course)))


@pytest.mark.parametrize(
    ("file", "old", "new", "failing"),
    [
        ("solutions/50_means.ipynb", "parts[0] / parts[1]", "parts[0]", "the solution passes"),
        ("solutions/50_means.ipynb", " SOLUTION", "", "the blank fails"),
        ("checks/means.py", '"ranks-differ": own', '"typo": own', "a wrong answer gets typo"),
    ],
)
def test_each_trial_can_fail(course, file, old, new, failing):
    edit(course / file, old, new)
    failed = [what for what, problem in authoring.trials(choice.load(course)) if problem]
    assert failed == [f"means.overall_mean: {failing}"]


def test_a_check_works_where_it_is_written_and_hides_its_own_lines(course, monkeypatch):
    def answer(values):
        import torch.distributed as dist

        return dist.get_rank() or dist.all_reduce(values)

    edit(
        course / "checks/means.py",
        "    return Seen(values=values, got=answer(values.clone()))",
        "    answer(values)\n    dist.barrier()",
    )
    monkeypatch.chdir(course / "solutions")
    verdict = distlab.check("means.overall_mean", answer)
    assert ("dist.all_reduce(values)" in verdict.message, "means.py" in verdict.message) == (
        True,
        False,
    )


@pytest.mark.parametrize(
    ("results", "mistake"),
    [
        ([4.0, 4.0], "sum-not-mean"),
        ([1.0, 1.0], "divided-too-often"),
        ([2.0, 3.0], "ranks-differ"),
        ([3.0, 3.0], "differs-from-one-process"),
        ([None, None], "returns-nothing"),
    ],
)
def test_a_comparison_with_one_process_names_the_usual_mistakes(results, mistake):
    from distlab.grading import Mistake, compare_with_one_process

    compare_with_one_process([2.0, 2.0], 2.0, "mean")
    with pytest.raises(Mistake) as raised:
        compare_with_one_process(results, 2.0, "mean")
    assert raised.value.name == mistake


def test_a_new_course_replaces_nothing(course):
    with pytest.raises(BadInput, match="not empty"):
        authoring.create(course)


def test_our_checks_outlast_an_instructors_folder(course, workspace):
    folder.install(workspace, choice.load(course))
    course.rename(course.with_name("moved"))
    assert distlab.check("start.total", lambda value: value).mistake == "own-value"
    with pytest.raises(BadInput, match="is not a course"):
        distlab.check("means.overall_mean", print)
