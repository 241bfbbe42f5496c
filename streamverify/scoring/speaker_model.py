"""A speaker's statistics in one band."""

from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles, Floats
from streamverify.scoring.band_model import BandModel
from streamverify.scoring.extractor import extract_features
from streamverify.scoring.gmm.bayes import Hyperparameters, Predictor
from streamverify.scoring.stats import BLOCK_COUNT

NO_EMBEDDING: Doubles = np.empty(0)


class Increment(NamedTuple):
    """Additive statistics of speech accepted after enrolment."""

    counts: Doubles
    sums: Doubles
    stats: Doubles
    embedding: Doubles = NO_EMBEDDING

    def add(self, other: Increment) -> Increment:
        return Increment(
            self.counts + other.counts,
            self.sums + other.sums,
            self.stats + other.stats,
            _add_embeddings(self.embedding, other.embedding),
        )

    def scale(self, factor: float) -> Increment:
        return Increment._make(array * factor for array in self)


class SpeakerModel(NamedTuple):
    posterior: Hyperparameters  # over the GMM's means
    stats: Doubles
    # The pretrained encoder's unit-length embedding times its block count, so that it adds.
    embedding: Doubles = NO_EMBEDDING
    adapted_fraction: float = 0.0  # of the speech

    @classmethod
    def from_speech(cls, band_model: BandModel, log_mel: Floats) -> SpeakerModel:
        features, prior = extract_features(band_model, log_mel), band_model.prior
        if band_model.settings.enrollment == "iterative":
            posterior = prior.adapt(band_model.ubm, features.frames, band_model.settings.top_n)
        else:
            predictor = Predictor(band_model.ubm, prior, frame_weight=1.0)
            predictor.feed(features.frames, features.components)
            posterior = predictor.posterior
        return cls(posterior, features.block_stats.sum(axis=0, dtype=float))

    def compute_increment(self, band_model: BandModel, log_mel: Floats) -> Increment:
        features = extract_features(band_model, log_mel)
        mixture = band_model.ubm.with_means(self.posterior.means)
        gmm_stats = mixture.compute_stats(features.frames, band_model.settings.top_n)
        stats = features.block_stats.sum(axis=0, dtype=float)
        return Increment(gmm_stats.counts, gmm_stats.sums, stats)

    def adapt(self, increment: Increment) -> SpeakerModel:
        stats = self.stats + increment.stats
        return SpeakerModel(
            self.posterior.update(increment.counts, increment.sums),
            stats,
            _add_embeddings(self.embedding, increment.embedding),
            increment.stats[BLOCK_COUNT] / stats[BLOCK_COUNT],
        )


def _add_embeddings(first: Doubles, second: Doubles) -> Doubles:
    """Speech that was accepted without the pretrained encoder has no embedding."""
    return first + second if first.size == second.size else max(first, second, key=len)
