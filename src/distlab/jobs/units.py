"""Times and sizes, as people write them and as each scheduler does."""

import math
import re

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SPAN = (
    r"([0-9]+(?:\.[0-9]+)?) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?) *"
)
_MEBIBYTES = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
_SUFFIXES = {"": 1.0, "m": 1e-3, "k": 1e3} | {
    letter + binary: (1024.0 if binary else 1000.0) ** power
    for power, letter in enumerate("KMGTPE", 1)
    for binary in ("", "i")
}


def seconds(text: str) -> int:
    """Read a job file's time. "30" and "12:00" are refused: to Slurm they are minutes."""
    text = text.strip().lower()[:40]
    if re.fullmatch(r"([0-9]+-)?[0-9]+:[0-5][0-9]:[0-5][0-9]", text):
        found = slurm_seconds(text) or 0
    elif re.fullmatch(f"({_SPAN})+", text):
        found = round(sum(float(n) * _SECONDS[unit[0]] for n, unit in re.findall(_SPAN, text)))
    else:
        raise ValueError(
            f"{text!r} could mean several things, or nothing. Write 12:00:00, 12h or 90m"
        )
    if not 0 < found <= 365 * 86400:
        raise ValueError(f"{text!r} is not between a second and a year")
    return found


def mebibytes(text: str) -> int:
    """Read a job file's size. G is 1,024 M, as in Slurm, so 16G, 16GB and 16Gi are one size."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([mgt])i?b?", text.strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"{text!r} is not a size with its unit. Write 16G, 16Gi or 500M")
    return math.ceil(float(match[1]) * _MEBIBYTES[match[2]])


def as_clock(seconds: int) -> str:
    days, rest = divmod(seconds, 86400)
    return f"{f'{days}-' if days else ''}{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def as_size(mebibytes: int, suffix: str = "") -> str:
    """Write a size. Kubernetes needs the suffix "i": its plain G is 1,000,000,000 bytes."""
    return f"{mebibytes}M{suffix}" if mebibytes % 1024 else f"{mebibytes // 1024}G{suffix}"


def slurm_seconds(text: str) -> int | None:
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)
    if not match:
        return None
    parts = [int(part) for part in match[2].split(":")]
    scales = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(a * b for a, b in zip(parts, scales, strict=False))


def slurm_mebibytes(text: str) -> float | None:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?)([kmgt]?)b?", text.lower())
    return float(match[1]) * _MEBIBYTES[match[2] or "m"] if match else None


def quantity(value: object) -> float | None:
    """Read a Kubernetes quantity, such as 500m or 16Gi."""
    match = re.fullmatch(r"([0-9]+\.?[0-9]*(?:[eE]\+?[0-9]{1,2})?)([A-Za-z]*)", str(value))
    return float(match[1]) * _SUFFIXES[match[2]] if match and match[2] in _SUFFIXES else None
