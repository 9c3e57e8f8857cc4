"""`distlab.compare`, on real ranks. tests/programs/compared.py has the cases."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import distlab
from distlab.core.findings import BadInput
from distlab.diagnosis.compare import gradients
from distlab.probes.compare import weights
from programs import Program, assert_explains, compared


@pytest.fixture
def compare(launch):
    return partial(launch, prelude=compared.HELPERS, how=distlab.compare)


@pytest.mark.parametrize("name", compared.FAULTY)
def test_a_difference_is_explained(name, compare, tmp_path):
    comparison = compare(compared.FAULTY[name])
    assert not comparison
    assert_explains(comparison.findings, compared.FAULTY[name], tmp_path / "train.py")


@pytest.mark.parametrize("name", compared.HEALTHY)
def test_a_correct_program_passes(name, compare, capsys):
    comparison, said = compare(compared.HEALTHY[name]), capsys.readouterr().out
    assert comparison, said
    assert comparison.gap < comparison.tolerance / 2
    assert [words for words in ("✓", *compared.HEALTHY[name].says) if words not in said] == []


@pytest.mark.parametrize("name", compared.REFUSED)
def test_what_cannot_be_compared_is_refused(name, compare, capsys):
    with pytest.raises(BadInput, match="can't be compared") as refusal:
        compare(compared.REFUSED[name])
    assert [words for words in compared.REFUSED[name].says if words not in str(refusal.value)] == []
    assert "✓" not in capsys.readouterr().out


SAVING = """
optimizer = sgd(model := DDP(net))
try:
    for count, (x, y) in enumerate(shard(), 1):
        step(model, optimizer, x, y)
        open("new.log", "w").close()
        if rank == 0 and count == 3: {save}
finally:
    os.remove("old")
"""


@pytest.mark.parametrize(
    ("save", "steps"), [('torch.save(net, "old")', 9), ('open("old", "w")', 9), ("pass", 3)]
)
def test_it_stops_before_a_save(save, steps, compare, tmp_path):
    (tmp_path / "old").write_text("precious")
    comparison = compare(Program(SAVING.format(save=save)), steps=steps)
    assert (bool(comparison), comparison.steps) == (True, 3)
    assert (tmp_path / "old").read_text() == "precious"


def test_a_hang_on_the_ranks_is_explained_as_ever(compare):
    with pytest.raises(distlab.RunFailed, match="rank-missing"):
        compare(Program("if rank: fit(DDP(net), sgd(net))"))


@pytest.mark.parametrize("options", [{"ranks": 1}, {"steps": 0}, {"steps": 1.5}])
def test_bad_options_are_refused(options):
    with pytest.raises(BadInput, match=r"at least 2|positive integer"):
        distlab.compare(print, **options)


@given(st.integers(1, 2 * weights.FOLDED), st.floats(0.01, 100))
def test_folding_keeps_a_factor_and_a_single_wrong_number(length, factor):
    reference = torch.randn(length, generator=torch.Generator().manual_seed(length))
    gap = weights.gap("", weights.folded(reference * factor), weights.folded(reference))
    assert gradients.factor([gap], 1e-3) == pytest.approx(factor, rel=1e-3)
    (other := reference.clone())[-1] += reference.norm()
    assert gradients.wrong([weights.gap("", weights.folded(other), weights.folded(reference))], 0.1)
