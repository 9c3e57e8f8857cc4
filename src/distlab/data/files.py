"""Gzipped data files that are used only if their content has the expected checksum."""

import hashlib
import http.client
import os
import urllib.request
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from distlab.core import addresses
from distlab.core.storage import write_aside
from distlab.core.tasks import Task

TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class DataFile:
    """A file to fetch. `size` and `sha256` are of its content, as Debian repacks it."""

    name: str
    size: int
    sha256: str


class Unavailable(OSError):
    """No source gave a sound copy."""


def cache_folders() -> list[Path]:
    """Return where to look. What is fetched goes in the first."""
    named = [Path(folder).expanduser() for folder in [os.environ.get("DISTLAB_DATA")] if folder]
    return [*named, platformdirs.user_cache_path("distlab") / "data"]


def cache_folder() -> Path:
    return cache_folders()[0]


def fetching(name: str) -> Task:
    """Return the task that fetches a data set."""
    return Task(cache_folder() / f".{name}.status")


def _verified(file: DataFile, packed: bytes) -> bytes | None:
    try:
        content = zlib.decompressobj(wbits=31).decompress(packed, file.size + 1)
    except zlib.error:
        return None
    return content if hashlib.sha256(content).hexdigest() == file.sha256 else None


def read(file: DataFile, folders: Iterable[Path]) -> bytes | None:
    """Return the content of the first sound copy in `folders`."""
    for folder in folders:
        try:
            if content := _verified(file, (folder / file.name).read_bytes()):
                return content
        except OSError:
            continue
    return None


def download(file: DataFile, mirrors: Iterable[str], folder: Path) -> None:
    """Put a sound copy in `folder`. Nothing is written until the whole file has been verified."""
    reasons = []
    for mirror in mirrors:
        url = f"{mirror.rstrip('/')}/{file.name}"
        try:
            with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                packed = response.read(file.size + 1024)
        except (OSError, ValueError, http.client.HTTPException) as error:
            reasons.append(addresses.hide(mirror.rstrip("/"), f"{url}: {error}"))
            continue
        if _verified(file, packed):
            for left in folder.glob(f".{file.name}.*.part"):  # by a fetch that was killed
                left.unlink()
            write_aside(folder / file.name, packed)
            return
        reasons.append(f"{addresses.hide(url)}: incomplete or wrong content")
    raise Unavailable("; ".join(reasons))
