"""Scoring the boundaries in a turn's latest speech as speaker changes, without any profile.

A change score is a calibrated function of the cosine similarity of the streaming encoder's
embeddings on either side. Both sides share a channel and a session, so this needs far less speech
than verification does.
"""

from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles, Floats
from streamverify.common.kernels import kernel
from streamverify.decision.conversation import ConversationParameters
from streamverify.features.grid import BLOCK_S, STEP_S
from streamverify.scoring.stats import EMBEDDING
from streamverify.scoring.streaming_encoder.plda import Plda, normalize_length

WINDOW_STEPS = round(3.0 / STEP_S)
_MIN_EARLIER_BLOCKS, _MIN_LATER_BLOCKS = round(1.0 / BLOCK_S), round(0.48 / BLOCK_S)
_FULL_BONUS_PAUSE_S = 1.5
_TYPICAL_BLOCKS, _AXIS_WEIGHT_EXPONENT = 40, 0.75


class Boundary(NamedTuple):
    score: float = 0.0
    later_block_count: int = 0
    later_step_count: int = 0  # 0 while the speech is too short to have a boundary


class BoundarySearch:
    """Keeps the embedding of each of the last WINDOW_STEPS steps, and the sum of all."""

    def __init__(self, plda: Plda, parameters: ConversationParameters) -> None:
        self._parameters, self._axis_weights = parameters, compute_axis_weights(plda)
        self._embeddings = np.zeros((WINDOW_STEPS, plda.size), np.float32)
        self._block_counts, self._bonuses = np.zeros(WINDOW_STEPS), np.zeros(WINDOW_STEPS)
        self._total = np.zeros(plda.size)
        self._row = self._block_count = 0

    def feed(self, block_stats: Floats, pause_s: float = 0.0) -> Boundary:
        """Take one step, which follows a pause of `pause_s`, and return the best boundary."""
        self._row = (self._row + 1) % WINDOW_STEPS
        self._block_count += len(block_stats)
        pause_fraction = min(pause_s / _FULL_BONUS_PAUSE_S, 1.0)
        self._bonuses[self._row] = self._parameters.change_pause_bonus * pause_fraction
        return Boundary._make(_find_best_boundary(
            block_stats, self._axis_weights, self._parameters.change_weight_matrix,
            self._block_count, self._row,
            self._embeddings, self._block_counts, self._bonuses, self._total,
        ))  # fmt: skip

    def rescore(self, boundary: Boundary, later_block_stats: Floats) -> float:
        """The latest boundary's score, from statistics of the later speech encoded by itself."""
        rows = (self._row - np.arange(boundary.later_step_count)) % WINDOW_STEPS
        earlier = (self._total - self._embeddings[rows].sum(axis=0)).astype(np.float32)
        later = later_block_stats[:, EMBEDDING:].sum(axis=0) * self._axis_weights
        return self._bonuses.item(rows[-1]) + compute_change_score(
            self._parameters.change_weight_matrix,
            float(normalize_length(earlier) @ normalize_length(later)),
            float(boundary.later_block_count),
            float(self._block_count - boundary.later_block_count),
        )


def compute_axis_weights(plda: Plda) -> Floats:
    """Weights that favour the axes on which short segments tell speakers apart."""
    speaker, session, noise = plda.variances
    speaker_fraction = speaker / (speaker + session + noise / _TYPICAL_BLOCKS)
    return np.asarray(speaker_fraction**_AXIS_WEIGHT_EXPONENT, np.float32)


@kernel
def compute_change_score(
    weights: Doubles, cosine: float, later_block_count: float, earlier_block_count: float
) -> float:
    """Roughly the log likelihood ratio of two speakers against one."""
    terms = (1.0, 1 / np.sqrt(later_block_count), 1 / np.sqrt(earlier_block_count))
    score = 0.0
    for j in range(3):
        score += (weights[0, j] + weights[1, j] * cosine) * terms[j]
    return score


@kernel
def _find_best_boundary(
    block_stats: Floats,
    axis_weights: Floats,
    weights: Doubles,
    total_count: int,
    row: int,
    embeddings: Floats,
    block_counts: Doubles,
    bonuses: Doubles,
    total: Doubles,
) -> tuple[float, int, int]:
    """Writes the step to `row` and adds it to `total`. Returns the fields of a Boundary."""
    size = axis_weights.size
    whole, later = np.empty(size, np.float32), np.zeros(size, np.float32)
    embeddings[row], block_counts[row] = 0, len(block_stats)
    for b in range(len(block_stats)):
        for d in range(size):
            embeddings[row, d] += block_stats[b, EMBEDDING + d] * axis_weights[d]
    for d in range(size):
        total[d] += embeddings[row, d]
        whole[d] = total[d]

    best_score, best_block_count, best_step_count, later_count = 0.0, 0, 0, 0.0
    for step_count in range(1, WINDOW_STEPS + 1):
        index = (row + 1 - step_count + WINDOW_STEPS) % WINDOW_STEPS
        embedding, later_count = embeddings[index], later_count + block_counts[index]
        if total_count - later_count < _MIN_EARLIER_BLOCKS:
            break
        product = earlier_square = later_square = np.float32(1e-12)
        for d in range(size):
            later[d] += embedding[d]
            earlier = whole[d] - later[d]
            product += earlier * later[d]
            earlier_square += earlier * earlier
            later_square += later[d] * later[d]
        if later_count < _MIN_LATER_BLOCKS:
            continue
        cosine = float(product / np.sqrt(earlier_square) / np.sqrt(later_square))
        score = compute_change_score(weights, cosine, later_count, total_count - later_count)
        score += bonuses[index]
        if not best_step_count or score > best_score:
            best_score, best_block_count, best_step_count = score, int(later_count), step_count
    return best_score, best_block_count, best_step_count
