"""Comparing a pretrained encoder's embeddings so that a shared channel counts for little."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles


class Projection(NamedTuple):
    vectors: Doubles  # whitened, of unit length
    # The cosine similarity that two different speakers are expected to have on each one's channel.
    channel_similarities: Doubles


@dataclass(frozen=True)
class Backend:
    mean: Doubles
    whitening: Doubles  # attenuates the directions in which channels move all speakers alike
    channel_regression: Doubles  # the intercept, then a weight for each dimension

    def project(self, embeddings: Doubles) -> Projection:
        """`embeddings` have any length, along the last axis."""
        centred = normalize_rows(embeddings) - self.mean
        similarities = self.channel_regression[0] + centred @ self.channel_regression[1:]
        return Projection(normalize_rows(centred @ self.whitening), similarities)


def normalize_rows(vectors: Doubles) -> Doubles:
    return np.asarray(vectors / (np.sqrt(np.vecdot(vectors, vectors))[..., None] + 1e-12))
