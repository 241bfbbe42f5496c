"""The directions in which channels move embeddings, and the metric in which they are measured."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Floats
from streamverify.scoring.streaming_encoder.plda import Plda

# The multiples of the channel covariance that the light and the strong whitening assume.
WHITENING_STRENGTHS = (3.0, 30.0)
_TYPICAL_BLOCK_COUNT = 100


class AxisWeights(NamedTuple):
    weights: Floats
    variances: Floats  # of a weighted unit-length embedding; their sum is 1


def compute_axis_weights(plda: Plda) -> AxisWeights:
    """Weights under which a dot product is the PLDA score's cross term, at a typical duration."""
    speaker, session, noise = plda.variances
    total = speaker + session + noise / _TYPICAL_BLOCK_COUNT
    squares = speaker / (total**2 - speaker**2)
    squares /= squares @ total
    return AxisWeights(np.sqrt(squares), squares * total)


@dataclass(frozen=True)
class ChannelSubspace:
    """Applied when scoring, so stored embeddings need no change when it is refitted."""

    basis: Floats  # (rank, embedding size): orthonormal rows, in the weighted space
    variance_ratios: Floats  # (rank,): of channels, to that of ordinary recordings

    @classmethod
    def create_empty(cls, plda: Plda) -> ChannelSubspace:
        return cls(np.empty((0, plda.size), np.float32), np.empty(0, np.float32))

    @cached_property
    def attenuations(self) -> Floats:
        """(WHITENING_STRENGTHS, rank): the fraction of power removed from each direction."""
        variances = 1 + np.outer(WHITENING_STRENGTHS, self.variance_ratios)
        return np.asarray(1 - 1 / variances, np.float32)
