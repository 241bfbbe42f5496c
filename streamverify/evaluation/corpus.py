"""A corpus: a directory of `speaker/session/file`, or a manifest."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from streamverify.audio.files import find_audio_files, read_audio
from streamverify.common.arrays import Floats
from streamverify.common.textfiles import read_lines
from streamverify.errors import DataError
from streamverify.features.grid import SAMPLE_RATE


@dataclass(frozen=True)
class Recording:
    path: Path
    speaker: str
    session: str
    sex: str = ""
    context: str = ""  # a handset or other channel, for feature mapping
    equipment: str = ""  # names a studio or network that many speakers share, for calibration

    def read(self) -> Floats:
        return read_16k(self.path)


def read_16k(path: Path) -> Floats:
    samples, sample_rate = read_audio(path)
    return np.asarray(soxr.resample(samples, sample_rate, SAMPLE_RATE), np.float32)


def read_corpus(path: Path, splits: Iterable[str] = ()) -> list[Recording]:
    """`splits` keeps only those rows of a manifest whose `split` column is among them."""
    requested = {split.casefold() for split in splits}
    if path.is_dir() and requested:
        raise DataError(f"{path} is a directory; only a manifest has splits")
    recordings = list(_read_directory(path) if path.is_dir() else _read_manifest(path, requested))
    if not recordings:
        raise DataError(f"{path} has no recordings" + (" in that split" if requested else ""))
    return sorted(recordings, key=lambda recording: (recording.speaker, recording.path))


def group_by[Item, Key](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _read_directory(directory: Path) -> Iterator[Recording]:
    for path in find_audio_files(directory):
        # A file with no directory of its own is its own session, or even its own speaker.
        speaker, session, *_ = (*path.relative_to(directory).with_suffix("").parts, "")
        yield Recording(path, speaker, session)


def _read_manifest(path: Path, splits: set[str]) -> Iterator[Recording]:
    lines = read_lines(path)
    location, header = next(lines, (str(path), ""))
    delimiter = "\t" if "\t" in header.strip() else " "
    columns = [name.casefold() for name in _split_cells(header, delimiter)]
    required = ["path", "speaker", *(["split"] if splits else [])]
    if any(columns.count(name) != 1 for name in required):
        raise DataError(f"{location}: expected a tab-separated header with {', '.join(required)}")
    for location, line in lines:
        cells = _split_cells(line, delimiter)
        # Spaces cannot delimit an empty cell, so a short row is ambiguous.
        if any(cells[len(columns) :]) or (delimiter == " " and len(cells) != len(columns)):
            raise DataError(f"{location}: {len(cells)} cells in {len(columns)} columns; use tabs")
        row = dict(zip(columns, cells, strict=False))
        if splits and row.get("split", "").casefold() not in splits:
            continue
        if not (row.get("path") and row.get("speaker")):
            raise DataError(f"{location}: the path or the speaker is missing")
        file = path.parent / row["path"].replace("\\", "/")
        if not file.is_file():
            raise DataError(f"{location}: there is no file {file}")
        yield Recording(
            file,
            speaker=unicodedata.normalize("NFC", row["speaker"]),
            session=row.get("session") or row["path"],
            sex=row.get("sex", "")[:1].casefold(),
            context=row.get("context", "").casefold(),
            equipment=row.get("equipment", "").casefold(),
        )


def _split_cells(line: str, delimiter: str) -> list[str]:
    line = line if delimiter == "\t" else re.sub(r"\s", " ", line.strip())
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]
