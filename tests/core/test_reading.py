"""Reading a user's file, and showing their text in a terminal."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distlab.core import reading, text
from distlab.core.findings import BadInput

WORDS = st.text(st.characters(exclude_characters="\0\ufeff", exclude_categories=["Cs"]))


@given(WORDS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_text_is_read_as_editors_save_it(words, encoding):
    assert reading.decode(words.encode(encoding), "a.txt") == words


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_another_encoding_is_refused_at_its_line(start):
    with pytest.raises(BadInput, match=r"a\.txt, line 3: this is not UTF-8"):
        reading.decode(start + "a\nb\né".encode("latin-1"), "a.txt")


def test_a_name_may_begin_with_a_tilde_and_a_limit_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~$job.yaml").write_bytes(b"a" * (2**20 + 1))
    assert len(reading.read_bytes("~$job.yaml")) == 2**20 + 1
    with pytest.raises(BadInput, match="larger than 1 MB"):
        reading.read_bytes("~$job.yaml", limit_mb=1)


def test_a_table_keeps_text_as_text_and_lines_up_wide_letters():
    rows = [("[red]a[/red]", "1"), ("猫 :cat:\x1b[2J", "22")]
    assert text.table(rows, right=[1]) == ["[red]a[/red]   1", "猫 :cat: [2J  22"]
