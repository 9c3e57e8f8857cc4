"""A verdict goes by a finding's fields, so that rewording a message breaks nothing."""

from dataclasses import replace

import pytest
import torch
import torch.distributed as dist

from distlab.core.findings import RunFailed
from distlab.grading import symptoms, verdict
from distlab.grading.exercise import Exercise, Mistake
from distlab.ranks import launcher
from distlab.ranks.observers import Observer


def blank():
    raise NotImplementedError(verdict.BLANK)


def out_of_step():
    dist.barrier() if dist.get_rank() else dist.all_reduce(torch.ones(1))


@pytest.mark.parametrize(
    ("answer", "status", "mistake"),
    [
        (blank, "not attempted", None),
        (out_of_step, "failed", "different"),
        (lambda: [][0], "failed", "index"),
        (lambda: dist.all_reduce(torch.ones(1 + dist.get_rank())), "failed", "collective-mismatch"),
    ],
)
def test_a_failure_is_recognised_in_any_words(answer, status, mistake, monkeypatch):
    run = launcher.run

    def reworded(*args):
        try:
            return run(*args)
        except RunFailed as failure:
            raise RunFailed(
                [replace(found, message="Oh", fix="") for found in failure.findings]
            ) from None

    monkeypatch.setattr(launcher, "run", reworded)
    known = {
        symptoms.DIFFERENT_CALLS: Mistake("different", "", ""),
        symptoms.raises("^IndexError"): Mistake("index", "", ""),
    }
    exercise = Exercise(lambda answer, _: answer(), print, ranks=(2,), symptoms=known)
    outcome = verdict.assess("any.name", exercise, answer, Observer())
    assert (outcome.status, outcome.mistake) == (status, mistake)
