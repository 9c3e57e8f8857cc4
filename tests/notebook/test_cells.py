"""Which of the notebook's names travel with a cell."""

import ast

import pytest

from distlab.notebook import cells


@pytest.mark.parametrize(
    ("cell", "needed", "perhaps"),
    [
        ("model = DDP(model)", "DDP model", ""),
        ("model = Net()\nmodel.to(device)", "Net", ""),
        ("total += rank", "total", ""),
        ("if rank:\n    x = 1\ny = x", "", "x"),
        ("def f(a):\n    return a + b + c\nc = 1", "b", "c"),
        ("import os\n[os.sep * n for n in sizes]", "sizes", ""),
    ],
)
def test_names_that_a_cell_needs(cell, needed, perhaps):
    assert cells.names_used(ast.parse(cell), "cell") == (set(needed.split()), set(perhaps.split()))
