"""Read and write the JSON files that carry a version. docs/formats.md lists them."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from distlab.core.findings import BadInput

_Content = TypeVar("_Content")


class Damaged(BadInput):
    """A stored file is not what was written."""


def dumps(version: int, content: Mapping[str, Any]) -> bytes:
    return json.dumps({"version": version, **content}, indent=1).encode()


def loads(data: bytes, name: object, version: int, build: Callable[[Any], _Content]) -> _Content:
    """Return what `build` makes of the stored JSON. Whatever it trips over counts as `Damaged`.

    A file from after `version` is not damaged, and raises a plain BadInput.
    """
    try:
        if (stored := json.loads(data))["version"] <= version:
            return build(stored)
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise Damaged(f"{name} is damaged ({type(error).__name__}: {error}).") from None
    raise BadInput(f"{name} was written by a newer distlab. Upgrade to use it.")
