"""A diagonal Gaussian mixture: its best components for a frame, and its sufficient statistics."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles, Floats, Ints
from streamverify.common.kernels import fast_exp, fast_log, kernel
from streamverify.common.linear import Linear, allocate_outputs, apply_linear

_LOWEST_KEY, _HIGHEST_KEY = np.int32(-(2**31)), np.int32(2**31 - 1)
_BATCH_FRAMES = 8  # keeps the (frames, components) product in the CPU's first cache
_KEY_COLUMNS = 32


class GmmStats(NamedTuple):
    """Posterior-weighted sums over frames. Those of separate frames add up."""

    counts: Doubles  # (components,)
    sums: Doubles  # (components, features)
    squares: Doubles
    log_likelihood: float

    def plus(self, other: GmmStats) -> GmmStats:
        return GmmStats(*(a + b for a, b in zip(self, other, strict=True)))  # type: ignore[operator]


@dataclass(frozen=True)
class Mixture:
    weights: Floats  # (components,)
    means: Floats  # (components, features)
    variances: Floats

    @cached_property
    def precisions(self) -> Floats:
        return np.reciprocal(self.variances)

    @cached_property
    def log_peaks(self) -> Floats:
        """Each weighted component's log density at its own mean."""
        peaks = np.log(self.weights) - 0.5 * np.log(2 * np.pi * self.variances).sum(axis=1)
        return np.asarray(peaks, np.float32)

    @cached_property
    def _log_densities(self) -> Linear:
        """Maps [x, x^2] to every weighted component's log density at x."""
        linear = self.means * self.precisions
        constant = self.log_peaks - 0.5 * (linear * self.means).sum(axis=1)
        weights = np.hstack([linear, -0.5 * self.precisions]).T
        return Linear.from_weights(weights, constant, quantize=False)

    def with_means(self, means: Floats | Doubles) -> Mixture:
        return replace(self, means=means.astype(np.float32))

    def select_top_components(self, frames: Floats, top_n: int) -> tuple[Ints, Floats]:
        """Each frame's most likely components, best first, and their weighted log densities."""
        top_n = min(top_n, len(self.weights))
        components = np.empty((len(frames), top_n), np.int32)
        scores = np.empty((len(frames), top_n), np.float32)
        _select_top(frames, self._log_densities, len(self.weights), components, scores)
        return components, scores

    def compute_stats(self, frames: Floats, top_n: int) -> GmmStats:
        counts = np.zeros(len(self.weights))
        sums, squares = np.zeros((2, *self.means.shape))
        log_likelihood = _accumulate(
            frames, *self.select_top_components(frames, top_n), counts, sums, squares
        )
        return GmmStats(counts, sums, squares, log_likelihood)


@kernel
def _select_top(
    frames: Floats, log_densities: Linear, component_count: int, components: Ints, scores: Floats
) -> None:
    n = frames.shape[1]
    expanded = np.empty((_BATCH_FRAMES, 2 * n), np.float32)
    densities = allocate_outputs(log_densities, _BATCH_FRAMES)
    row_count = -(-component_count // _KEY_COLUMNS)
    keys = np.full((row_count + 1) * _KEY_COLUMNS, _LOWEST_KEY, np.int32)
    for start in range(0, len(frames), _BATCH_FRAMES):
        count = min(len(frames) - start, _BATCH_FRAMES)
        for t in range(count):
            frame, squares = frames[start + t], expanded[t, n:]
            for d in range(n):
                expanded[t, d], squares[d] = frame[d], frame[d] * frame[d]
        apply_linear(log_densities, expanded.reshape(-1), 2 * n, densities[:count])
        for t in range(count):
            _rank(densities[t, :component_count], keys, components[start + t], scores[start + t])


@kernel
def _rank(densities: Floats, keys: Ints, components: Ints, scores: Floats) -> None:
    """A tournament in two rounds: `keys` has rows of _KEY_COLUMNS, and a last row of their maxima.

    A key orders as its density does, but its lowest bits are the component's index. So densities
    within about one part in 10,000 of each other may be swapped.
    """
    index_bits = np.int32(1)
    while index_bits < densities.size - 1:
        index_bits = np.int32(2 * index_bits + 1)
    for k in range(densities.size):  # each step is cast, or numba would widen it to 64 bits
        bits = np.float32(densities[k]).view(np.int32)
        ordered = np.int32(bits ^ np.int32(np.int32(bits >> np.int32(31)) & _HIGHEST_KEY))
        keys[k] = np.int32(ordered & np.int32(~index_bits)) | np.int32(k)
    row_count, width = np.uintp(keys.size // _KEY_COLUMNS - 1), np.uintp(_KEY_COLUMNS)
    maxima = keys[keys.size - _KEY_COLUMNS :]
    for column in range(maxima.size):
        maxima[column] = _LOWEST_KEY
    for row in range(row_count):
        for column in range(np.uintp(maxima.size)):
            maxima[column] = max(maxima[column], keys[row * width + column])
    for rank in range(components.size):
        best = _LOWEST_KEY
        for column in range(maxima.size):
            best = max(best, maxima[column])
        component = np.uintp(best & index_bits)
        components[rank], scores[rank] = component, densities[component]
        keys[component], best = _LOWEST_KEY, _LOWEST_KEY
        for row in range(row_count):
            best = max(best, keys[row * width + component % width])
        maxima[component % width] = best


@kernel
def convert_to_posteriors(scores: Floats) -> np.float32:
    """Turn log densities into posteriors in place; returns the log of their sum."""
    best = scores[0]
    for i in range(scores.size):
        best = max(best, scores[i])
    total = np.float32(0)
    for i in range(scores.size):
        scores[i] = fast_exp(max(scores[i] - best, np.float32(-30)))  # no slow denormals later
        total += scores[i]
    for i in range(scores.size):
        scores[i] /= total
    return np.float32(best + fast_log(total))


@kernel
def _accumulate(
    frames: Floats,
    components: Ints,
    scores: Floats,
    counts: Doubles,
    sums: Doubles,
    squares: Doubles,
) -> float:
    log_likelihood = 0.0
    for t in range(frames.shape[0]):
        log_likelihood += float(convert_to_posteriors(scores[t]))
        for i in range(components.shape[1]):
            c, posterior = components[t, i], scores[t, i]
            counts[c] += posterior
            for d in range(frames.shape[1]):
                sums[c, d] += posterior * frames[t, d]
                squares[c, d] += posterior * frames[t, d] * frames[t, d]
    return log_likelihood
