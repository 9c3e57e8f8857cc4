"""State as tensors and JSON, so that nothing needs pickle."""

import base64
import math
import random
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy
import torch

from distlab.core.findings import BadInput

_SEQUENCES = {"list": list, "tuple": tuple}
_MAPPINGS = {"dict": dict, "counter": Counter}


def split(value: Any, path: str, tensors: dict[str, torch.Tensor]) -> Any:
    """Return `value` as JSON, with its tensors moved into `tensors` under their paths."""
    if isinstance(value, numpy.generic):
        value = value.item()
    if isinstance(value, torch.Tensor):
        while path in tensors:  # as with the keys 0 and "0"
            path += "'"
        tensors[path] = value
        return {"tensor": path}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):  # as pairs, since JSON would turn an optimizer's keys into text
        pairs = [
            [split(key, path, tensors), split(each, f"{path}.{key}", tensors)]
            for key, each in value.items()
        ]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    if isinstance(value, list | tuple):
        items = [split(each, f"{path}.{index}", tensors) for index, each in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    raise BadInput(
        f"{path} is a {type(value).__name__}, which can't be saved without pickle. A checkpoint "
        "takes tensors, numbers, text, lists, tuples and dicts."
    )


def join(stored: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    """Put back together what `split` took apart."""
    if not isinstance(stored, dict):
        return stored
    ((kind, content),) = stored.items()
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](join(each, tensors) for each in content)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind]({join(key, tensors): join(each, tensors) for key, each in content})
    return tensors[content] if kind == "tensor" else float(content)


def random_states() -> dict[str, Any]:
    """Return this rank's generators, as JSON."""
    name, keys, *rest = numpy.random.get_state()
    states = {
        "python": random.getstate(),
        "numpy": [name, keys.tolist(), *rest],  # type: ignore[attr-defined]
        "torch": _as_text(torch.get_rng_state()),
    }
    if torch.cuda.is_initialized():
        states["cuda"] = _as_text(torch.cuda.get_rng_state())
    return states


def set_random_states(states: dict[str, Any]) -> None:
    version, keys, gauss = states["python"]
    random.setstate((version, tuple(keys), gauss))
    numpy.random.set_state(tuple(states["numpy"]))
    torch.set_rng_state(_from_text(states["torch"]))
    if "cuda" in states and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(_from_text(states["cuda"]))


def seed_all(*numbers: int) -> None:
    """Seed every generator. Different `numbers` give unrelated streams."""
    seed = int(numpy.random.SeedSequence(numbers).generate_state(1)[0])
    random.seed(seed)
    numpy.random.seed(seed)
    torch.manual_seed(seed)


def _as_text(state: torch.Tensor) -> str:
    return base64.b64encode(state.numpy().tobytes()).decode()


def _from_text(text: str) -> torch.Tensor:
    return torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.uint8)
