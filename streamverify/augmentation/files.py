"""Reading directories of RIRs, noise and music."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streamverify.audio.files import find_audio_files, read_audio
from streamverify.augmentation.augmenter import Augmenter
from streamverify.augmentation.signals import resample
from streamverify.common.arrays import Floats
from streamverify.errors import DataError
from streamverify.features.grid import SAMPLE_RATE


def read_augmenter(
    rooms: Path | None = None,
    noise: Path | None = None,
    music: Path | None = None,
    held_out: Sequence[str] = (),
    seed: int = 0,
) -> Augmenter:
    """Omits the files whose names match a pattern in `held_out`."""
    return Augmenter(
        read_rooms(select_files(rooms, held_out, matching=False)),
        read_sounds(select_files(noise, held_out, matching=False)),
        np.random.default_rng(seed),
        read_sounds(select_files(music, held_out, matching=False)),
    )


def select_files(directory: Path | None, patterns: Sequence[str], *, matching: bool) -> list[Path]:
    """The audio files whose names match one of `patterns`, or those that match none."""
    if directory is None:
        return []
    if not (paths := find_audio_files(directory)):
        raise DataError(f"{directory} contains no audio files")
    return [path for path in paths if any(map(path.match, patterns)) == matching]


def read_sounds(paths: Sequence[Path]) -> list[Floats]:
    return [resample(*read_audio(path), SAMPLE_RATE) for path in paths]


def read_rooms(paths: Sequence[Path]) -> list[list[Floats]]:
    """RIRs by room. File names that agree up to their first `_` and digit share a room."""
    rooms: dict[str, list[Floats]] = {}
    for path, response in zip(paths, read_sounds(paths), strict=True):
        rooms.setdefault(re.split(r"_\d", path.stem)[0], []).append(response)
    return list(rooms.values())
