"""Where the learner's folder is, and how to write in it without ever leaving half a file.

Also where temporary files go.
"""

import errno
import hashlib
import os
import stat
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

#: The package's own folder.
PACKAGE = Path(sys.modules["distlab"].__path__[0])
STATE_FOLDER = ".distlab"
#: A Unix socket's path is 107 bytes at most. This leaves room for the longest that goes in TMPDIR.
LONGEST_TMPDIR = 34


def learner_folder() -> Path:
    """Return `DISTLAB_WORKSPACE`, else the nearest folder that holds the course, else this one."""
    if named := os.environ.get("DISTLAB_WORKSPACE"):
        return Path(named).expanduser().absolute()
    here = Path.cwd()
    for folder in (here, *here.parents):
        if os.path.exists(folder / STATE_FOLDER / "course.json"):  # noqa: PTH110 (never raises)
            return folder
    return here


def write_aside(path: Path, content: bytes, mode: int | None = None) -> None:
    """Write a whole new file next to `path`, then rename it into place.

    It keeps the earlier file's permissions and group, unless `mode` is given.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.part")
    earlier = path.stat() if path.is_file() else None
    if mode is None and earlier:
        mode = stat.S_IMODE(earlier.st_mode)
    try:
        aside.touch(0o666 if mode is None else mode & 0o700 | 0o200, exist_ok=False)
        with aside.open("wb") as file:
            # Some file systems have no owners or modes, and only root can give a file away.
            for owner in (-1, earlier.st_uid) if earlier else ():
                with suppress(OSError):
                    os.fchown(file.fileno(), owner, earlier.st_gid if earlier else -1)
            if mode is not None:
                with suppress(OSError):
                    os.fchmod(file.fileno(), mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def private_folder() -> Path:
    """Return a folder on this machine with a short path, which only this user can change."""
    folder = Path(f"/tmp/distlab-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o022:
        raise PermissionError(errno.EACCES, f"{folder} is open to another user")
    return folder


def shorten_tmpdir() -> None:
    """Point a long TMPDIR, as clusters set, at a short link to the same folder.

    DataLoader workers pass tensors through Unix sockets there, and hang if the path is too long.
    The link is never removed, since other processes and caches hold paths that lead through it.
    """
    named = next(filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp")
    folder = Path(named).absolute()
    if len(bytes(folder)) <= LONGEST_TMPDIR or not os.path.isdir(folder):  # noqa: PTH112 (never raises)
        return
    with suppress(OSError):  # with no /tmp to write in, the long one is the best there is
        os.environ["TMPDIR"] = str(_short_link(folder))
        tempfile.tempdir = None


def _short_link(folder: Path) -> Path:
    try:
        links = private_folder()
    except PermissionError:  # somebody else could change where a link in it leads
        return Path("/tmp") if os.access("/tmp", os.W_OK) else folder
    link = links / hashlib.sha256(bytes(folder)).hexdigest()[:10]
    with suppress(FileExistsError):
        link.symlink_to(folder)
    return link
