"""Read a program's options from its words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from distlab.jobs.lint.words import Mark, Word


@dataclass(frozen=True)
class Options:
    """A program's options, and the `rest`. Not `complete` if a variable may hold more."""

    values: Mapping[str, Word]
    complete: bool
    rest: Sequence[Word]

    def get(self, *names: str) -> Word | None:
        return next((self.values[name] for name in names if name in self.values), None)

    def number(self, *names: str) -> int | None:
        return word.number if (word := self.get(*names)) else None


def read(words: Sequence[Word], takes_value: Callable[[str], bool]) -> Options:
    """Read options up to the first word that is none. Names get hyphens for underscores."""
    values, complete, at = dict[str, Word](), True, 0
    while at < len(words):
        word = words[at]
        is_unknown = bool(word.text) and not word.text.strip(Mark.UNKNOWN)
        if not is_unknown and not word.text.startswith("-") and word.text != Mark.UNEXPORTED:
            break
        at += 1
        if word.text == "--":
            break
        if not word.text.startswith("-"):
            complete = False
            continue
        name, equals, value = word.text.lstrip("-").partition("=")
        if not word.text.startswith("--") and len(word.text) > 2:
            name, equals, value = word.text[1], "=", word.text[2:].removeprefix("=")
        name, following = name.replace("_", "-"), words[at].text if words[at:] else "-"
        if (
            takes_value(name)
            and not equals
            and following[:1] != "-"
            and not following.endswith(".py")
        ):
            value, at = following, at + 1
        values[name] = Word(value, word.line)
    return Options(values, complete, words[at:])
