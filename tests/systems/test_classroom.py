"""An instructor's day in the image: a choice of labs, a course of their own, and grading."""

import json
import os
import re
import shutil

import pytest
from outputs import token_in

import classes
from distlab.course import authoring
from support import ROOT, fetch

pytestmark = pytest.mark.systems

PORT = ["-p", "8888:8888"]


def listed(log, folder):
    answer = fetch(f"http://127.0.0.1:8888/api/contents/{folder}", token_in(log))[1]
    return sorted(each["name"] for each in json.loads(answer)["content"])


@pytest.mark.parametrize(
    ("command", "options"), [(["--labs", "02,08"], []), ([], ["-e", "DISTLAB_LABS=02,08"])]
)
def test_the_image_serves_a_choice_of_labs(docker, tmp_path, command, options):
    with docker.started(log := tmp_path / "log", "Ctrl-C", *command, options=[*PORT, *options]):
        assert listed(log, "labs") == ["02_collectives.ipynb", "08_debugging.ipynb", "images"]


def test_the_image_serves_and_checks_a_mounted_course(docker, tmp_path):
    authoring.create(course := tmp_path / "course")
    mounted = ["-v", f"{course}:/course:ro"]
    command = ["--course", "/course", "--no-solutions"]
    with docker.started(log := tmp_path / "log", "Ctrl-C", *command, options=[*PORT, *mounted]):
        assert "50_means.ipynb" in listed(log, "labs")
        assert "solutions" not in listed(log, "")
    docker.run("distlab", "course", "test", "/course", options=["--network=none", *mounted])


def test_the_manuals_container_grades_as_an_ordinary_user(docker, tmp_path):
    (line,) = re.findall(r"(?ms)^docker run .*?$(?=\n```)", (ROOT / "docs/grading.md").read_text())
    (handed_in := tmp_path / "handed-in").mkdir()
    hang = {"my_share": "dist.get_rank() or dist.recv(torch.ones(1), 1); return items"}
    (handed_in / "ana.ipynb").write_text(classes.answered(classes.RIGHT))
    (handed_in / "ben.ipynb").write_text(classes.answered(classes.RIGHT | hang))
    shutil.copy(ROOT / "solutions/04_horovod.ipynb", handed_in / "cy.ipynb")
    (tmp_path / "grades").mkdir()
    os.chown(tmp_path / "grades", 4321, 4321)
    docker.shell(line.replace("$(id -u):$(id -g)", "4321:4321"), tmp_path)
    horovod = (ROOT / "solutions/04_horovod.ipynb").read_text().count("distlab.check(")
    passed = {row["name"]: int(row["passed"]) for row in classes.grades(tmp_path / "grades")}
    assert passed == {"ana": 3, "ben": 2, "cy": horovod}
