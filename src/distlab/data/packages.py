"""Read files out of Debian's and PyPI's packages, without installing them or needing root."""

import io
import lzma
import os
import shutil
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from distlab.data.files import Unavailable, cache_folder

# Debian packs with xz, and Ubuntu with Zstandard.
if sys.version_info >= (3, 14):
    import tarfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, tarfile

_Content = TypeVar("_Content")
_DAMAGE = (
    *(ValueError, KeyError, EOFError, OSError),
    *(tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, ZstdError),
)


def from_debian(name: str) -> dict[str, bytes]:
    """Return each file of the package, by its path."""
    page = f"https://packages.debian.org/bookworm/{name}"
    return _obtain(f"{name}_*.deb", ["apt-get", "download", name], page, _files_of_deb)


def _files_of_deb(package: bytes) -> dict[str, bytes]:
    archive = io.BytesIO(package)
    archive.seek(len("!<arch>\n"))
    while not (header := archive.read(60)).startswith(b"data.tar"):
        size = abs(int(header[48:58]))
        archive.seek(size + size % 2, os.SEEK_CUR)
    if len(packed := archive.read(size := int(header[48:58]))) < size:
        raise EOFError
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        found = ((member.name, tar.extractfile(member)) for member in tar if member.isfile())
        files = {path.removeprefix("./"): file.read() for path, file in found if file}
        tar.fileobj.read(-1)  # the compression's checksum comes last
        return files


def from_pypi(name: str, version: str, path: str) -> bytes:
    # Any platform's wheel will do, so ask for one that is known to exist.
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    pip += ["--platform=manylinux2014_x86_64", "--python-version=3.11", f"{name}=={version}"]
    return _obtain(
        f"{name}-{version}-*.whl",
        pip,
        f"https://pypi.org/project/{name}/{version}",
        lambda wheel: zipfile.ZipFile(io.BytesIO(wheel)).read(path),
    )


def folder() -> Path:
    return cache_folder() / "packages"


def _obtain(
    pattern: str, command: list[str], page: str, unpack: Callable[[bytes], _Content]
) -> _Content:
    """Unpack a sound copy, downloaded if need be. A damaged one is replaced by the download."""
    folder().mkdir(parents=True, exist_ok=True)
    damaged = []
    for path in sorted(folder().glob(pattern), reverse=True):
        package = path.read_bytes()
        try:
            return unpack(package)
        except _DAMAGE:
            damaged.append(path)
    # The caller holds its data set's lock, so a folder of this name is left from a killed try.
    aside = folder() / f".{pattern.partition('*')[0]}.part"
    try:
        shutil.rmtree(aside, ignore_errors=True)
        aside.mkdir()
        path = _download(command, pattern, aside)
        try:
            content = unpack(path.read_bytes())
        except _DAMAGE:
            raise Unavailable(f"the download of {path.name} is damaged") from None
        for old in damaged:
            old.unlink()
        path.rename(folder() / path.name)
        return content
    except Unavailable as error:
        why = "".join(f"{file.name} is damaged, and " for file in damaged[:1]) + str(error)
        raise Unavailable(
            f"{why}. Get {pattern} from {page}, put it in {folder()}, and try again"
        ) from None
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def _download(command: list[str], pattern: str, into: Path) -> Path:
    if os.environ.get("DISTLAB_OFFLINE"):
        raise Unavailable("DISTLAB_OFFLINE is set")
    try:
        environment = {**os.environ, "TMPDIR": str(into.absolute())}
        done = subprocess.run(command, cwd=into, env=environment, text=True, capture_output=True)
    except FileNotFoundError:
        raise Unavailable(f"there is no {command[0]} here") from None
    if done.returncode or not (path := next(into.glob(pattern), None)):
        errors = [
            line for line in done.stderr.splitlines() if line and not line.startswith("[notice]")
        ]
        raise Unavailable("".join(errors[-1:]) or "nothing was downloaded")
    return path
