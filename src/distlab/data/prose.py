"""Running text for a language model: Python's own documentation, or a file of the learner's."""

import re
import unicodedata
from functools import cache
from pathlib import Path

from distlab.core.findings import BadInput
from distlab.data.readers.text import read_text
from distlab.data.splitting import hold_out

#: The documentation's characters, in any version of Python. The last stands for all others.
ALPHABET = "\n" + "".join(map(chr, range(32, 127))) + "¤"
# A paragraph, with the blank lines after it. A very long one is cut, so that some can be held out.
_PASSAGE = re.compile(r".{1,2000}?(?:\n\n+|\Z)|.{1,2000}\n|.{1,2000}", re.DOTALL)


@cache
def documentation() -> str:
    """Return what `help()` prints, without the passages that its topics repeat."""
    from pydoc_data.topics import topics

    text = "\n\n".join(topics[topic] for topic in sorted(topics))
    text = text.translate(str.maketrans("‘’“”–—", "''\"\"--"))
    return "".join(dict.fromkeys(passages(re.sub("[^\n -~]", ALPHABET[-1], text))))


def own(path: str) -> str:
    return unicodedata.normalize("NFC", read_text(Path(path).expanduser()))


def passages(text: str) -> list[str]:
    return _PASSAGE.findall(text)


def split(text: str, fewest: int, name: str) -> tuple[str, str]:
    """Return the text to train on, and the text held out: whole passages, in their own order."""
    pieces = passages(text)
    keys = [" ".join(piece.split()) for piece in pieces]
    if len(set(keys)) > 1:
        sides = hold_out(keys, share=0.1, most=1000)
        train, test = ("".join(pieces[index] for index in sorted(side)) for side in sides)
        if min(len(train), len(test)) >= fewest:
            return train, test
    raise BadInput(
        f"{name} has too little text to hold a tenth out: {sum(map(len, set(keys))):,} characters, "
        f"not counting repeats. Give at least {50 * fewest:,}."
    )
