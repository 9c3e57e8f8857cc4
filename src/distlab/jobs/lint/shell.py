"""Enough of a shell to see which programs a script runs, and with which options.

Variables are replaced where they have one plain value. Quotes are then dropped and the text split
again, so that the command inside `bash -c "..."` is seen too. What is unknown keeps its $.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

UNKNOWN = "$?"
_MAX_WORDS = 2000
_TOKEN = re.compile(
    r"""(?P<gap>(?:[ \t\r]|\\\r?\n)+)|(?P<comment>\#[^\n]*)
    |(?P<heredoc><<<|<<-?[ \t]*['"\\]?(?P<tag>\w+)['"]?)|(?P<redirect>[0-9&]?>>?&?|<)
    |(?P<end>[\n;&|()])""",
    re.VERBOSE,
)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:\[[@*]\]|(:?[-=?])[^{}]*)?\})")
_SUBSTITUTION = re.compile(r"\$\((?:[^()\n]|\([^()\n]*\))*\)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_OPENS, _CLOSES = ("if", "case", "for", "while", "until", "{"), ("fi", "esac", "done", "}")
_GRAMMAR = (*_OPENS, *_CLOSES, "then", "else", "elif", "do", "!", "time", "exec", "nohup", "eval")
_DECLARES = ("export", "declare", "local", "readonly", "env")


class Word(NamedTuple):
    text: str
    line: int

    @property
    def known(self) -> bool:
        return "$" not in self.text

    @property
    def program(self) -> str:
        return self.text.rpartition("/")[2]


@dataclass(frozen=True)
class Command:
    """One shell command. It is `nested` inside a condition, a loop or a function."""

    line: int
    words: list[Word]
    nested: bool
    variables: Mapping[str, list[Word]]


@dataclass
class Script:
    commands: list[Command] = field(default_factory=list)
    #: The lines that are comments, and not part of a quoted text or a here-document.
    comments: set[int] = field(default_factory=set)


def parse(text: str, variables: Mapping[str, str], first_line: int = 1) -> Script:
    script, depth = Script(), 0
    known = {name: [Word(value, 0)] for name, value in variables.items()}
    for words, conditional in _statements(text, first_line, script.comments):
        while words and words[0].text in _GRAMMAR:
            first = words.pop(0).text
            depth = max(0, depth + (first in _OPENS) - (first in _CLOSES))
            if first == "for" and words:
                known, words = known | {words[0].text: [Word(UNKNOWN, words[0].line)]}, []
        depth += [word.text for word in words[:3:2]] == ["function", "{"]
        nested = depth > 0 or conditional
        while words and (words[0].text in _DECLARES or _ASSIGNMENT.match(words[0].text)):
            word = words.pop(0)
            if (match := _ASSIGNMENT.match(word.text)) and len(known) < _MAX_WORDS:
                value = known.get(match[1], []) * bool(match[2]) + _expand(
                    Word(match[3], word.line), known
                )
                # A branch may not be taken, so its value holds only if it is a whole command.
                unsure = nested and len(value) < 3
                known = known | {
                    match[1]: [Word(UNKNOWN, word.line)] if unsure else value[:_MAX_WORDS]
                }
        if words:
            expanded = [piece for word in words[:_MAX_WORDS] for piece in _expand(word, known)]
            if expanded:
                script.commands.append(Command(words[0].line, expanded[:_MAX_WORDS], nested, known))
    return script


def _expand(word: Word, known: Mapping[str, list[Word]]) -> list[Word]:
    def value(match: re.Match[str]) -> str:
        found = known.get(match[1] or match[2])
        return UNKNOWN if found is None else " ".join(piece.text for piece in found)[:10_000]

    bare = re.sub(r"""\\(?=[$"'])|["']""", "", word.text)
    bare = _SUBSTITUTION.sub(UNKNOWN, bare)  # one that quotes kept for an inner shell
    if (whole := _VARIABLE.fullmatch(bare)) and (name := whole[1] or whole[2]) in known:
        # Each piece keeps the line on which it is written.
        return [Word(piece.text, piece.line or word.line) for piece in known[name]]
    return [
        Word(piece, word.line + offset)
        for offset, line in enumerate(bare.split("\n"))
        for piece in _VARIABLE.sub(value, line.rstrip("\\\r"), _MAX_WORDS).split()[:_MAX_WORDS]
    ][:_MAX_WORDS]


def _statements(text: str, line: int, comments: set[int]) -> Iterator[tuple[list[Word], bool]]:
    """Return each command's words, and whether it follows ||. Here-documents count too."""
    at, words, tags, conditional = 0, list[Word](), list[str](), False
    while at < len(text):
        token = _TOKEN.match(text, at)
        end, kind = (token.end(), token.lastgroup) if token else (at, None)
        if not token:
            end, word = _word(text, at)
            words.append(Word(word, line))
        elif kind == "comment":
            comments.add(line)
        elif kind == "heredoc" and token["tag"]:
            tags.append(token["tag"])
        elif kind == "redirect":
            words.append(Word(token[0], line))
        elif kind == "end":
            while token[0] == "\n" and tags:
                last = re.compile(rf"(?m)^[ \t]*{tags.pop(0)}\r?$|\Z").search(text, end)
                assert last
                body = re.sub(r"(?m)^[ \t]*#.*", "", text[end : last.start()])
                words.append(Word(body, line + text.count("\n", at, end)))
                end = last.end()
            if words:
                yield words, conditional
            words, conditional = [], text[at - 1 : end] == "||"
        line, at = line + text.count("\n", at, end), end
    if words:
        yield words, conditional


def _word(text: str, at: int) -> tuple[int, str]:
    """Return a word's end, and its text with each $(...) unknown. An array is one word."""
    start, kept, open_ = at, list[str](), list[str]()
    hidden = 0  # how many of the open brackets are substitutions
    while at < len(text):
        character, inside, step = text[at], open_[-1] if open_ else "", 1
        shown = not hidden
        if inside == "'":
            open_ = open_[:-1] if character == "'" else open_
        elif character == "\\":
            step = 2
        elif text.startswith("$(", at) or (character == "`" and inside != "`"):
            kept.append(UNKNOWN * shown)
            open_.append("`" if character == "`" else "$(")
            hidden, step, shown = hidden + 1, len(open_[-1]), False
        elif text.startswith("$'", at) and inside != '"':
            quoted = re.compile(r"\$'(?:\\.|[^'\\])*'?", re.DOTALL).match(text, at)
            assert quoted
            kept.append(UNKNOWN * shown)
            step, shown = quoted.end() - at, False
        elif inside and character == {"$(": ")", "(": ")", "${": "}"}.get(inside, inside):
            hidden -= open_.pop() in ("$(", "`")
            shown = shown and inside != "("
        elif text.startswith("${", at):
            open_.append("${")
        elif inside == '"':
            pass
        elif character in "'\"":
            open_.append(character)
        elif character == "(" and (inside or (at > start and text[at - 1] == "=")):
            open_.append("(")
            shown = False
        elif character == "#" and inside == "(" and text[at - 1].isspace():
            step, shown = (text + "\n").index("\n", at) - at, False
        elif not inside and character in " \t\r\n;&|()<>":
            break
        if shown or character == "\n":
            kept.append(text[at : at + step] if shown else "")
        at += step
    return max(at, start + 1), "".join(kept)
