"""Tracking an accepted speaker, for as long as they talk."""

from collections import deque

import numpy as np

from streamverify.decision.continuity import RECENT_BLOCKS, Continuity, Windows
from streamverify.decision.sequential import MAX_ACCEPT_BLOCKS
from streamverify.engine.shortlist import CandidateAttempt
from streamverify.features.blocks import Blocks
from streamverify.model.model import Model
from streamverify.scoring.extractor import Features
from streamverify.scoring.pretrained_encoder.buffer import embed_speech

# A similar speaker can pass the recent window, and then becomes part of the earlier speech.
# Over a longer window, the enrolment alone rejects them.
_LONG_BLOCKS = 3 * RECENT_BLOCKS
# The minimum and maximum speech between two checks by a pretrained encoder, and what it embeds.
_MIN_CHECK_BLOCKS, _MAX_CHECK_BLOCKS = RECENT_BLOCKS, 2 * RECENT_BLOCKS
_MAX_EMBEDDED_BLOCKS = 3 * RECENT_BLOCKS // 2


class SpeakerTracker:
    def __init__(self, model: Model, speaker: CandidateAttempt, history: Features) -> None:
        self.profile, self.attempt = speaker
        self.log_bf = self.attempt.score.log_bf  # from now on, of the recent speech alone
        # The history is scored again for the totals at which the windows start.
        claim = self.attempt.claim = model.create_claim(self.attempt.band, self.profile)
        self._totals = deque([np.zeros_like(claim.total)], _LONG_BLOCKS + 1)
        self._totals.extend(claim.feed(history))
        self._posterior_block_count = len(history.block_stats)
        self._unchecked: list[Blocks] = []
        self._unchecked_count = 0
        self._deficit = 0.0

    def restart_stale_posteriors(self) -> None:
        """Call before extracting each step's features."""
        if self._posterior_block_count >= MAX_ACCEPT_BLOCKS:
            # Otherwise the target and background means converge, and log_bf tends to 0.
            self.attempt.claim.predictor.restart()
            self.attempt.pipeline.extractors[self.attempt.band].background.restart()
            self._posterior_block_count = 0

    def feed(self, blocks: Blocks, features: Features) -> bool:
        """Whether the acceptance still holds."""
        claim, totals = self.attempt.claim, self._totals
        assert claim.calibration  # or nobody would have been accepted
        self._posterior_block_count += len(blocks)
        totals.extend(claim.feed(features))
        starts = np.array([totals[max(len(totals) - 1 - RECENT_BLOCKS, 0)], totals[0]])
        continuity = Continuity.from_windows(claim, Windows(totals[-1] - starts, starts))
        self.log_bf, long_log_bf = continuity.log_bf.tolist()
        is_continuous = (
            continuity.score.item(0) >= claim.calibration.lapse_threshold
            and long_log_bf >= claim.parameters.long_window_lapse_threshold
        )
        if not (fusion := self.attempt.embedding_fusion):
            return is_continuous

        # With a pretrained encoder, the built-in scorers only decide how soon it runs.
        self._unchecked.append(blocks)
        self._unchecked_count += len(blocks)
        if self._unchecked_count < (_MAX_CHECK_BLOCKS if is_continuous else _MIN_CHECK_BLOCKS):
            self.log_bf = fusion.apply(self.log_bf)
            return True
        window_size = _MAX_EMBEDDED_BLOCKS if is_continuous else RECENT_BLOCKS
        self.log_bf = self.score_latest(Blocks.concatenate(self._unchecked)[-window_size:])
        self._unchecked, self._unchecked_count = [], 0
        # A CUSUM: one weak window is no reason to lapse, but several in a row are.
        parameters = claim.parameters.conversation
        self._deficit = min(self._deficit + parameters.recalibrate(self.log_bf, True), 0.0)
        return self._deficit >= parameters.pretrained_lapse_threshold

    def score_latest(self, blocks: Blocks) -> float:
        """The log_bf, by all of the profile's scorers, of the last `blocks` that were fed."""
        window = self._totals[-1] - self._totals[-1 - len(blocks)]
        log_bf: float = self.attempt.claim.compute_log_bf(window[None]).item()
        if not (fusion := self.attempt.embedding_fusion):
            return log_bf
        assert blocks.waveforms is not None
        fusion.update(embed_speech(fusion.model.encoder, blocks.waveforms), len(blocks))
        return fusion.apply(log_bf)

    def is_probable_speaker(self, latest_blocks: Blocks) -> bool:
        parameters, fusion = self.attempt.claim.parameters, self.attempt.embedding_fusion
        log_bf = self.score_latest(latest_blocks)
        return parameters.conversation.recalibrate(log_bf, fusion is not None) >= 0
