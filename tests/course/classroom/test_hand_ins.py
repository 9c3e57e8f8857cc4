"""Who handed in what, and who that is on the roster."""

import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from classes import RIGHT, answered, packed
from distlab.core.findings import BadInput
from distlab.course import hand_in, progress
from distlab.course.classroom import entries, gradebook, learners, roster, tasks
from distlab.course.classroom.grades import Graded
from distlab.course.classroom.learners import Learner
from distlab.course.classroom.routes import Account
from distlab.course.syllabus import OURS
from support import ROOT


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def gathered(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    found, left_out = learners.gather([folder])
    return found, {source.removeprefix(f"{folder}/"): why for source, why in left_out.items()}


def test_ids_join_one_learners_hand_ins_and_part_namesakes(tmp_path):
    first = packed(tmp_path / "a", "")
    progress.record(tmp_path / "a", "start.total", None)
    files = {
        "z/old": first,
        "week/deep/down/new.bin": packed(tmp_path / "a", "Sam"),
        "other.zip": packed(tmp_path / "b", "Sam"),
        "week/distlab-work (1).zip": packed(tmp_path / "c", ""),
    }
    found, left_out = gathered(tmp_path / "handed", files)
    assert [one.name[:7] for one in found] == ["no name", "Sam", "Sam"]
    assert len({one.label for one in found}) == 3
    assert sorted(len(one.standings) for one in found) == [0, 0, 1]
    assert list(left_out) == ["z/old"]
    assert [lab.number for lab in learners.served_labs(found, OURS).labs] == [0, 2]


def test_zips_with_no_id_are_one_learner_if_one_continues_the_other(tmp_path):
    def old(attempts, updated, day):
        standing = f'{{"start.total": {{"attempts": {attempts}, "updated": {updated}}}}}'
        files = {progress.FILE: f'{{"version": 1, "exercises": {standing}}}', "labs/a.py": ""}
        return zipped(
            {zipfile.ZipInfo(f"Sam/{name}", (2026, 1, day, 0, 0, 0)): files[name] for name in files}
        )

    found, _ = gathered(
        tmp_path / "in", {"c.zip": old(3, 10, 1), "b.zip": old(4, 20, 2), "a.zip": old(1, 30, 3)}
    )
    assert sorted(one.standings["start.total"].attempts for one in found) == [1, 4]


def test_bare_notebooks_go_by_their_folder_or_their_name(tmp_path):
    start, second = answered(RIGHT), (ROOT / "labs/02_collectives.ipynb").read_text()
    files = {
        **{"ana/Start_Here.ipynb": start, "ana/labs/02_collectives.ipynb": second},
        **{"bo/Start_Here (1).ipynb": start, "bo/02_collectives.ipynb": second},
        **{"cy_Start_Here.ipynb": start, "cy-02_collectives.ipynb": second},
        "Di Vo_12_assignsubmission_file_x.ipynb": start,
        "ed.zip": zipped({"Start_Here.ipynb": start, "__MACOSX/._Start_Here.ipynb": ""}),
        **{
            "notes.ipynb": '{"cells": []}',
            "cut.ipynb": start[:99],
            "photos/a.jpg": "",
            "photos/b.jpg": "",
        },
    }
    found, left_out = gathered(tmp_path / "in", files)
    counts = [(one.name, len(tasks.prepare(one, OURS).code)) for one in found]
    assert counts == [("ana", 2), ("bo", 2), ("cy", 2), ("Di Vo", 1), ("ed", 1)]
    assert left_out.keys() == {"notes.ipynb", "cut.ipynb", "photos"}


def test_archives_stay_within_their_limits_and_their_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "LARGEST_INNER_ZIP", 1 << 20)
    monkeypatch.setattr(hand_in, "LARGEST_FILE", 1 << 20)
    deep = zipped({"Start_Here.ipynb": answered(RIGHT)})
    for _ in range(3):
        deep = zipped({"more.zip": deep})
    own = {
        "Start_Here.ipynb": answered(RIGHT),
        "labs/../../x.py": "",
        "/etc/y.py": "",
        "big.py": bytes(2 << 20),
    }
    files = {
        "deep.zip": deep,
        "bomb.zip": zipped({"inner.zip": bytes(2 << 20)}),
        "ana.zip": zipped(own),
    }
    (ana,), left_out = gathered(tmp_path / "in", files)
    assert ["too large" in why or "inside 3" in why for why in left_out.values()] == [True, True]
    work = tasks.prepare(ana, OURS)
    assert (work.files.keys(), "big.py was left out" in work.notes[0]) == (
        {"labs/x.py", "etc/y.py"},
        True,
    )


@given(st.text(st.sampled_from("ab./\\"), max_size=12))
def test_no_members_name_leads_upwards(name):
    parts = entries._parts(zipfile.ZipInfo(name))
    assert all(part not in ("", ".", "..") and "/" not in part for part in parts)


@pytest.mark.parametrize(
    "text",
    [
        "name,id\nAna Díaz,007\n",
        "```\nname,id\nAna Díaz,007.0\n```",
        "Class list\r\n\r\nID;Full Name\r\n007;Ana  Díaz\r\n;\r\n",
        '"First name","Last name","ID number",Institution,"Email address"\nAna,Díaz,007,,a@b.c\n',
        "Surname\tFirst name\tStudent ID\nDíaz\tAna\t007",
    ],
)
def test_rosters_as_people_save_them(text, tmp_path):
    (tmp_path / "list.csv").write_text(text, "utf-16", newline="")
    assert [(row.name, row.id) for row in roster.read(tmp_path / "list.csv")] == [
        ("Ana Díaz", "007")
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Ana,1\n", "header"),
        ("name,id\n", "nobody"),
        ("name,id\nA,1\nB,1", "lines 2 and 3"),
        ("name,id\nB, A,1", "line 2"),
    ],
)
def test_a_roster_that_is_unclear_is_refused(text, said, tmp_path):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(BadInput, match=said):
        roster.read(tmp_path / "list.csv")


def test_nobody_gets_anothers_row(tmp_path):
    path = tmp_path / "list.csv"
    path.write_text(
        "name,id\nAna María Díaz,1\nSam Lee,2\nSam Lee,3\nBo Ek,4\nCy Oh,5\n=Di,=6\nEd Ng,7"
    )
    names = ["diazanamaria", "Sam Lee", "Bo Ek", "Ek Bo", "Cy Oh", "Stranger", "Lee 3"]
    people = [
        Learner(name, name, {}, name, account=Account(name, "7") if name == "Cy Oh" else None)
        for name in names
    ]
    matches = roster.match(people, enrolled := roster.read(path))
    ids = [getattr(each, "id", None) for each in matches]
    assert ids == ["1", None, None, None, "5", None, "3"]
    graded = [Graded(one, {}, (), 0) for one in people]
    files, told = gradebook.files(graded, enrolled, {}, type(OURS)(()))
    assert {"Stranger: not on the roster.", "Ed Ng (7): handed in nothing."} <= set(told)
    assert "Bo Ek (4): no hand-in is surely theirs." in told
    assert b"'=Di,'=6" in files["grades.csv"]
