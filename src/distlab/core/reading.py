"""Read a user's file, and turn it into text."""

import os
import sys
from pathlib import Path

import webencodings

from distlab.core.findings import BadInput


def read_bytes(path: str | Path, limit_mb: int | None = None) -> bytes:
    """Return a file's content, or that of standard input for "-". Raise BadInput if it can't."""
    named = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on a name like "~$a")
    try:
        with sys.stdin.buffer if str(path) == "-" else named.open("rb") as file:
            content = file.read((limit_mb << 20) + 1 if limit_mb else -1)
    except OSError as error:
        raise BadInput(f"{path} can't be read: {error.strerror}.") from None
    if limit_mb and len(content) > limit_mb << 20:
        raise BadInput(f"{path} is larger than {limit_mb} MB.")
    return content


def decode(content: bytes, name: object, errors: str = "strict") -> str:
    """Return the text in UTF-8, or in UTF-16 with a byte order mark, as PowerShell writes it."""
    try:
        text, _ = webencodings.decode(content, "utf-8", errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in text:
        raise BadInput(f"{name} is not a text file.")
    return text
