"""Find trace files, and unpack them within a limit."""

import os
import stat
from pathlib import Path

from isal import igzip
from isal.igzip_lib import IsalError

from distlab.core.findings import BadInput

#: The most that one trace may hold when unpacked. Reading it takes about twice that in memory.
LIMIT_BYTES = 2_000_000_000
# A small gzip file can unpack to any size, so past this much we count first and keep nothing.
_TRUSTED_BYTES = 200_000_000
_SUFFIXES = (".json", ".gz")


class Unreadable(BadInput):
    """A file that is no usable trace. The message names it."""

    def __init__(self, name: object, cause: str) -> None:
        super().__init__(f"{shown_name(name)}: {cause}")


def shown_name(name: object) -> str:
    """Return a file's name as text, though it may hold bytes that are none."""
    return os.fsencode(str(name)).decode(errors="replace")


def is_candidate(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and not name.startswith(".") and name != "run.json"


def find(folder: Path, follow_links: bool = True) -> list[Path]:
    """Return every file below `folder` that may be a trace. Linked folders are never entered."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in names if is_candidate(name))
        found += [path for path in paths if follow_links or is_plain_file(path)]
    return sorted(found)


def is_plain_file(path: Path) -> bool:
    """Return false for a link, a pipe or a device."""
    try:
        return stat.S_ISREG(path.lstat().st_mode)
    except OSError:
        return False


def unpack(path: Path, name: str) -> bytes:
    """Read a plain or gzipped file, whatever its suffix says. Errors call it `name`."""
    too_large = Unreadable(
        name, f"it holds more than the limit of {LIMIT_BYTES / 1e9:g} GB. Record fewer steps."
    )
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Unreadable(name, "it is not a regular file.")
        with path.open("rb") as file:
            if file.peek(2)[:2] != b"\x1f\x8b":
                if path.stat().st_size > LIMIT_BYTES:
                    raise too_large
                return file.read()
            with igzip.open(file) as packed:
                size = len(content := packed.read(_TRUSTED_BYTES))
                while more := len(packed.read(1 << 20)):
                    content, size = b"", size + more
                    if size > LIMIT_BYTES:
                        raise too_large
        if size > _TRUSTED_BYTES:
            with igzip.open(path) as packed:
                return packed.read(size)
        return content
    except EOFError:
        raise Unreadable(name, "it is cut short. Was it copied whole?") from None
    except (igzip.BadGzipFile, IsalError) as error:  # type: ignore[misc]  # its stub is wrong
        raise Unreadable(name, f"its compression is damaged ({error}).") from None
    except OSError as error:
        raise Unreadable(name, f"it can't be read: {error.strerror}.") from None
