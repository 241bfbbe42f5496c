"""A calibration corpus in memory, with each speaker's likely impostors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from rich.progress import track

from streamverify.common.arrays import Floats
from streamverify.common.parallel import map_threads
from streamverify.errors import DataError
from streamverify.evaluation.corpus import Recording, group_by
from streamverify.features.band import Band, detect_band
from streamverify.features.grid import BLOCK_S, SAMPLE_RATE
from streamverify.model.enrollment import MIN_SPEECH_S
from streamverify.model.model import Model
from streamverify.scoring.speaker_model import SpeakerModel
from streamverify.scoring.stats import EMBEDDING
from streamverify.scoring.streaming_encoder.plda import normalize_length

MIN_SPEAKERS, MIN_MULTI_SESSION_SPEAKERS = 20, 10
_MAX_SESSIONS_PER_SPEAKER, _MAX_SESSIONS_PER_EQUIPMENT = 4, 240
_SIMILARITY_BLOCKS = 500


class Session(NamedTuple):
    speaker: str
    equipment: str
    band: Band
    samples: Floats
    impostors: frozenset[str] = frozenset()  # speakers of the same equipment


class _DecodedSession(NamedTuple):
    session: Session
    sex: str
    embedding: Floats


def read_sessions(
    corpus: Sequence[Recording], model: Model, max_session_s: int = 150
) -> list[Session]:
    """Impostors are of the speaker's sex or, where that is not given, the most similar half."""
    selected = [
        files
        for recordings in group_by(corpus, lambda recording: recording.equipment).values()
        for files in _select_sessions(recordings)
    ]
    _require_speakers([files[0].speaker for files in selected])
    results = map_threads(
        lambda files: _decode_session(files, model, max_session_s * SAMPLE_RATE), selected
    )
    decoded = list(filter(None, track(results, "Reading", len(selected))))
    _require_speakers([each.session.speaker for each in decoded])
    sessions = []
    for group in group_by(decoded, lambda each: each.session.equipment).values():
        impostors = _find_impostors(group_by(group, lambda each: each.session.speaker))
        sessions += [s._replace(impostors=impostors[s.speaker]) for s, _, _ in group]
    return sessions


def _select_sessions(recordings: Sequence[Recording]) -> list[list[Recording]]:
    """Each speaker's largest sessions. Speakers with several, who give target trials, go first."""
    speakers = [
        sorted(
            group_by(files, lambda recording: recording.session).values(),
            key=lambda files: -sum(file.path.stat().st_size for file in files),
        )[:_MAX_SESSIONS_PER_SPEAKER]
        for files in group_by(recordings, lambda recording: recording.speaker).values()
    ]
    speakers.sort(key=lambda sessions: len(sessions) < 2)
    return [files for sessions in speakers for files in sessions][:_MAX_SESSIONS_PER_EQUIPMENT]


def _require_speakers(speaker_of_each_session: list[str]) -> None:
    session_counts = Counter(speaker_of_each_session)
    multi_session_count = sum(count > 1 for count in session_counts.values())
    if len(session_counts) < MIN_SPEAKERS or multi_session_count < MIN_MULTI_SESSION_SPEAKERS:
        raise DataError(
            f"calibration needs the speech of {MIN_SPEAKERS} speakers, "
            f"{MIN_MULTI_SESSION_SPEAKERS} of them in two or more sessions; "
            f"this has {len(session_counts)} and {multi_session_count}"
        )


def _decode_session(
    files: Sequence[Recording], model: Model, max_samples: int
) -> _DecodedSession | None:
    parts: list[Floats] = []
    for file in files:
        if sum(map(len, parts)) < max_samples:
            parts.append(file.read())
    samples = np.concatenate(parts)[:max_samples].copy()
    log_mel = model.analyze([samples], SAMPLE_RATE).blocks.log_mel
    if len(log_mel) * BLOCK_S < MIN_SPEECH_S:
        return None
    session = Session(files[0].speaker, files[0].equipment, detect_band(log_mel), samples)
    return _DecodedSession(session, files[0].sex, _embed_speech(model, log_mel))


def _embed_speech(model: Model, log_mel: Floats) -> Floats:
    """The streaming encoder's embedding or, without an encoder, the GMM's supervector."""
    band_model = model.band_models["narrow"]
    speaker_model = SpeakerModel.from_speech(band_model, log_mel[:_SIMILARITY_BLOCKS])
    if band_model.encoder:
        return normalize_length(speaker_model.stats[EMBEDDING:].astype(np.float32))
    ubm = band_model.ubm
    scales = np.sqrt(ubm.weights[:, None] * ubm.precisions)
    return normalize_length(((speaker_model.posterior.means - ubm.means) * scales).ravel())


def _find_impostors(speakers: Mapping[str, list[_DecodedSession]]) -> dict[str, frozenset[str]]:
    names, sexes = np.array(list(speakers)), np.array([each[0].sex for each in speakers.values()])
    means = np.array([np.mean([s.embedding for s in each], axis=0) for each in speakers.values()])
    embeddings = normalize_length(means - means.mean(axis=0))
    impostors = {}
    for name, sex, similarities in zip(speakers, sexes, embeddings @ embeddings.T, strict=True):
        is_likely = sexes == sex if sex else similarities >= np.median(similarities)
        impostors[name] = frozenset(names[is_likely].tolist()) - {name}
    return impostors
