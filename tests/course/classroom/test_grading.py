"""`distlab class grade`, on real ranks."""

import re
import signal
import socket
import subprocess
import zipfile

import nbformat
import psutil
import pytest

import classes
from classes import RIGHT, answered
from distlab.course import answers
from distlab.course.classroom import learners, tasks
from distlab.course.syllabus import LABS, OURS
from support import DISTLAB, ROOT, alive, wait_for


def grade(*arguments):
    return subprocess.run(
        [*DISTLAB, "class", "grade", *map(str, arguments)], capture_output=True, text=True
    )


@pytest.mark.long
def test_a_class_of_thirty_from_moodle_and_from_canvas(tmp_path):
    students, out = classes.thirty(tmp_path / "homes"), tmp_path / "out"
    expected = {str(one.number): str(one.passed) for one in students} | {"1": "0"}
    download, roster = classes.moodle(students, tmp_path / "moodle")
    arguments = [download, "--roster", roster, "--out", out, "--jobs", "2"]

    with subprocess.Popen(
        [*DISTLAB, "class", "grade", *arguments], stdout=subprocess.PIPE, text=True
    ) as first:
        next(line for line in first.stdout if "(1 check run)" in line)
        family = wait_for(lambda: psutil.Process(first.pid).children(recursive=True))
        first.send_signal(signal.SIGTERM)
    assert (first.returncode, alive(family), (out / "grades.csv").exists()) == (130, [], False)

    done = grade(*arguments)
    assert done.returncode == 0, done.stderr
    assert re.search(r": 1 of \d+ \(0 checks run\)", done.stdout)
    rows = {row["id"].removeprefix("Participant "): row for row in classes.grades(out)}
    assert {key: row["passed"] for key, row in rows.items()} == expected
    assert [key for key in rows["1"] if key[0].isdigit()] == ["00_start", "02_collectives"]
    assert (rows["7005"]["name"], rows["1"]["status"]) == ("Ren Amed", "handed in nothing")
    assert "The newest counts" in rows["7008"]["notes"]
    assert all(
        words in done.stderr for words in ("essay.pdf: It is not a zip", "z.zip: The same learner")
    )
    for key, said in (
        ("7002", "while True"),
        ("7003", "wait"),
        ("7004", "SyntaxError"),
        ("7001", "all_reduce"),
    ):
        assert said in (out / rows[key]["feedback"]).read_text()

    download, roster = classes.canvas(students, tmp_path / "canvas")
    assert grade(download, "--roster", roster, "--out", out).returncode == 0
    assert {row["id"]: row["passed"] for row in classes.grades(out)} == expected


def test_an_answer_reaches_no_file_or_server_and_takes_no_other_exercise_with_it(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("INSTRUCTORS_KEY", "1")
    (precious := tmp_path / "precious").write_text("kept")
    with socket.create_server(("127.0.0.1", 0)) as server:
        careless = f"""import contextlib, os, socket
    with contextlib.suppress(OSError): os.remove({str(precious)!r})
    with contextlib.suppress(OSError): socket.create_connection({server.getsockname()}, 1)
    open("own file", "w").close()
    assert "INSTRUCTORS_KEY" not in os.environ
    {RIGHT["total"]}"""
        greedy = "[(torch.ones(10**7), time.sleep(0.02)) for _ in range(40)], time.sleep(9)"
        bodies = {"who_am_i": greedy, "my_share": "os._exit(3)", "total": careless}
        notebook = answered(bodies, ("import torch\n", "import os, time, torch\n"))
        (tmp_path / "ana.ipynb").write_text(notebook)
        done = grade(tmp_path / "ana.ipynb", "--out", tmp_path, "--memory", 1.5)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    (row,) = classes.grades(tmp_path)
    assert (row["name"], row["passed"], precious.read_text()) == ("ana", "1", "kept"), done.stderr
    page = (tmp_path / row["feedback"]).read_text()
    assert all(said in page for said in ("over 1.5 GB", "exited with code 3", "✓ start.total"))


def test_a_check_that_cannot_run_here_is_no_grade(tmp_path, monkeypatch):
    notebook = nbformat.read(ROOT / "labs/10_slurm.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell("def tunnel(*_): return 'ssh'"))
    nbformat.write(notebook, tmp_path / "ana.ipynb")
    monkeypatch.setenv("PATH", str(tmp_path))
    done = grade(tmp_path / "ana.ipynb", "--out", tmp_path)
    assert (done.returncode, classes.grades(tmp_path)[0]["status"]) == (1, "incomplete")
    assert "needs ssh" in done.stderr


def needed(*cells, expression="answer"):
    code = answers.Code(cells)
    return [number for number, _ in code.answer(expression, len(code.statements)).statements]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            [
                "import torch",
                "torch.manual_seed(0)",
                "model = train()",
                "def answer(model): torch.ones(1)",
            ],
            [1, 4],
        ),
        (
            ["A = 1", "A = 2", "def helper(): return A", "def answer(): helper()", "answer()"],
            [2, 3, 4],
        ),
        (["A = {}", "A['k'] = 1", "A.update(k=2)", "print(A)", "def answer(): A"], [1, 2, 3, 5]),
        (
            [
                "%%ranks 2\nA = 1",
                "!ls\nA = 2",
                "def (",
                "if distlab.solved('x'):\n  def answer(): A",
            ],
            [2, 4],
        ),
        (["A = 1", "A += 1", "B = [A for _ in 'a']", "def answer(b=B): pass"], [1, 2, 3, 4]),
        (["import distlab", "distlab.check = 1", "def answer(): distlab.device()"], [1, 3]),
    ],
)
def test_an_answer_takes_only_what_it_needs(cells, expected):
    assert needed(*cells) == expected


@pytest.mark.parametrize("lab", LABS, ids=lambda lab: lab.name)
def test_no_solution_needs_an_experiment(lab, tmp_path):
    def prepared(path):
        with zipfile.ZipFile(tmp_path / "ana.zip", "w") as archive:
            archive.write(path, "work.ipynb")
        return tasks.prepare(*learners.gather([tmp_path / "ana.zip"])[0], OURS)

    work = prepared(ROOT / lab.solution)
    assert tuple(work.attempts) == lab.check_ids
    for attempt, *_ in work.attempts.values():
        kinds = {type(node).__name__ for _, node in attempt.answer.statements}
        assert kinds <= {"Import", "ImportFrom", "FunctionDef", "ClassDef", "Assign"}
        assert "distlab.launch(" not in attempt.answer.text


def test_answers_in_a_lab_that_is_not_counted_get_a_note(tmp_path):
    with zipfile.ZipFile(tmp_path / "ana.zip", "w") as archive:
        archive.write(ROOT / "solutions/08_debugging.ipynb", "08_debugging.ipynb")
        archive.write(ROOT / "labs/03_data_parallel.ipynb", "03_data_parallel.ipynb")
    work = tasks.prepare(*learners.gather([tmp_path / "ana.zip"])[0], OURS.only(["02"]))
    (note,) = work.notes
    assert note.startswith("labs/08_debugging.ipynb has answers, but its lab is not counted")
