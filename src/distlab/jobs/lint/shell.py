"""Follow a shell script, to see which programs it runs, with which words, and in which shell.

tree-sitter parses it. We follow functions, `eval`, `bash -c`, here-documents and the scripts that
it writes. A condition is never judged: the commands of all branches are listed, and the variables
go on from the first branch, or else from the last. What holds in both readings is taken to be so.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from distlab.jobs.lint import slips
from distlab.jobs.lint.expansion import Expander, Variables
from distlab.jobs.lint.fault import Fault, not_followed
from distlab.jobs.lint.words import Mark, Word

#: Limits on a script's length, on the statements that are followed, and on shells within shells.
LONGEST, MOST_STATEMENTS, DEEPEST = 200_000, 5_000, 8
SHELLS = re.compile("(ba|da|z|k|a)?sh")
#: What follows these is their own business.
_OPAQUE = re.compile(
    r"echo|printf|which|chmod|rm|cat|tee|torchrun|torch\.distributed\.\w+|deepspeed"
)
_PREFIXES = ("exec", "time", "nohup", "command", "env")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=")
_NESTED = ("expansion", "command_substitution", "arithmetic_expansion")
_BASH = Language(tree_sitter_bash.language())
#: Gives the variables that the words before an inner shell, such as srun's, set for it.
Entering = Callable[[Sequence[Word]], Mapping[str, str]]


@dataclass(frozen=True)
class Command:
    """One command. If an inner shell runs it, `outer` has the words before that shell.

    It is `nested` inside a condition or a loop.
    """

    words: Sequence[Word]
    variables: Variables
    outer: Sequence[Word] = ()
    nested: bool = False
    looped: bool = False

    @property
    def line(self) -> int:
        return self.words[0].line


@dataclass
class Script:
    commands: list[Command] = field(default_factory=list)
    #: The lines that are comments, and not part of a quoted text or a here-document.
    comments: set[int] = field(default_factory=set)
    faults: list[Fault] = field(default_factory=list)

    def slips_or(self, others: Iterable[Fault]) -> list[Fault]:
        return slips.or_else(self.faults, (command.words for command in self.commands), others)


def readings(source: Word, variables: Variables, entering: Entering = lambda _: {}) -> list[Script]:
    """Return the script as it runs if every condition holds, and if none does."""
    found = []
    for holds in (True, False):
        follower = _Follower(Script(), holds, entering)
        try:
            follower.follow(source, _Shell(dict(variables), frozenset(variables)))
        except (_TooMuch, RecursionError):
            follower.script.faults.append(not_followed(source.line, "it is too long or too deep"))
        found.append(follower.script)
    return found


def is_opaque(words: Sequence[Word]) -> bool:
    """Return whether a command runs a shell script or a variable, whose text we do not have."""
    if not words or _OPAQUE.fullmatch(words[0].program) or words[0].text in ("source", ".", "cp"):
        return False
    is_script = any(word.text.endswith((".sh", ".bash")) for word in words)
    is_python = any(word.text.endswith(".py") for word in words[:3])
    has_shell = any(SHELLS.fullmatch(word.program) for word in words)
    is_variable = not Word(words[0].program, 0).known
    return is_variable or (not is_python and (is_script or has_shell))


class _TooMuch(Exception):
    pass


@dataclass(frozen=True)
class _Code:
    """A parsed piece of script."""

    source: Word
    expander: Expander

    def text(self, node: Node) -> str:
        return self.source.text[node.start_byte : node.end_byte]


@dataclass
class _Shell:
    variables: Variables
    exported: frozenset[str]
    exports_all: bool = False
    functions: Mapping[str, tuple[_Code, Node]] = field(default_factory=dict)
    outer: Sequence[Word] = ()
    nested: bool = False
    looped: bool = False
    depth: int = 0

    def set(self, name: str, values: Sequence[Word], export: bool = False) -> None:
        self.variables = {**self.variables, name: values}
        self.exported |= {name} if export or self.exports_all else set()

    def adopt(self, other: "_Shell") -> None:
        self.variables, self.exported = other.variables, other.exported
        self.functions = other.functions


@dataclass
class _Follower:
    script: Script
    holds: bool
    entering: Entering
    files: dict[str, Word] = field(default_factory=dict)
    statements: int = 0

    def follow(self, source: Word, shell: _Shell) -> None:
        if len(source.text) > LONGEST:
            raise _TooMuch
        # With one byte for each letter, the parser's offsets are ours.
        root = Parser(_BASH).parse(re.sub(r"[^\x01-\x7f]", "%", source.text).encode()).root_node
        ends = {}
        for node in _nodes(root):
            text = source.text[node.start_byte : node.end_byte]
            line = source.line_at(node.start_byte)
            if node.type in _NESTED and (opening := re.search("[$`]", text)):
                ends[node.start_byte + opening.start()] = node.end_byte
            elif node.type == "comment" and not shell.depth:
                self.script.comments.add(line)
            elif (node.is_error and text.strip() != "&") or node.is_missing:  # it trips on <<END &
                self.script.faults.append(not_followed(line, "it could not be read as bash"))
        self.script.faults += slips.in_script(source, root)
        self._run(_Code(source, Expander(source, ends)), root, shell)

    def _run(self, code: _Code, node: Node, shell: _Shell, redirects: Sequence[Node] = ()) -> None:
        self.statements += 1
        if self.statements > MOST_STATEMENTS or shell.depth > DEEPEST:
            raise _TooMuch
        parts = node.named_children
        match node.type:
            case "command":
                self._command(code, node, shell, redirects)
            case "redirected_statement" if body := node.child_by_field_name("body"):
                self._run(code, body, shell, node.children_by_field_name("redirect"))
            case "variable_assignment":
                _assign(code, node, shell)
            case "declaration_command":
                _declare(code, node, shell)
            case "function_definition" if parts[1:]:
                shell.functions = {**shell.functions, code.text(parts[0]): (code, parts[-1])}
            case "list" if parts:
                self._run(code, parts[0], shell)
                is_likely = any(child.type == "&&" for child in node.children)
                is_likely &= not re.match(r"\[|test\b|\(\(", code.text(parts[0]))
                if is_likely:
                    self._run(code, parts[-1], shell, redirects)
                else:
                    self._branches(code, [parts[1:], []], shell)
            case "if_statement":
                clauses = [part for part in parts if part.type.endswith("_clause")]
                branches = [[part for part in parts if part not in clauses]]
                branches += [[clause] for clause in clauses]
                has_else = bool(clauses) and clauses[-1].type == "else_clause"
                self._branches(code, branches + [[]] * (not has_else), shell)
            case "case_statement":
                self._branches(code, [[part] for part in parts if part.type == "case_item"], shell)
            case "for_statement" | "c_style_for_statement" | "while_statement":
                self._loop(code, node, shell)
            case "subshell" | "pipeline":
                inner = replace(shell)
                for part in parts:
                    self._run(code, part, inner, redirects if part == parts[-1] else ())
            case kind if kind not in _NESTED:
                for part in parts:
                    self._run(code, part, shell)

    def _branches(self, code: _Code, branches: Sequence[Sequence[Node]], shell: _Shell) -> None:
        ends = [replace(shell, nested=True) for _ in branches]
        for branch, own in zip(branches, ends, strict=True):
            for node in branch:
                self._run(code, node, own)
        if ends:
            shell.adopt(ends[0 if self.holds else -1])

    def _loop(self, code: _Code, node: Node, shell: _Shell) -> None:
        """Go through the body once. What changes from round to round is unknown."""
        inner = replace(shell, nested=True, looped=True)
        names = re.findall(r"(?:for\s+|\(\(\s*|read\s+(?:-\w+\s+)*)(\w+)", code.text(node))
        for name in [*names, *re.findall(r"(\w+)(?:\+\+|\+=|=\$\(\()", code.text(node))][:100]:
            inner.set(name, [Word(Mark.UNKNOWN, 0)])
        for part in filter(None, map(node.child_by_field_name, ("condition", "body"))):
            self._run(code, part, inner)
        for name, values in inner.variables.items():
            if shell.variables.get(name) != values:
                shell.set(name, [Word(Mark.UNKNOWN, 0)], name in inner.exported)

    def _command(self, code: _Code, node: Node, shell: _Shell, redirects: Sequence[Node]) -> None:
        own = replace(shell)
        for part in node.named_children:
            if part.type == "variable_assignment":
                _assign(code, part, own, export=True)
        words = _words(code, node, shell.variables)
        while words and (words[0].text in _PREFIXES or _ASSIGNMENT.match(words[0].text)):
            if words[0].text == "command" and words[1:] and words[1].text.startswith("-"):
                return  # it only looks the program up
            if match := _ASSIGNMENT.match((word := words.pop(0)).text):
                own.set(match[1], [Word(word.text[match.end() :], word.line)], export=True)
        if not words:
            return
        document, target = _redirected(code, [*redirects, *node.named_children], shell.variables)
        if document and words[0].program in ("cat", "tee") and (file := target or words[-1]):
            self.files[file.program] = document
        first, rest = words[0].text, words[1:]
        if first == "set" and any(re.fullmatch(r"-\w*a\w*|allexport", word.text) for word in rest):
            shell.exports_all = True
        elif first in ("read", "readarray", "mapfile", "let", "shift"):
            for name in (
                ["@"] if first == "shift" else (word.text.partition("=")[0] for word in rest)
            ):
                shell.set(name, [Word(Mark.UNKNOWN, 0)])
        elif first in shell.functions:
            own.depth += 1
            own.set("@", rest)
            self._run(*shell.functions[first], own)
            own.set("@", shell.variables.get("@", [Word(Mark.UNKNOWN, 0)]))
            shell.adopt(own)
        elif first == "eval":
            if [word.text for word in rest] != [Mark.UNKNOWN]:  # which is as a rule conda's hook
                own.depth += 1
                self.follow(_sentence(rest), own)
                shell.adopt(own)
        elif not self._inner_shell(words, document, own):
            command = Command(words, own.variables, shell.outer, shell.nested, shell.looped)
            self.script.commands.append(command)

    def _inner_shell(self, words: list[Word], document: Word | None, shell: _Shell) -> bool:
        """Follow the script that these words hand to another shell, if we have its text."""
        if not (found := _script_in(words, document, self.files)):
            return False
        before, source, arguments = found
        passed = any(word.text.startswith("--export") or word.program == "ssh" for word in before)
        lost = [Word(Mark.UNKNOWN if passed else Mark.UNEXPORTED, 0)]
        variables = {
            name: each if name in shell.exported else lost for name, each in shell.variables.items()
        }
        variables |= {name: [Word(text, 0)] for name, text in self.entering(before).items()}
        inner = replace(
            shell, variables=variables, outer=[*shell.outer, *before], depth=shell.depth + 1
        )
        inner.exported = frozenset(variables)
        inner.set("@", arguments)
        self.follow(source, inner)
        return True


def _nodes(root: Node) -> Iterator[Node]:
    left = [root]
    while left:
        yield (node := left.pop())
        left += node.children


def _words(code: _Code, command: Node, variables: Variables) -> list[Word]:
    spans: list[list[int]] = []
    for name in ("name", "argument"):
        for node in command.children_by_field_name(name):
            # The parser cuts some words in two, as at the second $ of $a:$b/c.
            if spans and code.source.text[spans[-1][1] : node.start_byte] in ("", "\\\n"):
                spans[-1][1] = node.end_byte
            else:
                spans.append([node.start_byte, node.end_byte])
    return [
        word for start, end in spans for word in code.expander.words(start, end, variables, "split")
    ]


def _assign(code: _Code, node: Node, shell: _Shell, export: bool = False) -> None:
    if not (match := re.match(r"(\w+)(\[.*?\])?(\+?)=", code.text(node))):
        return
    name, value = match[1], node.child_by_field_name("value")
    earlier = shell.variables.get(name, [Word(Mark.UNKNOWN, 0)]) if match[3] else []
    if match[2]:
        values = [Word(Mark.UNKNOWN, 0)]
    elif value and value.type == "array":
        items = (item for item in value.named_children if item.type != "comment")
        spans = ((item.start_byte, item.end_byte) for item in items)
        values = [
            *earlier,
            *(
                word
                for span in spans
                for word in code.expander.words(*span, shell.variables, "split")
            ),
        ]
    else:
        word = code.expander.whole(node.start_byte + match.end(), node.end_byte, shell.variables)
        values = [
            Word.of([pair for each in (*earlier, word) for pair in each.letters(0)], word.line)
        ]
    shell.set(name, values[:MOST_STATEMENTS], export)


def _declare(code: _Code, node: Node, shell: _Shell) -> None:
    export = bool(re.match(r"export\b|\w+\s+-\w*x", code.text(node)))
    for part in node.named_children:
        if part.type == "variable_assignment":
            _assign(code, part, shell, export)
        elif export:
            shell.exported |= {code.text(part)}


def _redirected(
    code: _Code, redirects: Sequence[Node], variables: Variables
) -> tuple[Word | None, Word | None]:
    """Return a command's here-document, and the file that its output goes to."""
    document = target = None
    for node in (inner for outer in redirects for inner in (outer, *outer.named_children)):
        parts = {part.type: part for part in node.named_children}
        if node.type == "heredoc_redirect" and (body := parts.get("heredoc_body")):
            start, end = body.start_byte, body.end_byte
            if re.search(r"""['"\\]""", code.text(parts["heredoc_start"])):
                document = Word.of(code.source.letters(0)[start:end], code.source.line)
            else:
                document = code.expander.whole(start, end, variables, "document")
        elif node.type == "file_redirect" and (place := node.child_by_field_name("destination")):
            target = target or code.expander.whole(place.start_byte, place.end_byte, variables)
    return document, target


def _script_in(
    words: list[Word], document: Word | None, files: Mapping[str, Word]
) -> tuple[list[Word], Word, list[Word]] | None:
    """Return the words before an inner shell, its script, and its arguments."""
    for index, word in enumerate(words):
        before, rest = words[:index], words[index + 1 :]
        if _OPAQUE.fullmatch(word.program):
            break
        if word.program in files:
            return (
                [each for each in before if not SHELLS.fullmatch(each.program)],
                files[word.program],
                rest,
            )
        if word.program == "ssh":  # which joins its words, and has a shell read them
            command = next((n for n, each in enumerate(rest) if " " in each.text), None)
            if command is not None:
                return words[: index + 1 + command], _sentence(rest[command:]), []
        if SHELLS.fullmatch(word.program):
            for place, (flag, script) in enumerate(pairwise(rest[:5])):
                if re.fullmatch("-[a-z]*c[a-z]*", flag.text):
                    return before, script, rest[place + 3 :]
            if document and all(each.text.startswith("-") for each in rest):
                return before, document, []
    return None


def _sentence(words: Sequence[Word]) -> Word:
    return Word.of([pair for word in words for pair in [*word.letters(0), (" ", word.line)]], 0)
