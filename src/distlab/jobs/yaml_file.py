"""Read a user's YAML: bounded in size and depth, with the line of every key and item."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from distlab.core.findings import BadInput

MAX_MB, MAX_DEPTH, MAX_VALUES = 2, 64, 100_000
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_BOOLEANS = dict.fromkeys(("y", "yes", "true", "on"), True)
_BOOLEANS |= dict.fromkeys(("n", "no", "false", "off"), False)

#: The keys and indices that lead to a value.
Route = tuple[str | int, ...]


@dataclass(frozen=True)
class Document:
    value: Any
    lines: dict[Route, int] = field(default_factory=dict)

    def line(self, route: Route) -> int:
        """Return the line on which this value starts, or else the nearest value around it."""
        while route and route not in self.lines:
            route = route[:-1]
        return self.lines.get(route, 1)


def parse(text: str, name: object, typed: bool) -> list[Document]:
    """Parse YAML. With `typed`, bare words become numbers and booleans, as in Kubernetes.

    Without it they all stay text. YAML's own guesses turn 12:00:00 into 43200 and `no` into False.
    """
    builder, documents = _Builder(yaml.parse(text, _Loader), name, typed), []
    try:
        for event in builder.events:
            if isinstance(event, yaml.DocumentStartEvent):
                builder.lines = {}
                if (value := builder.build(next(builder.events), ())) is not None:
                    documents.append(Document(value, builder.lines))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        source = "".join(text.split("\n")[line - 1 : line])
        hint = " Indent with spaces, not tabs." if re.match(r" *\t", source) else ""
        if "mapping values" in str(error.problem):
            hint = " Check the indentation, and put quotes around a value that holds ': '."
        if source.startswith("```"):
            hint = " Remove the ``` lines."
        if "\xa0" in "".join(text.split("\n")[max(0, line - 2) : line]):
            hint = (
                " There is a non-breaking space here or just above, as web pages have. Retype it."
            )
        raise BadInput(f"{name}, line {line}: this is not YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{name} is not YAML: {str(error).splitlines()[0]}.") from None
    return documents


class _Builder:
    def __init__(self, events: Iterator[Any], name: object, typed: bool) -> None:
        self.events, self._name, self._typed = events, name, typed
        self.lines: dict[Route, int] = {}
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._deepest = 0

    def _refuse(self, event: Any, why: str) -> BadInput:
        return BadInput(f"{self._name}, line {event.start_mark.line + 1}: {why}")

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values, self._deepest = self._values + values, max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._refuse(event, f"this is nested more than {MAX_DEPTH} deep.")
        if self._values > MAX_VALUES:
            raise self._refuse(event, f"the file comes to more than {MAX_VALUES:,} values.")

    def build(self, event: Any, route: Route) -> Any:
        self.lines.setdefault(route, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refuse(event, f"*{event.anchor} refers to nothing before it.")
            value, size, depth = self._anchors[event.anchor]
            self._count(event, size, len(route) + depth)
            return value
        before, deepest, self._deepest = self._values, self._deepest, 0
        self._count(event, 1 + len(getattr(event, "value", "")) // 100, len(route))
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                value.append(self.build(item, (*route, len(value))))
        else:
            value = self._mapping(route)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before, self._deepest - len(route)
        self._deepest = max(deepest, self._deepest)
        return value

    def _mapping(self, route: Route) -> dict[str, Any]:
        own: dict[str, Any] = {}
        while not isinstance(key := next(self.events), yaml.MappingEndEvent):
            if not hasattr(key, "value"):
                raise self._refuse(key, "a key must be plain text. Is this a template?")
            if key.value in own:
                first = self.lines[*route, key.value]
                raise self._refuse(key, f"{key.value!r} is already given on line {first}.")
            self.lines[*route, key.value] = key.start_mark.line + 1
            own[key.value] = self.build(next(self.events), (*route, key.value))
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self._refuse(key, "<< must be followed by a mapping.")
            own = other | own
        return own

    def _scalar(self, event: Any) -> Any:
        text = event.value
        if event.style or event.tag:
            return text
        if not text or (self._typed and text in ("~", "null", "Null", "NULL")):
            return None
        if not self._typed:
            return text
        if re.fullmatch(r"[-+]?0o?[0-7]{1,20}", text):
            return int(text, 8)
        if re.fullmatch(r"[-+]?[0-9]{1,20}", text):
            return int(text)
        if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
            return float(text)
        return _BOOLEANS.get(text.lower(), text)
