"""Whether an accepted speaker is still the one talking.

The continuity score is the recent speech's log Bayes factor against the enrolment, plus its cosine
similarity to the earlier speech. That speech shares its channel, so it shows a new speaker sooner.
"""

from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles
from streamverify.common.kernels import kernel
from streamverify.decision.claim import Claim
from streamverify.decision.parameters import TunedParameters
from streamverify.features.grid import BLOCK_S
from streamverify.scoring.stats import BLOCK_COUNT, EMBEDDING

RECENT_BLOCKS = round(2.0 / BLOCK_S)


class Windows(NamedTuple):
    """Statistics of the recent speech and of all speech before it, one row per point in time."""

    recent: Doubles
    earlier: Doubles

    @classmethod
    def from_totals(cls, totals: Doubles) -> Windows:
        """`totals` has the running total after each block of a stream."""
        earlier = np.zeros_like(totals)
        earlier[RECENT_BLOCKS:] = totals[:-RECENT_BLOCKS]
        return cls(totals - earlier, earlier)

    def compute_similarity(self, parameters: TunedParameters) -> Doubles:
        """In units of `log_bf`; 0 without earlier speech or without a streaming encoder."""
        similarity = np.zeros(len(self.recent))
        weight, offset = float(parameters.similarity_weight), float(parameters.similarity_offset)
        _compute_similarity(self.recent, self.earlier, weight, offset, similarity)
        return similarity


class Continuity(NamedTuple):
    log_bf: Doubles  # of the recent speech
    score: Doubles

    @classmethod
    def from_windows(cls, claim: Claim, windows: Windows) -> Continuity:
        log_bf = claim.compute_log_bf(windows.recent)
        return cls(log_bf, log_bf + windows.compute_similarity(claim.parameters))


@kernel
def _compute_similarity(
    recent: Doubles, earlier: Doubles, weight: float, offset: float, similarity: Doubles
) -> None:
    for b in range(recent.shape[0]):
        product, recent_square, earlier_square = 0.0, 0.0, 0.0
        for d in range(EMBEDDING, recent.shape[1]):
            product += recent[b, d] * earlier[b, d]
            recent_square += recent[b, d] * recent[b, d]
            earlier_square += earlier[b, d] * earlier[b, d]
        if recent_square * earlier_square > 0:
            cosine = product / np.sqrt(recent_square * earlier_square)
            shrinkage = earlier[b, BLOCK_COUNT] / (earlier[b, BLOCK_COUNT] + RECENT_BLOCKS)
            similarity[b] = weight * shrinkage * (cosine - offset * np.sqrt(shrinkage))
