"""In a kept rank: take the notebook's variables, but never in place of the rank's own."""

import gc
import multiprocessing
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from torch.utils.data import DataLoader

from distlab.core import private
from distlab.machine.this_rank import PROVIDED
from distlab.ranks import shipping, wire
from distlab.ranks.kept.offers import is_definition, passed_over


class Variables:
    def __init__(self, notice: Callable[[wire.Notice], None]) -> None:
        self._notice = notice
        #: What came from the notebook, and its fingerprint then.
        self._given: dict[str, tuple[Any, int | None]] = {}

    def take(self, offered: Mapping[str, Any]) -> None:
        namespace, replaced = shipping.main_namespace(), []
        for name, value in offered.items():
            both_define = is_definition(value) and is_definition(namespace.get(name))
            if name in namespace and not both_define and self._is_own(name):
                self._given.pop(name, None)
                self._notice(passed_over(name))
                continue
            if both_define and _code_of(value) != _code_of(namespace[name]):
                replaced.append((name, weakref.ref(namespace[name])))
            if name in namespace:
                renew_workers(name, self._notice)
            namespace[name] = value
            self._given[name] = value, shipping.fingerprint(value)[0]
        for name, old in replaced:
            if _is_in_use(old):
                headline = f"Something on the ranks still has the old `{name}`"
                fix = "An object keeps the code that it was made with. Make it again."
                self._notice(wire.Notice(headline, fix))

    def names(self) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
        """Return the names that this rank has assigned, those that it has been given, and the
        first without its imports."""
        namespace = shipping.main_namespace()
        for name, (value, _) in list(self._given.items()):
            if name not in namespace or namespace[name] is not value:
                del self._given[name]
        own = frozenset(name for name in namespace if name[:2] != "__") - {*self._given, *PROVIDED}
        made = frozenset(name for name in own if not _is_imported(namespace[name]))
        return own, frozenset(self._given), made

    def _is_own(self, name: str) -> bool:
        if name not in self._given:
            return True
        value, fingerprint = self._given[name]
        return shipping.fingerprint(value)[0] != fingerprint


def renew_workers(name: str, notice: Callable[[wire.Notice], None]) -> None:
    """Have loaders fork new workers for their next epoch: the old ones have the old `name`."""
    if not multiprocessing.active_children():
        return
    for each in gc.get_objects():
        if issubclass(type(each), DataLoader):
            setattr(each, private.LOADER_ITERATOR, None)  # its persistent workers end with it
    if multiprocessing.active_children():
        headline = f"Worker processes that are still running have the old `{name}`"
        notice(wire.Notice(headline, "If you hold an iterator over a loader, make it again."))


def _is_imported(value: object) -> bool:
    return is_definition(value) and getattr(value, "__module__", "") != "__main__"


def _code_of(definition: Any) -> object:
    """Return what tells an edited function or class from one that was only run again."""
    if isinstance(definition, type):
        return {name: _code_of(part) for name, part in vars(definition).items()}
    return definition.__code__ if isinstance(definition, types.FunctionType) else None


def _is_in_use(reference: Callable[[], Any]) -> bool:
    gc.collect()
    old = reference()
    if getattr(old, "__module__", "") != "__main__":
        return False
    return not isinstance(old, type) or any(type(each) is old for each in gc.get_objects())
