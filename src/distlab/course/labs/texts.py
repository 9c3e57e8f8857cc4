"""For answers that are the text of a script or a manifest."""

import inspect
from collections.abc import Container
from typing import Any

from distlab.core.findings import BadInput
from distlab.grading import Mistake, Seen
from distlab.grading.exercise import wrong_type
from distlab.jobs.lint import faults_in
from distlab.jobs.spec import Site


def observe(answer: Any, _: None) -> Seen:
    return Seen(text=answer())


def unindented(text: str) -> str:
    """Remove the indentation that a text has in Python source, and a first line break."""
    return inspect.cleandoc(text if text.startswith(("#!", "\n")) else f"\n{text}") + "\n"


def linted(
    value: Any, function: str, name: str, site: str | Site | None = None, own: Container[str] = ()
) -> str:
    """Return the answer's text, if lint passes it. The check judges its `own` codes itself."""
    if not isinstance(value, str):
        raise wrong_type(value, function, "the file's text")
    text = unindented(value)
    try:
        findings = faults_in(text.encode(), name, site)
    except BadInput as error:
        hint = "Compare its first lines, and its indentation, with the example above."
        raise Mistake("unreadable", str(error), hint) from None
    for finding in (each for each in findings if each.code not in own):
        place = finding.locations[0]
        seen = f"{finding.message}.\n  line {place.line}  {place.source}"
        raise Mistake(finding.code, seen, finding.fix)
    return text
