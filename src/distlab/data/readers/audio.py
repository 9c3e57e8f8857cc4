"""The clips that a speech manifest lists."""

import hashlib
import io
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy
import soundfile
import soxr

from distlab.core.findings import BadInput
from distlab.core.reading import read_bytes
from distlab.data.readers.manifests import Entry, read_manifest

RATE = 8000
#: Manifests round their times, so a clip may miss the recording's end by this many seconds.
ROUNDING = 0.1


@dataclass(frozen=True)
class Clip:
    #: Mono, at RATE.
    samples: numpy.ndarray
    #: Lower-case words with one space between them, and no punctuation but apostrophes.
    text: str
    where: str
    #: The file's SHA-256 and the part's first sample. Decoded samples may differ between machines.
    source: tuple[str, int]


def _read_sound(path: Path) -> tuple[numpy.ndarray, str]:
    content = read_bytes(path)
    try:
        samples, rate = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)
    except soundfile.SoundFileError:
        raise BadInput(f"{path} is not WAV, FLAC, Ogg or MP3, or is damaged.") from None
    promised = int.from_bytes(content[4:8], "little") if content.startswith(b"RIFF") else 0
    if len(content) < promised < 0x7FFF_0000:  # a recorder that streams writes a huge number
        raise BadInput(f"{path} is cut short: it has {len(content):,} of {promised:,} bytes.")
    mono = samples.mean(1)
    mono = mono if rate == RATE else soxr.resample(mono, rate, RATE)
    return mono, hashlib.sha256(content).hexdigest()


def _part(entry: Entry, seconds: float) -> slice:
    """Return the samples that an entry means, of a recording that is `seconds` long."""
    start = entry.offset or 0
    end = start + entry.duration if entry.duration else seconds
    if entry.offset is None:
        return slice(0, round(end * RATE) if end < seconds - min(ROUNDING, end / 10) else None)
    if start >= seconds or end > seconds + ROUNDING:
        raise BadInput(
            f"offset and duration reach {max(start, end):g} s, and {entry.file} has {seconds:g} s."
        )
    return slice(round(start * RATE), round(end * RATE))


def read_clips(manifest: Path) -> list[Clip]:
    """Read the clips of a manifest, or of a folder that holds manifest.csv."""
    manifest = manifest / "manifest.csv" if manifest.is_dir() else manifest
    read_sound, clips = lru_cache(8)(_read_sound), []  # one recording may hold many clips
    for entry in read_manifest(manifest):
        said = unicodedata.normalize("NFC", entry.text).lower().replace("’", "'")
        kept = (
            char if char == "'" or unicodedata.category(char)[0] in "LMN" else " " for char in said
        )
        if not (words := "".join(kept).split()):
            raise BadInput(f"{entry.where}: there is no transcript.")
        try:
            samples, sha256 = read_sound(manifest.parent / entry.file.replace("\\", "/"))
            part = _part(entry, len(samples) / RATE)
        except BadInput as error:
            raise BadInput(f"{entry.where}: {error}") from None
        clips.append(Clip(samples[part].copy(), " ".join(words), entry.where, (sha256, part.start)))
    return clips
