"""In the caller: choose which of the notebook's names go to kept ranks with a call.

A variable that a rank has made or changed is its own. Every other name follows the notebook, and
so does every function and class, whenever the notebook has defined it again.
"""

import types
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from distlab.machine.this_rank import PROVIDED
from distlab.ranks import shipping, wire


class _Version(NamedTuple):
    identity: int
    content: int | None
    #: Kept alive, so that the next definition can't have its id.
    definition: object


@dataclass
class _Known:
    """A rank's names, and the notebook's version of each when the rank last saw or made it."""

    own: frozenset[str] = frozenset()
    given: frozenset[str] = frozenset()
    versions: dict[str, _Version] = field(default_factory=dict)


def is_definition(value: object) -> bool:
    return isinstance(value, types.FunctionType | type | types.ModuleType)


def passed_over(name: str) -> wire.Notice:
    return wire.Notice(
        f"The ranks keep their own `{name}`, though the notebook has a new one",
        f"To take the notebook's, run `del {name}` on the ranks.",
    )


def _version(value: object, content: int | None = None) -> _Version:
    return _Version(id(value), content, value if is_definition(value) else None)


class Offers:
    def __init__(self, ranks: int) -> None:
        self._ranks = [_Known() for _ in range(ranks)]
        #: What any call has read. A model's old methods may read it again, unseen by a later call.
        self._wanted: set[str] = set()

    def choose(
        self,
        needs: Set[str],
        may_need: Set[str],
        ranks: Iterable[int],
        notice: Callable[[wire.Notice], None],
    ) -> dict[int, dict[str, _Version]]:
        """Return the names that each of these ranks should take. A name that this call `needs` is
        among them even if it can't be sent, so that packing explains why."""
        namespace, knowns = shipping.main_namespace(), {rank: self._ranks[rank] for rank in ranks}
        chosen: dict[int, dict[str, _Version]] = {rank: {} for rank in knowns}
        seen = set(PROVIDED)
        for names, is_needed in ((list(needs), True), ([*may_need, *self._wanted], False)):
            for name in names:
                is_new = name not in seen
                seen.add(name)
                if not is_new or name not in namespace or name[:2] == "__":
                    continue
                value = namespace[name]
                is_everyones = all(name in known.own for known in knowns.values())
                if is_everyones and not is_definition(value):
                    if is_needed and self._is_news(name, value, knowns.values()):
                        notice(passed_over(name))
                    continue
                content, further = shipping.fingerprint(value)
                names += further
                version = _version(value, content)
                for rank, known in knowns.items():
                    compared = slice(1 if name in known.own else 2)
                    if known.versions.get(name, ())[compared] == version[compared]:
                        continue
                    if content is not None or is_needed:
                        chosen[rank][name] = version
                    elif name in known.given:
                        known.versions[name] = version
                        headline = f"The ranks keep the old `{name}`"
                        notice(wire.Notice(headline, "The notebook's new one can't be sent."))
        self._wanted = seen
        return chosen

    def update(
        self, rank: int, taken: dict[str, _Version], own: frozenset[str], given: frozenset[str]
    ) -> None:
        """Note a rank's names after a call."""
        known, namespace = self._ranks[rank], shipping.main_namespace()
        known.versions |= taken
        for name in (own - known.own) & namespace.keys():
            known.versions[name] = _version(namespace[name])
        self._wanted -= (known.own | known.given) - own - given  # deleted there
        known.versions = {
            name: known.versions[name] for name in known.versions.keys() & (own | given)
        }
        known.own, known.given = own, given

    def _is_news(self, name: str, value: Any, knowns: Iterable[_Known]) -> bool:
        """Return whether the notebook has assigned to a name since the ranks did. Only once."""
        news = False
        for known in knowns:
            news |= known.versions.get(name, (None,))[0] != id(value)
            known.versions[name] = _version(value)
        return news
