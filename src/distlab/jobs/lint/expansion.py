"""Expand a word as bash does: quotes, variables, arithmetic and splitting. Nothing is run."""

import ast
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Literal

from distlab.jobs.lint.words import Mark, Word

Variables = Mapping[str, Sequence[Word]]
#: A command's word is split. An assignment's is not. In a here-document, quotes are only text.
Mode = Literal["split", "whole", "document"]
#: A longer value counts as unknown, so that a script can't make us build a huge one.
LONGEST = 20_000
_NAME = re.compile(r"\$([A-Za-z_]\w*|[0-9@*#?!$-])", re.ASCII)
_BRACES = re.compile(r"\$\{(\w+|[@*])(?:\[([^]]*)\])?(:?[-=+?]|(?=.))?(.*)\}", re.DOTALL)
_PARSES_LISTS = re.compile(r"scontrol|nodeset|cluset|hostlist|sinfo|srun|python|perl")
_RANKS = (Mark.BATCH_RANK, Mark.RANK, Mark.NO_INDEX, Mark.RANDOM)
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}


class Expander:
    """Reads one script's words. `ends` has the end of each ${, $( and ` that the parser found."""

    def __init__(self, source: Word, ends: Mapping[int, int]) -> None:
        self._source, self._text, self._ends = source, source.text, ends

    def words(self, start: int, end: int, variables: Variables, mode: Mode) -> list[Word]:
        fields: list[list[tuple[str, int]] | None] = [None]
        quote, at = '"' if mode == "document" else "", start

        def add(letters: list[tuple[str, int]]) -> None:
            if (field := fields[-1]) is None:
                fields[-1] = letters
            else:
                field += letters

        while at < end:
            letter, line, step = self._text[at], self._source.line_at(at), 1
            following = self._text[at + 1 : min(at + 2, end)]
            if letter in "'\"" and quote in ("", letter) and mode != "document":
                quote = "" if quote else letter
                add([])
            elif quote == "'":
                add([(letter, line)])
            elif letter == "\\" and following and _is_escape(following, quote, mode):
                step = 2
                if following != "\n":
                    add([(following, line)])
            elif letter in "$`" and (found := self._substitution(at, variables)):
                values, step = found[0], found[1] - at
                if mode != "split":
                    add(_joined(values, line))
                elif quote:
                    for number, value in enumerate(values):
                        fields += [None] * bool(number)
                        add(value.letters(line))
                    if not values and not fields[-1]:  # "$@" with nothing in it is no word at all
                        fields[-1], quote, step = None, *self._past_quote(at + step, at, quote)
                else:
                    for pair in _joined(values, line):
                        fields.append(None) if pair[0] in " \t\n" else add([pair])
            else:
                add([(letter, line)])
            at += step
            if len(fields) + len(fields[-1] or ()) > LONGEST:
                return [Word(Mark.UNKNOWN, line)]
        line = self._source.line_at(start)
        return [Word.of(field, line) for field in fields if field is not None]

    def whole(self, start: int, end: int, variables: Variables, mode: Mode = "whole") -> Word:
        return next(
            iter(self.words(start, end, variables, mode)), Word("", self._source.line_at(start))
        )

    def _past_quote(self, after: int, at: int, quote: str) -> tuple[str, int]:
        closes = self._text[after : after + 1] == quote
        return ("" if closes else quote), after - at + closes

    def _substitution(self, at: int, variables: Variables) -> tuple[Sequence[Word], int] | None:
        """Return the values of what begins here, and where it ends. A lone $ gives None."""
        if name := _NAME.match(self._text, at):
            values = _value(name[1], variables)
            return (values if name[1] in "@*" else values[:1]), name.end()
        if at not in self._ends:
            return None
        end = self._ends[at]
        if self._text.startswith("${", at):
            return self._parameter(at, end, variables), end
        opening = 1 if self._text[at] == "`" else 2
        inner = self.whole(at + opening, end - 1, variables, "document").text
        if self._text.startswith("$((", at):
            return [Word(_calculated(inner, variables), 0)], end
        return [Word(_output(inner, variables), 0)], end

    def _parameter(self, at: int, end: int, variables: Variables) -> Sequence[Word]:
        if not (match := _BRACES.fullmatch(self._text, at, end)):
            return [Word(Mark.UNKNOWN, 0)]
        name, index, action, rest = match.groups()
        values = _value(name, variables)
        if index not in ("@", "*") and name not in "@*":
            place = (
                int(index) if re.fullmatch("[0-9]{1,9}", index or "") else 0 if not index else -1
            )
            values = (
                values[place : place + 1] if 0 <= place < len(values) else [Word(Mark.UNKNOWN, 0)]
            )
        text = "".join(value.text for value in values)
        if not action:  # with a `rest`, it cuts or replaces
            return [Word(_derived(text), 0)] if rest else values
        is_empty = text in ("", Mark.UNEXPORTED, Mark.NO_INDEX)
        if text == Mark.UNKNOWN or action.endswith("?") or is_empty == action.endswith("+"):
            return [Word("", 0)] if is_empty else values
        return [self.whole(match.start(4), match.end(4), variables)]


def _is_escape(following: str, quote: str, mode: Mode) -> bool:
    return not quote or following in "$`\\\n" or (following == '"' and mode != "document")


def _value(name: str, variables: Variables) -> Sequence[Word]:
    if name.isdigit() and (arguments := variables.get("@")) is not None and int(name):
        return arguments[int(name) - 1 : int(name)] or [Word("", 0)]
    return variables.get("@" if name == "*" else name, [Word(Mark.UNKNOWN, 0)])


def _joined(values: Sequence[Word], line: int) -> list[tuple[str, int]]:
    return [pair for value in values for pair in [(" ", line), *value.letters(line)]][1:]


def _derived(text: str) -> str:
    """Return the mark for something that is worked out from this text."""
    if Mark.NODE_LIST in text or Mark.CUT_LIST in text:
        return Mark.CUT_LIST
    return next((mark for mark in _RANKS if mark in text), Mark.UNKNOWN)


def _output(command: str, variables: Variables) -> str:
    if re.match(r"\s*hostname\b", command):
        return _value("HOSTNAME", variables)[0].text
    if echoed := re.fullmatch(r"""\s*echo +"?([^\s"|;]*)"?\s*""", command):
        return echoed[1]
    return Mark.UNKNOWN if _PARSES_LISTS.search(command) else _derived(command)


def _calculated(expression: str, variables: Variables) -> str:
    def value(name: re.Match[str]) -> str:
        return "".join(word.text for word in _value(name[0], variables)[:1])[:20]

    def number(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _ARITHMETIC[type(node.op)](number(node.left), number(node.right))
        return operator.index(ast.literal_eval(node))

    text = re.sub(r"[A-Za-z_]\w*", value, expression[:200])
    try:
        return str(number(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, ValueError, TypeError, KeyError, ZeroDivisionError):
        return _derived(text)
