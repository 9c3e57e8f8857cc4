"""Slips of the keyboard that change what a command means."""

import re
from collections.abc import Iterable, Iterator, Sequence

from tree_sitter import Node

from distlab.jobs.lint.fault import Fault
from distlab.jobs.lint.words import Word

_AFTER_BACKSLASH = re.compile(
    r"(?<!\\)\\(?:[ \t]+$|[ \t]*(?<=[ \t\\])(#)(?<![^ \t]\\#))", re.MULTILINE
)
_TEXT = ("comment", "string", "raw_string", "ansi_c_string", "heredoc_body")
_ODD_DASH = re.compile(r"-?[\u2010-\u2015\u2212][-\u2010-\u2015\u2212]?[A-Za-z]")
_ODD_QUOTE = re.compile(r"(?:^|=)[\u201c\u201d\u2018\u201e]")


def or_else(
    of_script: Sequence[Fault], commands: Iterable[Sequence[Word]], others: Iterable[Fault]
) -> list[Fault]:
    """Return a script's slips, or if it has none, the `others`: those would follow from them."""
    broken = {fault.line for fault in of_script if fault.code == "broken-line"}
    found = [*of_script]
    found += (
        fault for words in commands for fault in _in_command(words) if fault.line - 1 not in broken
    )
    return found if any(fault.severity == "error" for fault in found) else [*found, *others]


def in_script(source: Word, root: Node) -> Iterator[Fault]:
    """Find the lines that were meant to go on, and do not."""
    for match in _AFTER_BACKSLASH.finditer(source.text):
        node = root.descendant_for_byte_range(match.start(), match.start() + 1)
        while node and node.type not in _TEXT:
            node = node.parent
        if not node:
            what = "A comment" if match[1] else "A space"
            yield Fault(
                source.line_at(match.start()),
                "broken-line",
                f"{what} follows the backslash, so the line is not continued",
                "The backslash must be the line's very last character.",
            )


def _in_command(words: Sequence[Word]) -> Iterator[Fault]:
    first, *rest = words
    if re.match("--[A-Za-z]", first.text):
        yield Fault(
            first.line,
            "broken-line",
            "This option runs as a command of its own, since the command above has ended",
            "Put a backslash at the end of the line above. No comment may stand between the two.",
        )
    if first.program not in ("echo", "printf"):
        yield from in_options([first, *rest])


def in_options(words: Iterable[Word]) -> Iterator[Fault]:
    """Find what a word processor or a web page makes of dashes, quotes and spaces."""
    for word in words:
        if _ODD_DASH.match(word.text):
            said, fix = "has a word processor's long dash, so it is no option", "plain hyphens"
        elif " " in word.text:
            continue  # a sentence
        elif _ODD_QUOTE.search(word.text):
            said, fix = "has curly quotes, which quote nothing", "straight ones"
        elif re.search("\xa0-", word.text):
            said, fix = "has a no-break space, which does not end a word", "a plain space"
        else:
            continue
        yield Fault(word.line, "typography", f"This line {said}", f"Type it again, with {fix}.")
