"""Keep a user's text as text, through each program that would read something into it."""

import json
import re
import shlex
from collections.abc import Iterable

from distlab.jobs import yaml_file


def for_torchrun(words: list[str]) -> list[str]:
    """Return the end of torchrun's command line, escaped: it replaces $$ and ${local_rank}."""
    arguments = [re.sub(r"\$(?=\$|\{?local_rank)", "$$", word) for word in words[1:]]
    # Without --, torchrun takes an argument such as --log for a short form of one of its own.
    return ["--no-python", "--", words[0], *arguments]


def for_kubernetes(word: str) -> str:
    """Escape text for Kubernetes, which replaces $$ and $(NAME) in commands and variables."""
    return re.sub(r"\$(?=[$(])", "$$", word)


def shell(word: object) -> str:
    """Quote text on one line, so that no part of it can pass for a directive or a command."""
    text = str(word)
    if text.isprintable():
        return shlex.quote(text)
    plain = (char.replace("\\", "\\\\").replace("'", "\\'") for char in text)
    escaped = (char if char.isprintable() else _in_hex(char) for char in plain)
    return f"$'{''.join(escaped)}'"


def _in_hex(character: str) -> str:
    return "\\n" if character == "\n" else "".join(f"\\x{byte:02x}" for byte in character.encode())


def shell_path(path: str) -> str:
    """Quote a path. A first part of ~ or $NAME is left for the shell to expand."""
    match = re.fullmatch(r"(?s)(?:~|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\})(/.*)?", path, re.ASCII)
    if not match:
        return shell(path)
    return f'"${{{match[1] or match[2] or "HOME"}:?}}"{shell(match[3]) if match[3] else ""}'


def shell_line(words: Iterable[object]) -> str:
    return " ".join(map(shell, words))


def yaml(value: object) -> str:
    """Quote text for YAML, unless every reader would take the bare word for this text."""
    text = str(value)
    wordlike = re.fullmatch(r"(--?)?[A-Za-z/][A-Za-z0-9_./=@+:-]*(?<!:)", text)
    if wordlike and yaml_file.parse(f"[{text}]", "", typed=True)[0].value == [text]:
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)
