"""Where a journal goes: each attempt of a job has a numbered folder, and each rank a file in it."""

import os
import re
import socket
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

#: In an attempt's folder: the question to the waiting ranks, and what was found from their answers.
ASKING, VERDICT = "asking", "verdict.json"
_ATTEMPT = re.compile(r"([0-9]{4,})-([0-9a-f]{8})")
_RANK_AND_SIZE = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
# Not torchrun's restart count: each node keeps its own, and they need not agree.
_SAME_IN_ONE_JOB = ("MASTER_PORT", "SLURM_JOB_ID", "SLURM_RESTART_COUNT")


@dataclass(frozen=True)
class Seat:
    """A rank's place in its job. All the ranks of one attempt have the same `job`."""

    rank: int
    size: int
    host: str
    job: str


def seat_in(environment: Mapping[str, str]) -> Seat:
    given = ([environment.get(name, "") for name in pair] for pair in _RANK_AND_SIZE)
    rank, size = next((pair for pair in given if all(map(str.isdecimal, pair))), ("0", "1"))
    job = zlib.crc32(ascii([size, *map(environment.get, _SAME_IN_ONE_JOB)]).encode())
    host = (
        environment.get("DISTLAB_HOST")
        or environment.get("SLURMD_NODENAME")
        or socket.gethostname()
    )
    return Seat(int(rank), int(size), host, f"{job:08x}")


def attempts(folder: Path) -> list[Path]:
    """Return the attempts, oldest first."""
    names = filter(None, (_ATTEMPT.fullmatch(path.name) for path in folder.iterdir()))
    return [folder / name[0] for name in sorted(names, key=lambda name: (int(name[1]), name[2]))]


def journal_of(attempt: Path, rank: int) -> str:
    return f"{attempt}/rank-{rank}.jsonl"


def audit_of(attempt: Path, rank: int) -> Path:
    return attempt / f"audit-{rank}.jsonl"


def claim(folder: Path, seat: Seat) -> Path:
    """Return the job's latest attempt, or a new one if this rank has been in that already.

    A listing may be stale. Making a file that must not exist yet is decided by the server.
    """
    folder.mkdir(parents=True, exist_ok=True)
    known = attempts(folder)
    own = [attempt for attempt in known if attempt.name.endswith(seat.job)]
    number = _number(own[-1]) if own else 1 + max(map(_number, known), default=0)
    while True:
        (attempt := folder / f"{number:04}-{seat.job}").mkdir(exist_ok=True)
        with suppress(FileExistsError):
            Path(journal_of(attempt, seat.rank)).touch(exist_ok=False)
            return attempt
        number = 1 + max([number, *map(_number, known)])


def is_superseded(attempt: Path, seat: Seat) -> bool:
    """Return whether the same job has begun a later attempt, in which this rank's seat is free."""
    last = [each for each in attempts(attempt.parent) if each.name.endswith(seat.job)][-1:]
    return any(
        _number(each) > _number(attempt) and not Path(journal_of(each, seat.rank)).exists()
        for each in last
    )


def replace(path: str | Path, content: bytes) -> None:
    """Put a whole new file in place. No fsync: a thousand ranks would wear out the server."""
    aside = Path(f"{path}.{socket.gethostname()}.{os.getpid()}.part")
    try:
        aside.write_bytes(content)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def _number(attempt: Path) -> int:
    return int(attempt.name.partition("-")[0])
