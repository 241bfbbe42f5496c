"""Fitting the directions in which channels move the streaming encoder's embeddings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from rich.progress import track

from streamverify.augmentation.augmenter import Augmentation, Augmenter
from streamverify.augmentation.signals import choose, draw_excerpt
from streamverify.calibration.trials import Trial
from streamverify.common.arrays import Doubles, Floats
from streamverify.common.parallel import map_threads
from streamverify.decision.sequential import MIN_ACCEPT_BLOCKS
from streamverify.evaluation.corpus import group_by
from streamverify.features.band import Band
from streamverify.features.grid import SAMPLE_RATE
from streamverify.model.model import Model
from streamverify.scoring.stats import EMBEDDING
from streamverify.scoring.streaming_encoder.plda import Plda, normalize_length
from streamverify.scoring.streaming_encoder.subspace import ChannelSubspace, compute_axis_weights

_RANK = 64
_EXCERPT_SAMPLES, _EXCERPTS_PER_CHANNEL = 9 * SAMPLE_RATE // 2, 6
# Relative to the covariance of the offset that a channel adds to all speakers.
_INTERACTION_WEIGHT, _EQUIPMENT_WEIGHT = 0.1, 0.1

type ChannelCovariances = dict[Band, Doubles]


class _Excerpt(NamedTuple):
    samples: Floats
    embeddings: dict[Band, Floats]


def estimate_channel_covariances(
    model: Model, cohort: Sequence[Floats], augmenter: Augmenter, channel_count: int, seed: int
) -> ChannelCovariances:
    """From excerpts of the `cohort`'s recordings, before and after each random channel."""
    covariances = {band: np.zeros((m.plda.size,) * 2) for band, m in model.band_models.items()}
    if not model.band_models["narrow"].encoder:
        return covariances
    rng = np.random.default_rng(seed)
    samples = [
        draw_excerpt(choose(cohort, rng), _EXCERPT_SAMPLES, rng) for _ in range(channel_count)
    ]
    embedded = map_threads(lambda each: _embed_excerpt(model, each), samples)
    excerpts = [_Excerpt(*each) for each in zip(samples, embedded, strict=True) if each[1]]

    def measure_offsets(rng: Generator) -> dict[Band, list[Floats]]:
        is_home = rng.random() < 0.2
        channel: Augmentation = (augmenter.draw_home if is_home else augmenter.draw_unusual)(rng)
        offsets: dict[Band, list[Floats]] = {band: [] for band in covariances}
        for index in rng.permutation(len(excerpts))[:_EXCERPTS_PER_CHANNEL]:
            excerpt = excerpts[index]
            for band, embedding in _embed_excerpt(
                model, channel.apply(excerpt.samples, rng)
            ).items():
                offsets[band].append(embedding - excerpt.embeddings[band])
        return offsets

    results = map_threads(measure_offsets, rng.spawn(channel_count))
    for offsets in track(results, "Measuring channels", channel_count):
        for band, rows in offsets.items():
            if (count := len(rows)) > 1:
                total, scatter = np.sum(rows, axis=0), np.transpose(rows) @ np.array(rows)
                shared = (np.outer(total, total) - scatter) / (count * (count - 1))  # unbiased
                interaction = scatter / count - shared
                covariances[band] += (shared + _INTERACTION_WEIGHT * interaction) / channel_count
    return covariances


def _embed_excerpt(model: Model, samples: Floats) -> dict[Band, Floats]:
    recording = model.analyze([samples], SAMPLE_RATE)
    if len(recording.blocks) < MIN_ACCEPT_BLOCKS:
        return {}
    return {
        band: normalize_length(recording.get_features(band).block_stats[:, EMBEDDING:].sum(axis=0))
        for band in model.band_models
    }


def fit_subspace(plda: Plda, covariance: Doubles, trials: Sequence[Trial]) -> ChannelSubspace:
    """The mean embedding of each real equipment in `trials` counts as a channel's offset too."""
    recorded = [trial for trial in trials if trial.condition.is_shared_equipment]
    for group in group_by(recorded, lambda trial: trial.condition).values():
        embeddings = np.array([trial.test_stats[-1, EMBEDDING:] for trial in group])
        mean = normalize_length(embeddings).mean(axis=0)
        covariance = covariance + _EQUIPMENT_WEIGHT * np.outer(mean, mean)
    weights, variances = compute_axis_weights(plda)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance * np.outer(weights, weights))
    basis = eigenvectors.T[::-1][:_RANK]
    ratios = eigenvalues[::-1][:_RANK].clip(0) / (basis**2 @ variances)
    return ChannelSubspace(np.ascontiguousarray(basis, np.float32), ratios.astype(np.float32))
