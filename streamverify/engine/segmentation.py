"""Deciding that the speaker has changed, and splitting a turn's speech there."""

from collections import deque
from itertools import islice
from typing import NamedTuple

from streamverify.common.arrays import Floats
from streamverify.decision.boundaries import WINDOW_STEPS, Boundary, BoundarySearch
from streamverify.decision.pretrained import PretrainedModel
from streamverify.engine.tracker import SpeakerTracker
from streamverify.features.band import Band
from streamverify.features.blocks import Blocks
from streamverify.features.grid import BLOCK_S
from streamverify.model.model import Model
from streamverify.scoring.extractor import extract_features
from streamverify.scoring.pipeline import FeaturePipeline
from streamverify.scoring.pretrained_encoder.buffer import embed_speech

# A boundary must still be the best after this much speech, or it would be located too early.
_CONFIRMATION_BLOCKS = round(1.0 / BLOCK_S)
_LONG_TURN_BLOCKS = round(10 / BLOCK_S)
_MIN_EMBEDDED_BLOCKS = round(1.28 / BLOCK_S)  # for a pretrained encoder
# Encoding the later speech again costs too much to do at every step.
_BUILTIN_INTERVAL_BLOCKS, _PRETRAINED_INTERVAL_BLOCKS = round(0.48 / BLOCK_S), round(0.8 / BLOCK_S)
_FIRST_PASS_WEIGHT, _FIRST_PASS_MARGIN = 1 / 3, 0.7


class Segment(NamedTuple):
    """Consecutive speech, and its span in the stream."""

    blocks: Blocks
    start_s: float
    end_s: float


class Split(NamedTuple):
    earlier_end_s: float
    later_speech: Segment


class Segmenter:
    """Keeps a turn's last few seconds of speech, which may belong to the next turn."""

    def __init__(self, model: Model, pipeline: FeaturePipeline, band: Band) -> None:
        self._model, self._pipeline, self.band = model, pipeline, band
        is_calibrated = model.pretrained and band in model.pretrained.calibrations
        self._pretrained = model.pretrained if is_calibrated else None
        self._parameters = model.parameters.conversation
        self._search = BoundarySearch(model.band_models[band].plda, self._parameters)
        self._segments: deque[Segment] = deque(maxlen=WINDOW_STEPS + 1)
        self._boundary = Boundary()
        self._next_check_count = 0

    @classmethod
    def from_pipeline(cls, model: Model, pipeline: FeaturePipeline) -> Segmenter | None:
        """None for a model without a streaming encoder. `pipeline` has passed its warm-up."""
        is_wide = pipeline.warmup.band == "wide" and "wide" in model.band_models
        band: Band = "wide" if is_wide else "narrow"
        return cls(model, pipeline, band) if model.band_models[band].encoder else None

    def feed(self, segment: Segment, block_stats: Floats) -> None:
        """Take the step that the pipeline has just admitted."""
        pause_s = segment.start_s - self._segments[-1].end_s if self._segments else 0.0
        self._segments.append(segment)
        self._boundary = self._search.feed(block_stats, pause_s)

    def detect_change(self, tracker: SpeakerTracker | None = None) -> bool:
        """Whether the best boundary is a speaker change. `tracker` has the accepted speaker."""
        if self._boundary.score < self._parameters.min_change_score:
            return False
        if self._pipeline.block_count < self._next_check_count:
            return False
        if self._pretrained and (tracker is None or tracker.attempt.embedding_fusion):
            return self._confirm_by_pretrained(self._pretrained, tracker)
        return self._confirm_by_builtin(tracker)

    def split_at_boundary(self) -> Split | None:
        """At the best boundary, if there is one."""
        if not (step_count := self._boundary.later_step_count):
            return None
        earlier, *later = islice(self._segments, len(self._segments) - step_count - 1, None)
        blocks = Blocks.concatenate([segment.blocks for segment in later])
        return Split(earlier.end_s, Segment(blocks, later[0].start_s, later[-1].end_s))

    def _begin_check(self, interval_blocks: int) -> Blocks:
        """Postpone the next check, and return the speech after the boundary."""
        self._next_check_count = self._pipeline.block_count + interval_blocks
        split = self.split_at_boundary()
        assert split
        return split.later_speech.blocks

    def _select_threshold(self, is_accepted: bool) -> float:
        if not is_accepted:
            return self._parameters.change_threshold
        if self._pipeline.block_count > _LONG_TURN_BLOCKS:
            return self._parameters.long_turn_change_threshold
        return self._parameters.accepted_change_threshold

    def _confirm_by_builtin(self, tracker: SpeakerTracker | None) -> bool:
        """The encoder's state retains the earlier speaker, so it encodes the later speech anew."""
        boundary, parameters = self._boundary, self._parameters
        threshold = self._select_threshold(is_accepted=tracker is not None)
        is_near = boundary.score >= threshold - _FIRST_PASS_MARGIN
        if boundary.later_block_count < _CONFIRMATION_BLOCKS or not is_near:
            return False
        later = self._begin_check(_BUILTIN_INTERVAL_BLOCKS)
        features = extract_features(self._model.band_models[self.band], later.log_mel)
        score = self._search.rescore(boundary, features.block_stats)
        score += _FIRST_PASS_WEIGHT * (boundary.score - score)
        if not tracker:
            return score >= threshold
        claim = self._model.create_claim(tracker.attempt.band, tracker.profile)
        if tracker.attempt.band != self.band:
            features = extract_features(claim.band_model, later.log_mel)
        log_bf = claim.compute_log_bf(claim.feed(features)[-1:]).item()
        score -= parameters.accepted_change_weight * parameters.recalibrate(log_bf, False)
        return score >= threshold

    def _confirm_by_pretrained(
        self, pretrained: PretrainedModel, tracker: SpeakerTracker | None
    ) -> bool:
        if self._boundary.later_block_count < _MIN_EMBEDDED_BLOCKS:
            return False
        later = self._begin_check(_PRETRAINED_INTERVAL_BLOCKS)
        if tracker:
            log_bf = tracker.score_latest(later)
        else:
            assert self._pipeline.embeddings and later.waveforms is not None
            # The embedding at a checkpoint has been computed already.
            earlier_count = self._pipeline.block_count - len(later)
            earlier_count = pretrained.find_checkpoint(earlier_count) or earlier_count
            log_bf = pretrained.calibrations[self.band].compute_log_bf(
                self._pipeline.embeddings.embed(earlier_count),
                earlier_count,
                embed_speech(pretrained.encoder, later.waveforms),
                len(later),
            )
        parameters = self._parameters
        log_bf = parameters.recalibrate(log_bf, is_pretrained=True)
        score = self._boundary.score - parameters.pretrained_change_weight * log_bf
        margin = self._select_threshold(tracker is not None) - parameters.change_threshold
        return score >= parameters.pretrained_change_threshold + margin
