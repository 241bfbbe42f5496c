"""Fitting a pretrained encoder's whitening, and its estimate of what a channel adds to scores."""

import numpy as np

from streamverify.calibration.pretrained_table import EmbeddingTable, Indices
from streamverify.common.arrays import Doubles
from streamverify.scoring.pretrained_encoder.backend import Backend, normalize_rows

# The channel covariance's trace, relative to the identity's. More costs accuracy on calls.
_WHITENING_STRENGTH = 0.6
_RIDGE = 4.0


def fit_backend(table: EmbeddingTable) -> Backend:
    table = table.select(table.is_whole)
    mean, size = table.vectors.mean(axis=0), table.vectors.shape[1]
    centred = table.vectors - mean
    cells = table.groups * (table.speakers.max() + 1) + table.speakers
    impostor_counts = _sum_over_impostors(np.ones((len(cells), 1)), table.groups, cells)
    # Each group has the same weight, since it has one channel however many speakers share it.
    weights = (impostor_counts > 0) / np.bincount(table.groups)[table.groups, None]
    impostor_counts = np.maximum(impostor_counts, 1)

    # What different speakers of one group have in common, beyond their own means, is its channel.
    residuals = (
        centred
        - _sum_by(centred, table.speakers) / np.bincount(table.speakers)[table.speakers, None]
    )
    covariance = (weights * residuals).T @ (
        _sum_over_impostors(residuals, table.groups, cells) / impostor_counts
    )
    variances, axes = np.linalg.eigh(covariance + covariance.T)
    variances = np.maximum(variances, 0)
    whitening = axes / np.sqrt(1 + _WHITENING_STRENGTH * variances / (variances.mean() + 1e-12))

    directions = normalize_rows(centred)
    similarities = np.vecdot(
        directions, _sum_over_impostors(directions, table.groups, cells) / impostor_counts
    )
    inputs = np.c_[np.ones(len(centred)), centred]
    weighted = inputs * np.sqrt(weights) / np.sqrt(weights).mean()
    penalty = np.diag([0, *[_RIDGE] * size])
    regression = np.linalg.solve(weighted.T @ inputs + penalty, weighted.T @ similarities)
    return Backend(mean, np.ascontiguousarray(whitening), regression)


def _sum_by(values: Doubles, keys: Indices) -> Doubles:
    """For each row, the sum of the rows with its key."""
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(values[np.argsort(keys)], counts.cumsum() - counts)
    return np.asarray(sums[inverse])


def _sum_over_impostors(values: Doubles, groups: Indices, cells: Indices) -> Doubles:
    """For each row, the sum of its group's rows of other speakers."""
    return _sum_by(values, groups) - _sum_by(values, cells)
