"""Scoring a trial list. Each file is analysed once, by the code that scores a stream."""

import logging
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from streamverify.audio.files import AUDIO_SUFFIXES, AudioFile, find_audio_files
from streamverify.decision.attempt import TrialResult
from streamverify.engine.processor import load_kernels
from streamverify.errors import DataError
from streamverify.evaluation.trials import Trial
from streamverify.evaluation.workers import map_workers
from streamverify.features.grid import BLOCK_S
from streamverify.features.warmup import WARMUP_BLOCKS
from streamverify.model.enrollment import MAX_SPEECH_S, Audio, EnrollmentRecorder
from streamverify.model.model import Model
from streamverify.model.profile import Profile

_NO_SPEECH_WARNING = "%s has no usable speech; its trials score 0"

_log = logging.getLogger(__name__)


def score_trials(
    model: Model,
    trials: Sequence[Trial],
    enroll: Path,
    test: Path,
    false_accept: float = 0.01,
    *,
    enroll_channel: int | None = None,
    test_channel: int | None = None,
) -> list[TrialResult]:
    """Score on all cores. `enroll` and `test` are the directories in which ids are paths."""
    model.check_rate(false_accept)
    enroll_locations = {trial.enroll: trial.location for trial in reversed(trials)}
    test_locations = {trial.test: trial.location for trial in reversed(trials)}
    enroll_files = dict(_resolve_ids(enroll, enroll_locations, allow_directories=True))
    test_files = dict(_resolve_ids(test, test_locations, allow_directories=False))
    enroll_ids_by_test: dict[str, list[str]] = {}
    for trial in trials:
        enroll_ids_by_test.setdefault(trial.test, []).append(trial.enroll)

    load_kernels(model)  # once, rather than in each worker
    built_profiles = map_workers(
        lambda files: build_profile(model, files, enroll_channel), enroll_files.values()
    )
    profiles = dict(zip(enroll_files, built_profiles, strict=True))

    def score_test(test_id: str) -> dict[str, TrialResult]:
        (path,) = test_files[test_id]
        with AudioFile(path, channel=test_channel) as file:
            recording = model.analyze(file, file.sample_rate)
        if not recording.band:
            _log.warning(_NO_SPEECH_WARNING, path)
        unscored = TrialResult(0.0, 0.0, 0.0, "undecided", recording.length_s, "too_little_speech")
        return {
            enroll_id: model.score_recording(recording, profile, false_accept)
            if (profile := profiles[enroll_id])
            else unscored
            for enroll_id in enroll_ids_by_test[test_id]
        }

    results = dict(
        zip(enroll_ids_by_test, map_workers(score_test, enroll_ids_by_test), strict=True)
    )
    return [results[trial.test][trial.enroll] for trial in trials]


def build_profile(
    model: Model, paths: Sequence[Path], channel: int | None = None
) -> Profile | None:
    """Unlike enrolment, this accepts as little speech as a test needs, and checks nothing else."""
    parts = []
    for path in paths:
        with AudioFile(path, channel=channel) as file:
            parts.append(model.find_speech(read_trimmed_audio(model, file)).blocks)
        if sum(map(len, parts)) * BLOCK_S >= MAX_SPEECH_S:
            break
    if sum(map(len, parts)) < WARMUP_BLOCKS:
        _log.warning(_NO_SPEECH_WARNING, paths[0])
        return None
    return model.enroll_speech(parts, "claimant")


def read_trimmed_audio(model: Model, file: AudioFile) -> Audio:
    """`Model.trim` of a file, without holding the audio that it discards."""
    recorder = EnrollmentRecorder(model.detector, file.sample_rate)
    for samples in file:
        recorder.feed(samples)
        if recorder.is_full:
            break
    return recorder.get_audio()


def _resolve_ids(
    root: Path, locations: Mapping[str, str], allow_directories: bool
) -> Iterator[tuple[str, list[Path]]]:
    """Yield each id's files. An id is a path below `root`, with any audio suffix or with none."""
    if not root.is_dir():
        raise DataError(f"there is no directory {root}")
    indexes: dict[Path, dict[str, list[Path]]] = {}
    for name, location in locations.items():
        path = root / name.replace("\\", "/")
        if path.parent not in indexes:
            indexes[path.parent] = _index_directory(path.parent, allow_directories)
        index = indexes[path.parent]
        matches = [path] if path.is_file() else index.get(path.name, [])
        if not matches and path.suffix.lower() in AUDIO_SUFFIXES:  # CN-Celeb lists FLAC as .wav
            matches = index.get(path.stem, [])
        if len(matches) > 1:
            raise DataError(f"{location}: {name} could be {' or '.join(m.name for m in matches)}")
        files = [file for m in matches for file in (find_audio_files(m) if m.is_dir() else [m])]
        if not files:
            raise DataError(f"{location}: there is no recording {name} in {root}")
        yield name, files


def _index_directory(directory: Path, allow_directories: bool) -> dict[str, list[Path]]:
    """Map each entry's name and stem, in NFC, to the entries that have it."""
    index: dict[str, list[Path]] = {}
    for path in sorted(directory.iterdir()) if directory.is_dir() else ():
        names = {path.name, path.stem} if path.suffix.lower() in AUDIO_SUFFIXES else set()
        if path.is_dir():
            names = {path.name} if allow_directories else set()
        for name in names:
            index.setdefault(unicodedata.normalize("NFC", name), []).append(path)
    return index
