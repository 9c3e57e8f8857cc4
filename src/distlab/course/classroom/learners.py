"""Put hand-ins together into learners: namesakes stay apart, and the newest of two counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from distlab.course import progress
from distlab.course.classroom import finding
from distlab.course.classroom.hand_ins import HandIn
from distlab.course.classroom.routes import Account
from distlab.course.classroom.sheets import clock
from distlab.course.syllabus import OURS, Course


@dataclass(frozen=True)
class Learner:
    """One learner. `label` is their name, with more where another has the same."""

    name: str
    source: str
    standings: dict[str, progress.Standing]
    label: str = ""
    #: The platform's id, or else the start of the hand-in's own.
    id: str = ""
    account: Account | None = None
    notes: tuple[str, ...] = ()
    hand_ins: tuple[HandIn, ...] = field(default=(), compare=False)


def gather(paths: Sequence[Path], course: Course = OURS) -> tuple[list[Learner], dict[str, str]]:
    """Return the learners, by name, and why each other file was left out."""
    found = finding.search(paths, course)
    left_out = {each.source: each.why for each in found.left_out}
    groups: dict[object, list[HandIn]] = {}
    for each in sorted(found.hand_ins, key=lambda each: each.made):
        groups.setdefault(_owner(each, groups), []).append(each)
    learners = [_learner(hand_ins, left_out) for hand_ins in groups.values()]
    unusable = {each.account: each for each in found.left_out[::-1] if each.account}
    for account, first in unusable.items():
        if ("account", account.id) not in groups:
            note = f"Nothing that they handed in can be used. {first.why}"
            learners.append(
                Learner(account.name, first.source, {}, "", account.id, account, (note,))
            )
    return _told_apart(_with_shared_ids(learners)), left_out


def served_labs(learners: Sequence[Learner], course: Course) -> Course:
    """Return the course with only the labs that some learner was given, as far as that is known."""
    lists = [each.labs for one in learners for each in one.hand_ins if each.labs is not None]
    given = {name for labs in lists for name in labs}
    names = [lab.name for lab in course.labs if lab.name in given]
    return course.only(names) if all(lists) and names[1:] else course


def _owner(new: HandIn, groups: dict[object, list[HandIn]]) -> object:
    if new.account:
        return "account", new.account.id
    for owner, earlier in groups.items():
        if not earlier[-1].account and _continues(new, earlier[-1]):
            return owner
    return new.id or new.group or new.source


def _continues(new: HandIn, old: HandIn) -> bool:
    """Return whether a zip follows one from before zips had ids: same name, same history."""
    if old.id or not (new.entry.zips and old.entry.zips and new.name and new.name == old.name):
        return False
    if new.group or old.group or new.standings is None or old.standings is None:
        return False
    return all(
        (now := new.standings.get(check_id))
        and (now == then or (now.attempts > then.attempts and now.updated >= then.updated))
        for check_id, then in old.standings.items()
    )


def _learner(hand_ins: list[HandIn], left_out: dict[str, str]) -> Learner:
    """Keep the newest whole hand-in, and any bare files beside it."""
    whole = [each for each in hand_ins if each.entry.lister]
    kept = [*whole[-1:], *(each for each in hand_ins[::-1] if not each.entry.lister)]
    first, notes = kept[0], [each.problem for each in kept if each.problem]
    for older in whole[:-1]:
        left_out[older.source] = f"The same learner's newer hand-in counts: {first.source}."
    if whole[:-1]:
        notes.append(f"Handed in {len(whole)} times. The newest counts, from {clock(first.made)}.")
    standings = next((each.standings for each in kept if each.standings is not None), None)
    if standings is None:
        notes.append("Handed in bare notebooks, with no record of progress.")
    account, own_id = first.account, first.id[:8]
    typed = next((each.name for each in hand_ins[::-1] if each.name), "")
    name = (account and account.name) or typed or f"no name ({own_id or first.source})"
    known = account.id if account else own_id
    return Learner(
        name, first.source, standings or {}, "", known, account, tuple(notes), tuple(kept)
    )


def _with_shared_ids(learners: list[Learner]) -> list[Learner]:
    owners: dict[str, list[Learner]] = {}
    for learner in learners:
        if learner.hand_ins and (known := learner.hand_ins[0].id):
            owners.setdefault(known, []).append(learner)

    def noted(learner: Learner) -> Learner:
        sharing = owners.get(learner.hand_ins[0].id, []) if learner.hand_ins else []
        others = ", ".join(other.name for other in sharing if other is not learner)
        note = f"Their zip was made in the same folder as that of {others}."
        return replace(learner, notes=(*learner.notes, note)) if others else learner

    return list(map(noted, learners))


def _told_apart(learners: list[Learner]) -> list[Learner]:
    times = Counter(learner.name for learner in learners)
    labelled = (
        replace(
            one, label=f"{one.name} ({one.id or one.source})" if times[one.name] > 1 else one.name
        )
        for one in learners
    )
    return sorted(labelled, key=lambda learner: learner.label.casefold())
