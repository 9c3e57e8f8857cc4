"""Text files, and two of them aligned by line."""

import re
import unicodedata
from pathlib import Path

from distlab.core.findings import BadInput
from distlab.core.reading import decode, read_bytes


def read_text(path: Path) -> str:
    """Return a file's text, with \\n for every kind of line ending."""
    return re.sub(r"\r\n?", "\n", decode(read_bytes(path), path))


def sentence_pairs(named: str, most_characters: int) -> list[tuple[str, str]]:
    """Read the aligned sentences of two files. `named` is SOURCE,TARGET."""
    paths = [Path(name).expanduser() for name in named.split(",")]
    if len(paths) != 2:
        raise BadInput("--data takes two files, the source language first: --data a.en,a.de")
    # Not splitlines(): WMT's sentences hold characters that it would take for line ends.
    source, target = (read_text(path).rstrip().split("\n") for path in paths)
    if len(source) != len(target):
        raise BadInput(
            f"{paths[0]} has {len(source):,} lines and {paths[1]} has {len(target):,}. "
            "Line n of one must translate line n of the other."
        )
    pairs = []
    for line, sides in enumerate(zip(source, target, strict=True), 1):
        first, second = (" ".join(unicodedata.normalize("NFC", side).split()) for side in sides)
        if max(len(first), len(second)) > most_characters:
            raise BadInput(
                f"{paths[1 if len(second) > len(first) else 0]}, line {line}: this has over "
                f"{most_characters:,} characters. Give one sentence a line."
            )
        if first and second:
            pairs.append((first, second))
        elif first or second:
            raise BadInput(
                f"{paths[1 if first else 0]}, line {line}: this is empty, and the other file's is "
                "not. Are the files still aligned? If so, remove the line from both."
            )
    return pairs
