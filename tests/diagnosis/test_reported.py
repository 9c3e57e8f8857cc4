"""The audit and `compare` on faults from public reports. tests/programs/reported.py has them."""

from textwrap import dedent

import pytest

import distlab
from programs import Program, reported

CASES = [
    *(pytest.param(*case, {"audit": True}, id=url) for url, case in reported.AUDITED.items()),
    *(
        pytest.param(*case, {"how": distlab.compare}, id=url)
        for url, case in reported.COMPARED.items()
    ),
]


@pytest.mark.parametrize(("code", "source", "way"), CASES)
def test_the_fault_is_named_and_its_fix_is_left_in_peace(code, source, way, launch):
    faulty, fixed = (
        launch(Program(f"fixed = {fixed}\n{dedent(source)}"), **way).findings
        for fixed in (False, True)
    )
    print(*faulty, *fixed, sep="\n\n")
    assert [finding.code for finding in faulty][:1] == [code]
    assert fixed == []
