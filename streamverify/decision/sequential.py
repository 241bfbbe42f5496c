"""The sequential test: accept or reject as soon as the evidence suffices."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles
from streamverify.decision.calibration import Thresholds
from streamverify.decision.parameters import TunedParameters
from streamverify.events import Verdict
from streamverify.features.grid import BLOCK_S
from streamverify.features.warmup import UTTERANCE_BLOCKS

# The accept threshold is fitted on, and so holds for, this span of an attempt's speech.
MIN_ACCEPT_BLOCKS, MAX_ACCEPT_BLOCKS = UTTERANCE_BLOCKS, round(30 / BLOCK_S)
_MIN_INCONCLUSIVE_BLOCKS = 2 * MIN_ACCEPT_BLOCKS


class Outcome(NamedTuple):
    verdict: Verdict
    reason: str


ACCEPT, REJECT = Outcome("accept", "match"), Outcome("reject", "mismatch")
OUT_OF_RANGE = Outcome("undecided", "out_of_range")


class SequentialTest(NamedTuple):
    """The one decision rule, for live scoring, batch scoring and calibration."""

    thresholds: Thresholds
    parameters: TunedParameters

    def evaluate(self, log_bf: float, block_count: int, is_final: bool = False) -> Outcome | None:
        """None while the evidence does not decide. `is_final`: the speech has ended by itself."""
        if block_count < MIN_ACCEPT_BLOCKS:
            return None
        if block_count > MAX_ACCEPT_BLOCKS:
            return self.explain_undecided(block_count)
        if log_bf >= (
            self.compute_final_accept(block_count) if is_final else self.thresholds.accept
        ):
            return ACCEPT
        return REJECT if log_bf <= self.thresholds.reject else None

    def compute_final_accept(self, block_count: int) -> float:
        """The lower accept threshold of the final decision."""
        offset = self.parameters.compute_final_offset(block_count)
        return max(self.thresholds.accept - offset, self.thresholds.reject)

    def explain_undecided(self, block_count: int) -> Outcome:
        if self.thresholds.accept == math.inf:
            return Outcome("undecided", "uncalibrated")
        is_short = block_count < _MIN_INCONCLUSIVE_BLOCKS
        return Outcome("undecided", "too_little_speech" if is_short else "inconclusive")


def explain_unscored(has_speech: bool) -> Outcome:
    """The outcome of a stream in which no speech passed the warm-up."""
    return Outcome("undecided", "too_little_speech" if has_speech else "no_speech")


def compute_critical_thresholds(
    log_bfs: Doubles, block_counts: Iterable[int], parameters: TunedParameters
) -> Doubles:
    """For each step, the highest accept threshold that an attempt ending there would pass.

    A speaker who watches the score may stop at any earlier step, and get the final offset there.
    """
    offsets = [parameters.compute_final_offset(count) for count in block_counts]
    return np.asarray(np.maximum.accumulate(log_bfs + offsets))
