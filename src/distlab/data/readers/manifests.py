"""A speech manifest, in JSON or as a table: which part of which file says what."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distlab.core.findings import BadInput
from distlab.data.readers import table
from distlab.data.readers.table import Row
from distlab.data.readers.text import read_text

_SOUND = re.compile(r".+\.(wav|flac|ogg|mp3|opus|m4a|aac|aiff?|sph|webm|wma|mp4)", re.IGNORECASE)
_FILE = ("audio_filepath", "audio", "file", "file_name", "filename", "path", "wav")
_TEXT = ("text", "transcript", "transcription", "sentence")
#: Some tools count these in seconds, and others in samples.
_BOUNDS = re.compile(r"(start|begin|stop|end)(_?(time|sec|seconds|ms))?")
_NO_VALUE = ("null", "NULL", "None", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "\\N")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_EXAMPLE = '{"audio_filepath": "a.wav", "text": "..."}'


@dataclass(frozen=True)
class Entry:
    """One clip. `offset` and `duration` are in seconds, as in NeMo's manifests."""

    where: str
    file: str
    text: str
    offset: float | None = None
    duration: float | None = None


def read_manifest(path: Path) -> list[Entry]:
    text = read_text(path)
    is_json = re.search(r'(?m)^\s*(\[\s*)?\{\s*"', text)
    records = _from_json(text, path) if is_json else _from_table(text, path)
    return [_entry(record, where) for where, record in records]


def _entry(record: Mapping[str, Any], where: str) -> Entry:
    files = [record[key] for key in _FILE if _SOUND.fullmatch(str(record.get(key)))] or [
        value for key, value in record.items() if key not in _TEXT and _SOUND.fullmatch(str(value))
    ]
    files = files or [record[key] for key in _FILE if record.get(key)]
    if not files or not isinstance(files[0], str):
        raise BadInput(f"{where}: this names no sound file.")
    if len({Path(str(file)).name for file in files}) > 1:
        raise BadInput(f"{where}: is the sound in {files[0]} or {files[1]}? Keep one of them.")
    keys = [key for key in _TEXT if key in record]
    if len({str(record[key]) for key in keys}) > 1:
        raise BadInput(f"{where}: is the transcript {keys[0]} or {keys[1]}? Keep one of them.")
    if not keys or not isinstance(record[keys[0]], str):
        found = (
            f"{keys[0]} is {json.dumps(record[keys[0]])[:40]}" if keys else "nothing is called text"
        )
        raise BadInput(f"{where}: there is no transcript, since {found}.")
    if "offset" not in record and (bounds := list(filter(_BOUNDS.fullmatch, record))):
        raise BadInput(
            f"{where}: {bounds[0]} marks a part of the file. Give that as offset and duration, in "
            "seconds."
        )
    offset, duration = (_seconds(record, key, where) for key in ("offset", "duration"))
    return Entry(where, files[0], _COLOUR.sub("", record[keys[0]]), offset, duration)


def _seconds(record: Mapping[str, Any], key: str, where: str) -> float | None:
    if (value := record.get(key)) in (None, ""):
        return None
    try:
        if 0 <= (seconds := float(str(value).replace(",", "."))) < math.inf:
            return seconds
    except ValueError:
        pass
    raise BadInput(f"{where}: {key} must be a number of seconds, not {value!r:.40}.")


def _from_json(text: str, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Read one array of objects, or an object on each line."""
    whole = text.lstrip().startswith("[")
    for line, part in enumerate([text] if whole else text.split("\n"), 1):
        if not part.strip():
            continue
        try:
            value = json.loads(part)
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            raise BadInput(f"{path}, line {line}: this is not JSON like {_EXAMPLE}.") from None
        for number, record in enumerate(value if whole else [value], 1):
            where = f"{path}, entry {number}" if whole else f"{path}, line {line}"
            if not isinstance(record, dict):
                raise BadInput(f"{where}: this is not like {_EXAMPLE}.")
            yield where, {key.lower(): field for key, field in record.items()}


def _from_table(text: str, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    delimiter = table.delimiter_of(text)
    rows = table.rows(text, path, delimiter)
    names, body = _header(rows, text.split("\n"), delimiter, path)
    for line, cells in body:
        where = f"{path}, line {line}"
        if any("\n" in cell for cell in cells):
            raise BadInput(f"{where}: a quote is left open.")
        if len(cells) > len(names):
            if names[-1] not in _TEXT or delimiter != ",":
                raise BadInput(f"{where}: this has {len(cells)} cells, not {len(names)}.")
            # A transcript in the last column may hold commas that nobody quoted.
            cells = [*cells[: len(names) - 1], ", ".join(cells[len(names) - 1 :])]
        record = dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))
        for said in (record[key] for key in _TEXT if record.get(key) in _NO_VALUE):
            raise BadInput(
                f"{where}: {said} stands for no transcript. If it is what is said, add a full stop."
            )
        if "offset" not in record:  # outside NeMo's format, a duration alone has no known unit
            record.pop("duration", None)
        yield where, record


def _header(
    rows: list[Row], lines: list[str], delimiter: str, path: Path
) -> tuple[list[str], list[Row]]:
    """Return the columns' names, and the rows under them."""
    sounding = (place for place, row in enumerate(rows) if any(map(_SOUND.fullmatch, row.cells)))
    if (first := next(sounding, None)) is None:
        raise BadInput(f"{path} names no .wav file. Each row needs a file and its transcript.")
    for place, row in enumerate(rows[:first]):
        names = [cell.lower() for cell in row.cells]
        if len(names) > 1 and set(names) & set(_TEXT):
            for name in (name for name in (*_TEXT, *_FILE) if names.count(name) > 1):
                raise BadInput(f"{path}, line {row.line}: two columns are called {name}.")
            return names, rows[place + 1 :]
    if first and len(rows[first - 1].cells) > 1:
        raise BadInput(
            f"{path}, line {rows[first - 1].line}: there is no transcript, since no column is "
            "called text. Give the transcripts' column that name."
        )
    body, advice = rows[first:], "Add a header that calls the transcripts' column text."
    # One row of just two cells shows that the others' further commas are in their transcripts.
    if all(
        len(row.cells) > 2 or lines[row.line - 1].rstrip()[-1:] == delimiter for row in body
    ) and any(len(row.cells) > 2 for row in body):
        raise BadInput(f"{path}, line {body[0].line}: which cell is the transcript? {advice}")
    names = ["file", "text"] if _SOUND.fullmatch(body[0].cells[0]) else ["text", "file"]
    if all(table.is_number(row.cell(names.index("text"))) for row in body):
        raise BadInput(f"{path} has numbers, and no transcript. If they are what is said: {advice}")
    return names, body
