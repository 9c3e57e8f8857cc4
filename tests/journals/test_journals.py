"""The stored journals, and what is made of them."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distlab.core.findings import BadInput
from distlab.journals import folder, judge, stored
from distlab.journals.explanation import explain
from distlab.journals.tail import Tail
from made_journals import call, write
from support import ROOT


def codes(journals):
    return [finding.code for finding in explain(journals).findings]


def crossed(journals, clocks=(0.0, 0.0), **state):
    for rank, clock in enumerate(clocks):
        calls = [*[call(2)] * 300, call(2, "recv", 2, peer=1 - rank)]
        attempt = write(journals, rank, 2, calls, "last", clock, earlier=10**6, **state)
    return attempt


@given(st.lists(st.integers(0, 40), unique=True))
def test_a_groups_ranks_come_back_in_their_order(ranks):
    assert stored.group_of("1", stored.as_spans(tuple(ranks))).ranks == tuple(ranks)


def test_a_wait_is_no_deadlock_until_every_rank_has_answered_the_question(tmp_path):
    attempt, first = crossed(tmp_path), judge.Judge(0, 2)
    assert (first.examine(attempt), first.examine(attempt), codes(tmp_path)) == (
        [],
        [],
        ["waiting"],
    )
    question = judge.question_in(attempt)
    assert first.examine(crossed(tmp_path, echo="another")) == []
    attempt = crossed(tmp_path, echo=question)
    assert judge.Judge(1, 2).examine(attempt) == []  # it is rank 0's turn
    assert [finding.code for finding in first.examine(attempt)] == codes(tmp_path) == ["deadlock"]
    assert first.examine(attempt) == []


@pytest.mark.parametrize("clocks", [(0.0, 0.0), (5.0, 9e6), (9e6, 5.0)])
def test_a_killed_job_is_explained_whatever_its_clocks_say(clocks, tmp_path):
    attempt = crossed(tmp_path, clocks, told=15, ended=True)
    assert codes(tmp_path) == ["deadlock"]
    assert Path(folder.journal_of(attempt, 0)).stat().st_size < 50_000


@pytest.mark.parametrize("behind", [1, 100, 1000])
def test_a_stale_journal_is_neither_a_mismatch_nor_a_hang(behind, tmp_path):
    calls = [call(2, operation) for operation in ("all_reduce", "barrier", "broadcast") * 400]
    write(tmp_path, 0, 2, calls, "last")
    attempt = write(tmp_path, 1, 2, calls[:-behind], "last")
    assert {*codes(tmp_path)} <= {"waiting"}
    assert (judge.Judge(0, 2).examine(attempt), judge.question_in(attempt)) == ([], "")


def test_one_rank_in_a_thousand_that_is_out_of_step_is_named(tmp_path):
    for rank in range(1024):
        last = call(1024, "barrier", 7) if rank == 700 else call(1024)
        write(tmp_path, rank, 1024, [call(1024), last], "last", earlier=10**6)
    (finding,) = explain(tmp_path).findings
    assert finding.code == "collective-mismatch"
    assert [(at.rank, at.host) for at in finding.locations if at.line == 7] == [(700, "n87")]


@pytest.mark.parametrize("content", [None, b"", b"\0" * 99, b"[]\n", b'{"version":1}\n'])
def test_a_missing_or_damaged_journal_is_unknown(content, tmp_path):
    journal = Path(folder.journal_of(crossed(tmp_path, told=15, ended=True), 1))
    journal.unlink() if content is None else journal.write_bytes(content)
    assert codes(tmp_path) == ["interrupted", "rank-unknown"]


def test_a_node_is_silent_only_while_its_journal_is_the_one_that_stood_still(tmp_path):
    for beat, expected in ((1, "node-silent"), (0, "waiting")):
        write(tmp_path, 0, 2, [call(2)] * 2, "last", unheard=[[1, beat]])
        write(tmp_path, 1, 2, [call(2)])
        assert codes(tmp_path) == [expected]


def test_a_requeue_is_the_latest_attempt_and_a_late_rank_follows_its_job(tmp_path):
    first = write(tmp_path, 0, 2, [])
    second = write(tmp_path, 0, 2, [])
    assert folder.is_superseded(first, folder.Seat(1, 2, "", "0" * 8))
    assert write(tmp_path, 1, 2, []) == second != first
    third = write(tmp_path, 0, 1, [], job="a" * 8, ended=True, exit_code=0)
    assert (folder.attempts(tmp_path), explain(tmp_path).finished) == ([first, second, third], True)


def test_a_rank_that_trains_on_after_a_signal_is_watched_again():
    tail = Tail(folder.Seat(0, 2, "", ""), audit=False)
    tail.state.told, told = 10, []
    for _ in range(300):
        tail.add(call(2))
        told.append(tail.state.told)
    assert (told[20], told[-1]) == (10, 0)


def test_torchruns_rank_counts_before_slurms():
    task = {"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURMD_NODENAME": "n2"}
    seats = folder.seat_in(task), folder.seat_in(task | {"RANK": "5", "WORLD_SIZE": "8"})
    assert [(seat.rank, seat.size, seat.host) for seat in seats] == [(1, 2, "n2"), (5, 8, "n2")]
    assert folder.seat_in(task | {"SLURM_RESTART_COUNT": "1"}).job != seats[0].job


def test_a_folder_with_no_journal_or_a_newer_one_is_refused(tmp_path):
    with pytest.raises(BadInput, match="has no journal"):
        explain(tmp_path)
    Path(folder.journal_of(crossed(tmp_path), 0)).write_text('{"version": 2}\n')
    with pytest.raises(BadInput, match="Upgrade distlab"):
        explain(tmp_path)


def test_version_1_opens():
    findings = explain(ROOT / "tests/fixtures/journals-1").findings
    assert [finding.code for finding in findings] == ["deadlock", "data-not-sharded"]
    assert {place.source for place in findings[0].locations} == {"dist.recv(x, 1 - rank)"}
