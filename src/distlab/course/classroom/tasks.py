"""From a learner's files to what must be checked."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from distlab.core.findings import BadInput
from distlab.course import answers, hand_in
from distlab.course.answers import Answer, Code
from distlab.course.classroom import entries, notebooks
from distlab.course.classroom.entries import Entry
from distlab.course.classroom.learners import Learner
from distlab.course.syllabus import Course, Lab
from distlab.grading.verdict import Verdict

#: Limits on what is unpacked of one learner's work, and on their notebooks for one lab.
MOST_FILES, MOST_NOTEBOOKS = 5000, 4
_NOT_WORK = ("solutions", "updates", "runs", "__pycache__", "__MACOSX")


@dataclass(frozen=True)
class Attempt:
    """One answer to try, from the notebook at this path in the learner's folder."""

    notebook: str
    answer: Answer


@dataclass
class Work:
    """A learner's files. Each exercise has `attempts`, or else a verdict that needs no run."""

    files: dict[str, bytes] = field(default_factory=dict)
    attempts: dict[str, list[Attempt]] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    #: Each notebook's code, by its path.
    code: dict[str, Code] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def prepare(learner: Learner, course: Course) -> Work:
    work, copies = Work(), dict[Lab, list[str]]()
    for name, entry in _within_limits(learner, work.notes):
        try:
            if not name.endswith(".ipynb"):
                work.files[name] = entry.read(hand_in.LARGEST_FILE)
                continue
            notebook = notebooks.read(entry)
        except BadInput as error:
            work.notes.append(f"{name} was left out. {error}")
            continue
        if (lab := notebooks.lab_of(name, notebook, course)) and lab in course.labs:
            work.code[name] = Code(notebook.cells)
            copies.setdefault(lab, []).append(name)
            if any("### BEGIN SOLUTION" in cell for cell in notebook.cells):
                work.notes.append(f"{name} has the markers of a solved notebook.")
        elif lab and _has_answers(lab, Code(notebook.cells)):
            work.notes.append(f"{name} has answers, but its lab is not counted. See --labs.")
        elif not lab and any("distlab.check(" in cell for cell in notebook.cells):
            work.notes.append(f"{name} has checks that are not in this course.")
    for lab in course.labs:
        # `restore` keeps a learner's answers in a copy beside the blank lab.
        names = sorted(copies.get(lab, []), key=lambda name: name != lab.path)
        work.notes += [f"{name} was left out: too many copies." for name in names[MOST_NOTEBOOKS:]]
        for check_id in lab.check_ids:
            _find(work, check_id, _expression(lab, check_id), names[:MOST_NOTEBOOKS])
    for name, code in work.code.items():
        for path, text in code.files.items():
            inside = posixpath.normpath(posixpath.join(posixpath.dirname(name), path))
            if not inside.startswith(("/", "..")):
                work.files.setdefault(inside, text.encode(errors="replace"))
    return work


def _find(work: Work, check_id: str, wanted: str, names: list[str]) -> None:
    """Collect the different versions of an answer: where it is checked, and as it ends up."""
    found: dict[str, Attempt] = {}
    verdict = Verdict(check_id, "not attempted", message="No notebook for this lab was handed in.")
    for name in names[::-1]:
        code = work.code[name]
        end, calls = len(code.statements), code.checks(check_id)
        # The instructor's copy names the answer. The learner may have renamed it in both places.
        expression = wanted if code.definition(wanted, end) or not calls else calls[-1][1]
        if broken := code.why_missing(re.split(r"\W", wanted)[0]):
            verdict = Verdict(check_id, "failed", mistake="syntax-error", message=broken)
        elif verdict.status != "failed":
            verdict = Verdict(check_id, "not attempted", message="Not attempted.")
        for place in dict.fromkeys([end, *(place for place, _ in calls[-1:])]):
            if (defined := code.definition(expression, place)) and not answers.is_blank(defined):
                answer = code.answer(expression, place)
                found.pop(answer.text, None)
                found[answer.text] = Attempt(name, answer)
    if found:
        work.attempts[check_id] = list(found.values())[::-1]
    else:
        work.verdicts[check_id] = verdict


def _has_answers(lab: Lab, code: Code) -> bool:
    work = Work(code={lab.path: code})
    for check_id in lab.check_ids:
        _find(work, check_id, _expression(lab, check_id), [lab.path])
    return bool(work.attempts)


def _expression(lab: Lab, check_id: str) -> str:
    if not (calls := _solution(lab).checks(check_id)):
        raise BadInput(
            f'{lab.solution} needs a plain cell with distlab.check("{check_id}", answer).'
        )
    return calls[0][1]


@cache
def _solution(lab: Lab) -> Code:
    return Code(notebooks.read(entries.on_disk(lab.root / lab.solution)).cells)


def _within_limits(learner: Learner, notes: list[str]) -> Iterator[tuple[str, Entry]]:
    """Yield the learner's files by their paths, notebooks first, as far as the limits allow."""
    found: dict[str, Entry] = {}
    for each in learner.hand_ins:
        if each.entry.lister:
            found |= _walk(each.entry, "", notes)
        elif each.standings is None:
            name = each.entry.name.removesuffix(".txt")[:-6]
            found[f"labs/{name}{f' ({len(found)})' * (f'labs/{name}.ipynb' in found)}.ipynb"] = (
                each.entry
            )
    in_order = sorted(found, key=lambda name: (not name.endswith(".ipynb"), found[name].size))
    kept, total = set(), 0
    for name in in_order[:MOST_FILES]:
        total += min(found[name].size, hand_in.LARGEST_FILE)
        if total <= hand_in.LARGEST_TOTAL:
            kept.add(name)
    if len(kept) < len(found):
        notes.append(f"{len(found) - len(kept):,} files were left out, past the limits on size.")
    return ((name, entry) for name, entry in found.items() if name in kept)


def _walk(folder: Entry, prefix: str, notes: list[str]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    try:
        inside = folder.children()
    except BadInput as error:
        notes.append(f"{prefix} was left out. {error}")
        return {}
    for name, child in inside.items() if "pyvenv.cfg" not in inside else ():
        if name.startswith(".") or name in _NOT_WORK or child.is_link:
            continue
        if child.lister and prefix.count("/") < 8:
            found |= _walk(child, f"{prefix}{name}/", notes)
        elif name.endswith((".ipynb", ".py")) or 0 < child.size < 1 << 20:
            found[prefix + name] = child
    return found
