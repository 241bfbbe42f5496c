"""Building profiles: from speech, from those of another model, or at random."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from streamverify.common.arrays import Doubles
from streamverify.errors import ModelError
from streamverify.features.band import Band, detect_band
from streamverify.features.blocks import Blocks
from streamverify.features.grid import BLOCK_FRAMES, BLOCK_S
from streamverify.features.spectrum import BAND_COUNT
from streamverify.model.digests import GMM, PRETRAINED_ENCODER, STREAMING_ENCODER
from streamverify.model.enrollment import MIN_SPEECH_S, Audio
from streamverify.model.profile import Profile
from streamverify.scoring.extractor import extract_features
from streamverify.scoring.pretrained_encoder.buffer import embed_speech
from streamverify.scoring.speaker_model import NO_EMBEDDING, SpeakerModel
from streamverify.scoring.stats import BLOCK_COUNT, EMBEDDING

if TYPE_CHECKING:
    from streamverify.model.model import Model


def build_profile(model: Model, parts: Sequence[Blocks], name: str) -> Profile:
    """The wide band takes the wide-band parts alone; the narrow band takes them all."""
    parts = [part for part in parts if len(part)]
    parts = parts or [Blocks(np.zeros((1, BLOCK_FRAMES, BAND_COUNT), np.float32))]
    embeddings = [embed_blocks(model, part) for part in parts]
    indices: dict[Band, list[int]] = {"narrow": list(range(len(parts)))}
    wide = [i for i, part in enumerate(parts) if detect_band(part.log_mel) == "wide"]
    wide_s = sum(len(parts[i]) for i in wide) * BLOCK_S
    if "wide" in model.band_models and (len(wide) == len(parts) or wide_s >= MIN_SPEECH_S):
        indices["wide"] = wide
    enrolled = {}
    for band, selected in indices.items():
        log_mel = np.concatenate([parts[i].log_mel for i in selected])
        speaker_model = SpeakerModel.from_speech(model.band_models[band], log_mel)
        embedding = np.sum([embeddings[i] for i in selected], axis=0)
        enrolled[band] = speaker_model._replace(embedding=embedding)
    scorer_digests = dict(model.scorer_digests)
    if not embeddings[0].size:
        scorer_digests.pop(PRETRAINED_ENCODER, None)
    return Profile(name, model.digest, scorer_digests, enrolled)


def embed_blocks(model: Model, blocks: Blocks) -> Doubles:
    """The pretrained encoder's additive embedding, if the model has that encoder."""
    if model.pretrained is None or blocks.waveforms is None:
        return NO_EMBEDDING
    return embed_speech(model.pretrained.encoder, blocks.waveforms)


def compute_embedding(model: Model, blocks: Blocks) -> Doubles:
    """In the model's widest band for every recording, so that any two are comparable."""
    band: Band = "wide" if "wide" in model.band_models else "narrow"
    if model.pretrained:
        calibration = next(iter(model.pretrained.calibrations.values()))
        return calibration.project(embed_blocks(model, blocks))
    features = extract_features(model.band_models[band], blocks.log_mel)
    return np.asarray(features.block_stats[:, EMBEDDING:].sum(axis=0, dtype=float))


def resolve_profile(
    model: Model,
    name: str,
    stored: Sequence[Profile],
    load_recordings: Callable[[], Sequence[Audio]],
) -> Profile:
    # The sort is stable, so among equals the newest comes first.
    usable = sorted(
        (profile for profile in stored if GMM not in model.get_missing_scorers(profile)),
        key=lambda profile: (
            len(model.get_missing_scorers(profile)),
            profile.model_digest != model.digest,
        ),
    )
    best = usable[0] if usable else None
    missing = model.get_missing_scorers(best) if best else [GMM]
    if missing and (recordings := load_recordings()):
        rebuilt = model.enroll_recordings([], name=name, accepted_before=recordings)
        return _transfer_adaptation(best, rebuilt, missing) if best else rebuilt
    if best is None or STREAMING_ENCODER in missing:
        raise ModelError(
            f"{name} was enrolled without audio under another model; use that model, or enrol again"
        )
    model.check_profile(best)
    return best


def _transfer_adaptation(source: Profile, target: Profile, missing: list[str]) -> Profile:
    """Keep the adaptation of each scorer that did not change."""
    increments = {}
    for band in source.adapted.keys() & target.enrolled.keys():
        increment = source.adapted[band]._replace(embedding=NO_EMBEDDING)
        if STREAMING_ENCODER in missing:  # keep the duration, and leave the mean embedding as it is
            stats = target.enrolled[band].stats
            increment = increment._replace(
                stats=stats * increment.stats[BLOCK_COUNT] / stats[BLOCK_COUNT]
            )
        increments[band] = increment
    return target.with_adaptation(increments)
