"""One claimant's running evidence on one stream, from the built-in scorers."""

import numpy as np

from streamverify.common.arrays import Bools, Doubles
from streamverify.decision.calibration import Calibration
from streamverify.decision.parameters import TunedParameters
from streamverify.features.grid import BLOCK_FRAMES
from streamverify.scoring.band_model import BandModel
from streamverify.scoring.extractor import Features
from streamverify.scoring.fusion_inputs import (
    QUALITY_MEASURE_NAMES,
    SCORE_COUNT,
    EnrollmentStats,
    InputExtractor,
)
from streamverify.scoring.speaker_model import SpeakerModel
from streamverify.scoring.stats import BLOCK_COUNT, RAW_LOG_BF, accumulate_stats
from streamverify.scoring.streaming_encoder.subspace import ChannelSubspace


class Claim:
    def __init__(
        self,
        band_model: BandModel,
        speaker_model: SpeakerModel,
        calibration: Calibration | None,
        parameters: TunedParameters,
    ) -> None:
        self.band_model, self.speaker_model = band_model, speaker_model
        self.calibration, self.parameters = calibration, parameters
        self.predictor = band_model.create_predictor(speaker_model.posterior)
        self.total = np.zeros(speaker_model.stats.size)
        self.enrollment = EnrollmentStats.from_speaker_model(band_model, speaker_model)
        self._gmm_offset = parameters.adaptation_cost * speaker_model.adapted_fraction
        self._log_bf_offset = parameters.adaptation_log_bf_cost * speaker_model.adapted_fraction
        self._extractor = InputExtractor(
            band_model,
            calibration.subspace if calibration else ChannelSubspace.create_empty(band_model.plda),
            parameters.mean_level_array,
            self.enrollment,
            self._gmm_offset,
        )

    def feed(self, features: Features) -> Doubles:
        """The stream's total statistics after each new block."""
        claimant = self.predictor.feed(features.frames, features.components)
        return accumulate_stats(self.total, features.block_stats, claimant, features.background)

    def compute_log_bf(self, totals: Doubles) -> Doubles:
        """At most 0 outside the calibrated range. Without a calibration, the GMM's raw sum."""
        if self.calibration is None:
            return totals[:, RAW_LOG_BF]
        inputs = self._extractor.compute_inputs(totals)
        log_bf = self.calibration.fusion.compute_log_bf(inputs)
        if bound := self.calibration.format_1_bound:
            per_frame = totals[:, RAW_LOG_BF] / (totals[:, BLOCK_COUNT] * BLOCK_FRAMES)
            log_bf = np.minimum(log_bf, bound.compute_log_bf(inputs, per_frame - self._gmm_offset))
        return log_bf - self._log_bf_offset

    def is_in_range(self, totals: Doubles) -> Bools:
        """Whether calibration covered both the enrolment and each row of test statistics."""
        if self.calibration is None:
            return np.ones(len(totals), np.bool_)
        return self.calibration.fusion.is_in_range(self._extractor.compute_inputs(totals))

    def is_enrollment_in_range(self) -> bool:
        measures = self._extractor.enrollment_measures
        return not self.calibration or self.calibration.fusion.is_enrollment_in_range(measures)

    def compute_quality_measures(self) -> dict[str, float]:
        measures = self._extractor.compute_inputs(self.total[None])[0, SCORE_COUNT:]
        return dict(zip(QUALITY_MEASURE_NAMES, measures.tolist(), strict=True))
