"""Fusing a pretrained encoder's score, taken at checkpoints, with the built-in log Bayes factor."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles
from streamverify.decision.calibration import ThresholdTable
from streamverify.features.band import Band
from streamverify.scoring.pretrained_encoder.backend import Backend, Projection
from streamverify.scoring.pretrained_encoder.network import PretrainedEncoder
from streamverify.scoring.speaker_model import SpeakerModel
from streamverify.scoring.stats import BLOCK_COUNT

TERM_NAMES = (
    "bias",
    "score",
    "test_inverse_sqrt_duration",
    "enrollment_inverse_sqrt_duration",
    "score_by_test_inverse_sqrt_duration",
    "score_by_enrollment_inverse_sqrt_duration",
    "channel_similarity",
    "channel_similarity_squared",
    "score_by_channel_similarity",
)


class Comparison(NamedTuple):
    """Of an enrolment and a test. Each field is a number, or an array with one for each trial."""

    score: Any
    channel_similarity: Any
    enrollment_block_count: Any
    test_block_count: Any

    @classmethod
    def from_projections(
        cls,
        enrollment: Projection,
        enrollment_block_count: Any,
        test: Projection,
        test_block_count: Any,
    ) -> Comparison:
        score = np.vecdot(enrollment.vectors, test.vectors)
        similarity = (enrollment.channel_similarities + test.channel_similarities) / 2
        return cls(score, similarity, enrollment_block_count, test_block_count)

    def compute_terms(self) -> Doubles:
        """The last axis has TERM_NAMES."""
        score, channel = self.score, self.channel_similarity
        test, enrollment = self.test_block_count**-0.5, self.enrollment_block_count**-0.5
        terms = [score * 0 + 1, score, test, enrollment, score * test, score * enrollment]
        return np.array([*terms, channel, channel * channel, score * channel]).T


@dataclass(frozen=True)
class PretrainedCalibration:
    """In one band, log_bf = weights @ terms + builtin_weight * the built-in log_bf."""

    backend: Backend
    weights: Doubles
    builtin_weight: float
    # Before the first checkpoint, log_bf is the built-in one times one of these, by its sign.
    early_positive_weight: float
    early_negative_weight: float
    max_channel_similarity: float  # the calibrated range
    table: ThresholdTable

    def project(self, embeddings: Doubles) -> Doubles:
        """Whitened unit-length vectors, whose dot product is the encoder's score."""
        return self.backend.project(embeddings).vectors

    def compute_log_bf(
        self, first: Doubles, first_block_count: float, second: Doubles, second_block_count: float
    ) -> float:
        """From two embeddings alone, without the built-in scorers."""
        comparison = Comparison.from_projections(
            self.backend.project(first),
            first_block_count,
            self.backend.project(second),
            second_block_count,
        )
        return float(comparison.compute_terms() @ self.weights)


@dataclass(frozen=True)
class PretrainedModel:
    encoder: PretrainedEncoder
    checkpoints: tuple[int, ...]  # in blocks of speech, increasing
    calibrations: Mapping[Band, PretrainedCalibration]

    def find_checkpoint(self, block_count: int) -> int:
        """The last checkpoint that `block_count` has reached, or 0."""
        index = bisect_right(self.checkpoints, block_count)
        return self.checkpoints[index - 1] if index else 0


class EmbeddingFusion:
    """One claimant's `log_bf` as a function of the built-in one, which each embedding sets anew."""

    def __init__(self, model: PretrainedModel, band: Band, speaker_model: SpeakerModel) -> None:
        self.model, self.calibration = model, model.calibrations[band]
        self.block_count = 0  # behind the last embedding
        self.is_in_range = True
        self._enrollment = self.calibration.backend.project(speaker_model.embedding)
        # Calibration enrols from one session, so adaptation must not count as a longer one.
        self._enrolled_count = speaker_model.stats[BLOCK_COUNT] * (
            1 - speaker_model.adapted_fraction
        )
        self._offset = 0.0

    def update(self, embedding: Doubles, block_count: int) -> None:
        test = self.calibration.backend.project(embedding)
        comparison = Comparison.from_projections(
            self._enrollment, self._enrolled_count, test, block_count
        )
        self._offset = float(comparison.compute_terms() @ self.calibration.weights)
        self.is_in_range = comparison.channel_similarity <= self.calibration.max_channel_similarity
        self.block_count = block_count

    def apply(self, builtin_log_bf: float) -> float:
        """At most 0 outside the calibrated range."""
        calibration = self.calibration
        if not self.block_count:
            is_positive = builtin_log_bf > 0
            weight = (
                calibration.early_positive_weight
                if is_positive
                else calibration.early_negative_weight
            )
            return weight * builtin_log_bf
        log_bf = self._offset + calibration.builtin_weight * builtin_log_bf
        return log_bf if self.is_in_range else min(log_bf, 0.0)
