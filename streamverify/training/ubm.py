"""Training a universal background model by EM, and adapting context models from it."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from streamverify.common.arrays import Floats
from streamverify.common.parallel import map_threads
from streamverify.errors import DataError
from streamverify.scoring.gmm.mixture import GmmStats, Mixture
from streamverify.training.disk_array import DiskArray

_TOP_N = 10
_BATCH_FRAMES = 8_192
_VARIANCE_FLOOR = 0.01  # of the overall variance
_MIN_FRAMES_PER_COMPONENT = 20
_GROWTH_PASSES = 4
_GROWTH_FRAMES_PER_COMPONENT = 500


Frames = Floats | DiskArray


def _split_batches(frames: Frames) -> Iterator[Floats]:
    return (frames[start : start + _BATCH_FRAMES] for start in range(0, len(frames), _BATCH_FRAMES))


def accumulate_stats(mixture: Mixture, frames: Frames) -> GmmStats:
    """The E step, on all cores."""
    parts = map_threads(
        lambda batch: mixture.compute_stats(batch.copy(), _TOP_N), _split_batches(frames)
    )
    return reduce(GmmStats.plus, parts)


def run_em_pass(mixture: Mixture, frames: Frames) -> Mixture:
    # One frame's worth of the old model leaves a component without frames unchanged.
    return _reestimate(mixture, accumulate_stats(mixture, frames), relevance=1.0)


def train_ubm(
    frames: Frames,
    component_count: int,
    pass_count: int,
    rng: np.random.Generator,
    on_pass: Callable[[], None] = lambda: None,
) -> Mixture:
    """Grow the mixture by splitting, on a sample of the frames, then refine it on them all."""
    if len(frames) < _MIN_FRAMES_PER_COMPONENT * component_count:
        raise DataError(
            f"{len(frames) / 100:.0f} s of speech is too little for {component_count} components"
        )
    stride = max(len(frames) // (_GROWTH_FRAMES_PER_COMPONENT * component_count), 1)
    sample = np.concatenate([batch[::stride].copy() for batch in _split_batches(frames)])
    ones = np.ones((1, sample.shape[1]), np.float32)
    mixture = Mixture(np.ones(1, np.float32), 0 * ones, ones)
    while True:
        stride = max(len(sample) // (_GROWTH_FRAMES_PER_COMPONENT * len(mixture.weights)), 1)
        for _ in range(_GROWTH_PASSES):
            mixture = run_em_pass(mixture, sample[::stride])
        if len(mixture.weights) == component_count:
            break
        mixture = _split_components(mixture, component_count - len(mixture.weights), rng)
    for _ in range(pass_count):
        mixture = run_em_pass(mixture, frames)
        on_pass()
    return mixture


def adapt_context(root: Mixture, frames: Frames, relevance: float) -> Mixture:
    """MAP adaptation of means and variances (section 3.3 of the paper)."""
    adapted = _reestimate(root, accumulate_stats(root, frames), relevance)
    return Mixture(root.weights, adapted.means, adapted.variances)


def _reestimate(old: Mixture, statistics: GmmStats, relevance: float) -> Mixture:
    counts = statistics.counts + relevance
    weights = counts / counts.sum()
    means = (statistics.sums + relevance * old.means) / counts[:, None]
    squares = (statistics.squares + relevance * (old.variances + old.means**2)) / counts[:, None]
    floor = _VARIANCE_FLOOR * (weights @ squares - (weights @ means) ** 2)
    variances = np.maximum(squares - means**2, floor)
    return Mixture(*(array.astype(np.float32) for array in (weights, means, variances)))


def _split_components(mixture: Mixture, max_count: int, rng: np.random.Generator) -> Mixture:
    widest = np.argsort(-mixture.weights * mixture.variances.sum(axis=1))[:max_count]
    perturbation = 0.2 * np.sqrt(mixture.variances[widest])
    perturbation *= rng.choice([-1, 1], perturbation.shape)
    weights, means = mixture.weights.copy(), mixture.means.copy()
    weights[widest] /= 2
    means[widest] -= perturbation
    return Mixture(
        np.concatenate([weights, weights[widest]]),
        np.concatenate([means, means[widest] + 2 * perturbation]),
        np.concatenate([mixture.variances, mixture.variances[widest]]),
    )
