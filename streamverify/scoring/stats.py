"""The sufficient statistics of speech, laid out in one row.

Rows add, so a running total, a recent window, an enrolment and an adaptation share one type.
"""

import numpy as np

from streamverify.common.arrays import Doubles, Floats
from streamverify.common.kernels import kernel
from streamverify.features.grid import BLOCK_FRAMES
from streamverify.features.spectrum import BAND_COUNT

GROUP_COUNT = 16  # of neighbouring bands, to describe the recording conditions
_GROUP_BANDS = BAND_COUNT // GROUP_COUNT

BLOCK_COUNT = 0  # how many blocks of speech
RAW_LOG_BF = 1  # the GMM's sum for one claimant; 0 until there is one
LEVELS = 2  # each group's level
SQUARES = LEVELS + GROUP_COUNT  # each group's squared level
EMBEDDING = SQUARES + GROUP_COUNT  # the streaming encoder's embedding, to the end of the row


def compute_block_stats(normalized: Floats, embeddings: Floats) -> Floats:
    block_stats = np.zeros((len(normalized), EMBEDDING + embeddings.shape[1]), np.float32)
    _compute_block_stats(normalized, embeddings, block_stats)
    return block_stats


def accumulate_stats(
    total: Doubles, block_stats: Floats, claimant: Floats, background: Floats
) -> Doubles:
    """The total after each block, given each frame's two log densities. Updates `total`."""
    totals = np.empty(block_stats.shape)
    _accumulate(total, block_stats, claimant, background, totals)
    return totals


@kernel
def _compute_block_stats(normalized: Floats, embeddings: Floats, block_stats: Floats) -> None:
    for b in range(normalized.shape[0]):
        block_stats[b, BLOCK_COUNT] = 1
        for group in range(GROUP_COUNT):
            level = np.float32(0)
            for t in range(BLOCK_FRAMES):
                for band in range(_GROUP_BANDS):
                    level += normalized[b, 0, t, group * _GROUP_BANDS + band]
            level /= np.float32(BLOCK_FRAMES * _GROUP_BANDS)
            block_stats[b, LEVELS + group], block_stats[b, SQUARES + group] = level, level * level
        for d in range(embeddings.shape[1]):
            block_stats[b, EMBEDDING + d] = embeddings[b, d]


@kernel
def _accumulate(
    total: Doubles, block_stats: Floats, claimant: Floats, background: Floats, totals: Doubles
) -> None:
    for b in range(block_stats.shape[0]):
        for t in range(b * BLOCK_FRAMES, (b + 1) * BLOCK_FRAMES):
            total[RAW_LOG_BF] += claimant[t] - background[t]
        for i in range(total.size):
            total[i] += block_stats[b, i]
            totals[b, i] = total[i]
