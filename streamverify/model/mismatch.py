"""Comparing the voices within an enrolment's speech."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamverify.common.arrays import Bools, Floats
from streamverify.decision.boundaries import compute_axis_weights
from streamverify.features.band import Band, detect_band
from streamverify.features.blocks import Blocks, Steps
from streamverify.model.clustering import split_into_two_speakers
from streamverify.scoring.extractor import extract_features
from streamverify.scoring.pipeline import AnalyzedRecording
from streamverify.scoring.stats import EMBEDDING

if TYPE_CHECKING:
    from streamverify.model.model import Model

_SEGMENT_BLOCKS, _MIN_RUN_SEGMENTS = 12, 3  # a second speaker is found from about 1.5 s


class SecondSpeaker(NamedTuple):
    """The part of a recording that is most likely to be another speaker's."""

    score: float  # the two parts' change score, less their log_bf against each other
    mask: Bools  # for each block


def find_second_speaker(model: Model, blocks: Blocks) -> SecondSpeaker:
    nobody = SecondSpeaker(-math.inf, np.zeros(len(blocks), bool))
    segment_count, parameters = len(blocks) // _SEGMENT_BLOCKS, model.parameters.conversation
    if segment_count < 2 * _MIN_RUN_SEGMENTS or not _can_cluster(model):
        return nobody
    starts = np.arange(segment_count) * _SEGMENT_BLOCKS
    block_counts = np.diff(starts, append=len(blocks))
    embeddings = np.add.reduceat(_embed(model, _select_band(model, [blocks]), blocks), starts)
    partition = split_into_two_speakers(
        embeddings, block_counts.astype(float), _MIN_RUN_SEGMENTS, parameters
    )
    if partition.change_score < parameters.min_change_score:
        return nobody
    mask = partition.is_minority.repeat(block_counts)
    log_bf = _compare_speech(model, [blocks[~mask]], [blocks[mask]])
    return SecondSpeaker(partition.change_score - log_bf, mask)


def find_mismatched_recordings(model: Model, parts: dict[int, Blocks]) -> list[int]:
    """The keys of the recordings that are of another speaker than most of the speech.

    Sessions differ more than a change score expects, so log_bf alone decides.
    """
    if len(parts) < 2 or not _can_cluster(model):
        return []
    band, parameters = _select_band(model, list(parts.values())), model.parameters.conversation
    embeddings = np.array([_embed(model, band, blocks).sum(axis=0) for blocks in parts.values()])
    block_counts = np.array([len(blocks) for blocks in parts.values()], float)
    partition = split_into_two_speakers(embeddings, block_counts, 1, parameters)
    minority = list(compress(parts, partition.is_minority))
    majority = [blocks for index, blocks in parts.items() if index not in minority]
    log_bf = _compare_speech(model, majority, [parts[index] for index in minority])
    # The more recordings, the lower the score that the worst split of one speaker gets.
    return minority if log_bf < parameters.mismatch_threshold - math.log(len(parts) / 2) else []


def detect_mismatch(model: Model, enrolled: Sequence[Blocks], added: Sequence[Blocks]) -> bool:
    if not _is_calibrated(model):
        return False
    threshold = model.parameters.conversation.mismatch_threshold
    return _compare_speech(model, enrolled, added) < threshold


def _is_calibrated(model: Model) -> bool:
    return all(map(model.get_calibration, model.band_models))


def _can_cluster(model: Model) -> bool:
    return _is_calibrated(model) and model.band_models["narrow"].encoder is not None


def _compare_speech(model: Model, reference: Sequence[Blocks], test: Sequence[Blocks]) -> float:
    """The recalibrated log_bf of the `test` speech against a profile of the `reference` speech."""
    profile, blocks = model.enroll_speech(reference, "reference"), Blocks.concatenate(test)
    recording = AnalyzedRecording(model.create_pipeline(), [Steps(0, [len(blocks)], blocks)])
    log_bf = model.score_recording(recording, profile).log_bf
    return model.parameters.conversation.recalibrate(log_bf, model.pretrained is not None)


def _select_band(model: Model, parts: Sequence[Blocks]) -> Band:
    is_wide = all(detect_band(blocks.log_mel) == "wide" for blocks in parts)
    return "wide" if is_wide and "wide" in model.band_models else "narrow"


def _embed(model: Model, band: Band, blocks: Blocks) -> Floats:
    band_model = model.band_models[band]
    block_stats = extract_features(band_model, blocks.log_mel).block_stats
    return block_stats[:, EMBEDDING:] * compute_axis_weights(band_model.plda)
