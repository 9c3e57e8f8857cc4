"""What a container runs: its words as Kubernetes expands them, or its shell's script."""

import re
from collections.abc import Mapping
from typing import Any

from distlab.jobs import pods
from distlab.jobs.lint import shell
from distlab.jobs.lint.shell import Command, Script
from distlab.jobs.lint.words import Mark, Word
from distlab.jobs.pods import Pod, dig, mappings
from distlab.jobs.yaml_file import Route

_FIELDS = {"completion-index": Mark.RANK, "status.podIP": Mark.OWN_HOST}
_REFERENCE = re.compile(r"\$(?:\((\w+)\)|\{(\w+)\}|(\w+))")


def readings(pod: Pod, route: Route, container: Mapping[str, Any]) -> list[Script]:
    line, variables = pod.document.line, _variables(pod, route, container)
    known = {name: value.text for name, (value,) in variables.items()}
    words = [
        Word(pods.expand(str(item), known), line((*route, key, index)))
        for key in ("command", "args")
        for index, item in enumerate(pods.items(container, key))
    ]
    if words and shell.SHELLS.fullmatch(words[0].program):
        for place, flag in enumerate(words[1:4], 1):
            if re.fullmatch("-[a-z]*c[a-z]*", flag.text) and words[place + 1 :]:
                text, first = words[place + 1].text, words[place + 1].line
                # The text of a `|` block begins on the line after its mark.
                source = Word.block(text, first + 1) if "\n" in text[:-1] else Word(text, first)
                own = {"HOSTNAME": [Word(Mark.OWN_HOST, 0)], "RANDOM": [Word(Mark.RANDOM, 0)]}
                return shell.readings(source, {**own, **variables, "@": words[place + 3 :]})

    def filled_in_later(reference: re.Match[str]) -> str:
        """A name that the pod does not define may come from a Secret, or from a template."""
        return reference[0] if (reference[2] or reference[3]) in known else Mark.UNKNOWN

    words = [Word(_REFERENCE.sub(filled_in_later, word.text), word.line) for word in words]
    return [Script([Command(words, variables)] if words else [])]


def _variables(pod: Pod, route: Route, container: Mapping[str, Any]) -> dict[str, list[Word]]:
    found: dict[str, list[Word]] = {}
    if pod.kind in ("Job", "JobSet", "TrainJob"):
        is_indexed = pod.kind != "Job" or dig(pod.owner, "spec", "completionMode") == "Indexed"
        found["JOB_COMPLETION_INDEX"] = [Word(Mark.RANK if is_indexed else Mark.NO_INDEX, 0)]
    for index, variable in enumerate(mappings(container, "env")):
        path = str(dig(variable, "valueFrom", "fieldRef", "fieldPath"))
        value: str = next((mark for end, mark in _FIELDS.items() if end in path), Mark.UNKNOWN)
        if value == Mark.RANK and "JOB_COMPLETION_INDEX" in found:
            value = found["JOB_COMPLETION_INDEX"][0].text
        if "value" in variable:
            known = {name: each.text for name, (each,) in found.items()}
            value = _REFERENCE.sub(Mark.UNKNOWN, pods.expand(str(variable["value"]), known))
        line = pod.document.line((*route, "env", index, "value"))
        found[str(variable.get("name"))] = [Word(value, line)]
    return found
