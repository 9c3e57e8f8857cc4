"""Let a package export names without importing them until they are used."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module, util
from typing import Any


def exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`.

    It exports its submodules, and the names that it imports under `if TYPE_CHECKING:`. Those are
    ordinary imports, so editors, mypy and import-linter see them too.
    """
    namespace = vars(sys.modules[package])

    @cache
    def homes() -> dict[str, str]:
        import ast

        tree = ast.parse(namespace["__loader__"].get_source(package))
        blocks = (node.body for node in tree.body if isinstance(node, ast.If))
        imports = (node for block in blocks for node in block if isinstance(node, ast.ImportFrom))
        return {alias.name: str(node.module) for node in imports for alias in node.names}

    def get(name: str) -> Any:
        if name == "__all__":
            return list(homes())
        if name in homes():
            return namespace.setdefault(name, getattr(import_module(homes()[name]), name))
        if name.isidentifier() and name[0] != "_" and util.find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get, lambda: list(homes())
