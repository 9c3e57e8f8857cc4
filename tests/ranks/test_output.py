"""From a rank's bytes to lines."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from distlab.ranks import output


@given(st.text("ab é𝄞\r\n"), st.lists(st.integers(0, 60)))
def test_lines_do_not_depend_on_how_the_bytes_arrive(text, cuts):
    data, splitter = text.encode(), output.LineSplitter()
    edges = [0, *sorted(cuts), len(data) + 60]
    lines = [line for a, b in pairwise(edges) for line in splitter.feed(data[a:b])]
    expected = [line.rstrip("\r").split("\r")[-1] for line in text.split("\n")]
    assert lines + (splitter.flush() or [""]) == expected


def test_an_unfinished_line_waits_one_turn_and_an_endless_one_is_cut():
    splitter = output.LineSplitter()
    splitter.feed(b"10%\r20%")
    assert (splitter.overdue(), splitter.overdue()) == ([], ["20%"])
    for _ in range(100):
        splitter.feed(b"x" * 60_000)
    assert splitter.feed(b"\n") == ["x" * output.LINE_LIMIT + " [line cut]"]
