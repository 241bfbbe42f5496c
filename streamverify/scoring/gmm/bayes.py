"""The paper's incremental Bayesian predictive density for a GMM (Eq. 11-17)."""

from dataclasses import dataclass

import numpy as np

from streamverify.common.arrays import Doubles, Floats, Ints
from streamverify.common.kernels import fast_log, kernel
from streamverify.scoring.gmm.mixture import Mixture, convert_to_posteriors

_FIXED_MEAN_COUNT = 1e30
_MAP_ITERATIONS = 3


@dataclass(frozen=True)
class Hyperparameters:
    """A Gaussian over each component's mean, with the component's variance / count."""

    means: Floats  # (components, features): m
    counts: Doubles  # (components,): tau, the relevance factor plus the frames seen

    @classmethod
    def from_ubm(cls, ubm: Mixture, relevance: float) -> Hyperparameters:
        return cls(ubm.means, np.full(len(ubm.weights), float(relevance)))

    def update(self, counts: Doubles, sums: Doubles) -> Hyperparameters:
        """Eq. 16 and 17 for many frames at once, which is MAP adaptation."""
        total = self.counts + counts
        means = (self.counts[:, None] * self.means + sums) / total[:, None]
        return Hyperparameters(means.astype(np.float32), total)

    def adapt(self, ubm: Mixture, frames: Floats, top_n: int) -> Hyperparameters:
        """Iterative MAP adaptation: each pass aligns the frames with the last pass's means."""
        posterior = self
        for _ in range(_MAP_ITERATIONS):
            stats = ubm.with_means(posterior.means).compute_stats(frames, top_n)
            posterior = self.update(stats.counts, stats.sums)
        return posterior

    def fix_means(self) -> Hyperparameters:
        """The same means with zero variance. The Bayes factor then reduces to the ELLR (Eq. 7)."""
        return Hyperparameters(self.means, np.full_like(self.counts, _FIXED_MEAN_COUNT))


class Predictor:
    """Predicts each frame from those before it, then updates the posterior with it.

    `frame_weight` below 1 slows the update, since neighbouring frames are far from independent.
    """

    def __init__(self, ubm: Mixture, start: Hyperparameters, frame_weight: float) -> None:
        self._ubm, self._start, self._frame_weight = ubm, start, np.float32(frame_weight)
        self.restart()

    def restart(self) -> None:
        self.posterior = Hyperparameters(self._start.means.copy(), self._start.counts.copy())

    def feed(self, frames: Floats, components: Ints) -> Floats:
        """Each frame's log predictive density over its top-N `components` (Eq. 14)."""
        densities = np.empty(len(frames), np.float32)
        ubm, posterior = self._ubm, self.posterior
        scratch = np.empty((3, components.shape[1]), np.float32)
        _predict_and_update(
            frames, components, ubm.log_peaks, ubm.precisions,
            posterior.means, posterior.counts, self._frame_weight, scratch, densities,
        )  # fmt: skip
        return densities

    def compute_movement(self) -> Floats:
        """How far each mean has moved since the start, in standard deviations."""
        squared = (self.posterior.means - self._start.means) ** 2 * self._ubm.precisions
        return np.asarray(np.sqrt(squared.sum(axis=1)), np.float32)


@kernel
def _predict_and_update(
    frames: Floats,
    components: Ints,
    log_peaks: Floats,
    precisions: Floats,
    means: Floats,
    counts: Doubles,
    frame_weight: np.float32,
    scratch: Floats,
    densities: Floats,
) -> None:
    feature_count, top_n = frames.shape[1], components.shape[1]
    scores, distances, taus = scratch[0], scratch[1], scratch[2]
    for t in range(frames.shape[0]):
        for i in range(top_n):
            c = np.uint32(components[t, i])
            distance = np.float32(0)
            for d in range(feature_count):
                residual = frames[t, d] - means[c, d]
                distance += residual * residual * precisions[c, d]
            scores[i], distances[i], taus[i] = log_peaks[c], distance, counts[c]
        for i in range(top_n):  # Eq. 15: the mean's variance widens each variance by 1 / tau
            shrink = taus[i] / (taus[i] + np.float32(1))
            log_scale = np.float32(feature_count) * fast_log(shrink)
            scores[i] += np.float32(0.5) * (log_scale - shrink * distances[i])
        densities[t] = convert_to_posteriors(scores)
        for i in range(top_n):
            c = np.uint32(components[t, i])
            responsibility = frame_weight * scores[i]
            counts[c] += responsibility  # Eq. 16
            rate = responsibility / (taus[i] + responsibility)
            for d in range(feature_count):  # Eq. 17
                means[c, d] += rate * (frames[t, d] - means[c, d])
