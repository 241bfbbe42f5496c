"""Fitting the fusion: logistic regression, reweighted until one threshold suits every condition."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from streamverify.calibration.table import RateGroup, TrialTable
from streamverify.calibration.thresholds import (
    MIN_EXPECTED_ERRORS,
    ImpostorGroup,
    compute_upper_bounds,
)
from streamverify.common.arrays import Bools, Doubles, Floats
from streamverify.decision.fusion import Fusion
from streamverify.scoring.fusion_inputs import (
    COORDINATE_COUNT,
    QUALITY_MEASURE_COUNT,
    RANGED_MEASURE_COUNT,
    SCORE_COUNT,
)

_HIDDEN_SIZE = 32
_TARGET_PRIOR, _SAMPLED_TARGET_FRACTION = 0.05, 0.3
_BATCH_SIZE, _EPOCH_COUNT, _EPOCH_STEPS = 512, 10, 300
_LEARNING_RATE, _WEIGHT_DECAY = 0.015, 6e-5
# In standard deviations. Without it, the quality measures identify the few calibration speakers.
_INPUT_NOISE = np.repeat([0.15, 0.5], [QUALITY_MEASURE_COUNT - COORDINATE_COUNT, COORDINATE_COUNT])
# After each epoch, a group whose threshold for _BALANCED_RATE is above the others' gains weight.
_BALANCED_RATE, _BALANCING_STEP, _LOG_WEIGHT_RANGE = 0.01, 0.6, (-2.5, 4.0)
_BALANCING_TRIALS, _BALANCING_STRIDE = 8_000, 4  # of each group, and in scoring points
_RANGE_QUANTILE, _RANGE_MARGIN = 0.0005, 0.75  # the margin is in standard deviations


def fit_fusion(table: TrialTable, seed: int = 0) -> Fusion:
    rng = np.random.default_rng(seed)
    network = _Network(table.inputs[rng.integers(len(table.inputs), size=100_000)], rng)
    probabilities = np.zeros(len(table.trials))
    for condition, indices in table.conditions.items():
        for is_target in (True, False):
            selected = indices[table.is_target[indices] == is_target]
            fraction = _SAMPLED_TARGET_FRACTION if is_target else 1 - _SAMPLED_TARGET_FRACTION
            probabilities[selected] = condition.weight * fraction / max(selected.size, 1)
    probabilities /= probabilities.sum()
    class_weights = np.where(
        table.is_target,
        _TARGET_PRIOR / probabilities[table.is_target].sum(),
        (1 - _TARGET_PRIOR) / probabilities[~table.is_target].sum(),
    )
    all_groups = table.find_rate_groups()
    groups = [
        group._replace(indices=rng.permutation(group.indices)[:_BALANCING_TRIALS])
        for group in all_groups
    ]
    log_weights, weights = np.zeros(len(groups)), class_weights.copy()
    for epoch in range(_EPOCH_COUNT):
        batches = rng.choice(weights.size, (_EPOCH_STEPS, _BATCH_SIZE), p=probabilities)
        for step, trials in enumerate(batches, epoch * _EPOCH_STEPS):
            rows = table.first_rows[trials] + _draw_points(table.row_counts[trials], rng)
            learning_rate = _LEARNING_RATE * (1 - step / (_EPOCH_COUNT * _EPOCH_STEPS))
            network.update(
                table.inputs[rows], table.is_target[trials], weights[trials], learning_rate
            )
        excesses = _compute_threshold_excesses(network.export(), table, groups)
        log_weights = (log_weights + _BALANCING_STEP * excesses).clip(*_LOG_WEIGHT_RANGE)
        for group, log_weight in zip(all_groups, log_weights, strict=True):
            weights[group.indices] = class_weights[group.indices] * np.exp(log_weight)
    return network.export()


def _draw_points(row_counts: np.ndarray, rng: Generator) -> np.ndarray:
    return np.asarray(rng.random(row_counts.size) * row_counts, int)


def _compute_threshold_excesses(
    fusion: Fusion, table: TrialTable, groups: Sequence[RateGroup]
) -> Doubles:
    """How far each group's own threshold lies above the mean; 0 for groups that are too small."""
    thresholds = np.full(len(groups), np.nan)
    for i, (_, indices, rate_factor) in enumerate(groups):
        if indices.size * _BALANCED_RATE * rate_factor >= MIN_EXPECTED_ERRORS:
            counts = -(-table.row_counts[indices] // _BALANCING_STRIDE)
            starts = counts.cumsum() - counts
            points = (np.arange(counts.sum()) - np.repeat(starts, counts)) * _BALANCING_STRIDE
            rows = np.repeat(table.first_rows[indices], counts) + points
            peaks = np.maximum.reduceat(fusion.compute_log_bf(table.inputs[rows]), starts)
            group = ImpostorGroup(peaks, table.speaker_pairs[indices].tolist(), rate_factor)
            thresholds[i] = compute_upper_bounds(group, np.array([_BALANCED_RATE])).item()
    is_known = np.isfinite(thresholds)
    return np.where(is_known, thresholds - thresholds[is_known].sum() / max(is_known.sum(), 1), 0)


class _Network:
    """A Fusion on standardized inputs, trained with Adam."""

    def __init__(self, sample: Floats, rng: Generator) -> None:
        self._means = sample[:, SCORE_COUNT:].mean(axis=0, dtype=float)
        deviations = sample.std(axis=0, dtype=float)
        scales = np.where(deviations > 1e-4, 1 / (deviations + 1e-12), 0)  # 0 without an encoder
        self._score_scales, self._scales = np.split(scales, [SCORE_COUNT])
        ranged = slice(SCORE_COUNT, SCORE_COUNT + RANGED_MEASURE_COUNT)
        margins = np.outer([-1, 1], _RANGE_MARGIN * deviations[ranged] + 1e-3)
        quantiles = [_RANGE_QUANTILE, 1 - _RANGE_QUANTILE]
        self._limits = np.quantile(sample[:, ranged], quantiles, axis=0) + margins

        input_size = QUALITY_MEASURE_COUNT + 1
        hidden = rng.normal(0, 0.5 / np.sqrt(input_size), (_HIDDEN_SIZE, input_size))
        self._weights = [hidden, np.zeros((SCORE_COUNT + 1, input_size + _HIDDEN_SIZE))]
        self._moments = [np.zeros((2, *weights.shape)) for weights in self._weights]
        self._step_count, self._rng = 0, rng

    def update(self, inputs: Floats, is_target: Bools, weights: Doubles, rate: float) -> None:
        self._step_count += 1
        gradients = self._compute_gradients(inputs, is_target, weights)
        for values, gradient, (first, second) in zip(
            self._weights, gradients, self._moments, strict=True
        ):
            decay = _WEIGHT_DECAY * 2 * values
            decay[:, QUALITY_MEASURE_COUNT] = 0  # the biases
            gradient += decay
            first += 0.1 * (gradient - first)
            second += 0.001 * (gradient**2 - second)
            correction = np.sqrt(1 - 0.999**self._step_count) / (1 - 0.9**self._step_count)
            values -= rate * correction * first / (np.sqrt(second) + 1e-9)

    def _compute_gradients(
        self, inputs: Floats, is_target: Bools, weights: Doubles
    ) -> list[Doubles]:
        """Of the weighted cross-entropy at the _TARGET_PRIOR."""
        hidden_weights, output_weights = self._weights
        scores, ones = inputs[:, :SCORE_COUNT] * self._score_scales, np.ones((len(inputs), 1))
        measures = (inputs[:, SCORE_COUNT:] - self._means) * self._scales
        measures += _INPUT_NOISE * self._rng.standard_normal(measures.shape) * (self._scales > 0)
        quality = np.hstack([measures, ones])
        hidden = np.maximum(quality @ hidden_weights.T, 0)
        units = np.hstack([quality, hidden])
        outputs = units @ output_weights.T
        log_odds = (np.logaddexp(0, outputs[:, :-1]) * scores).sum(axis=1) + outputs[:, -1]
        log_odds += np.log(_TARGET_PRIOR / (1 - _TARGET_PRIOR))
        errors = weights * (_compute_sigmoid(log_odds) - is_target) / len(inputs)
        output_errors = errors[:, None] * np.hstack(
            [_compute_sigmoid(outputs[:, :-1]) * scores, ones]
        )
        hidden_errors = output_errors @ output_weights[:, quality.shape[1] :] * (hidden > 0)
        return [hidden_errors.T @ quality, output_errors.T @ units]

    def export(self) -> Fusion:
        """With the standardization folded into the weights."""
        hidden, output = (weights.copy() for weights in self._weights)
        for weights in (hidden, output):
            weights[:, :QUALITY_MEASURE_COUNT] *= self._scales
            weights[:, QUALITY_MEASURE_COUNT] -= weights[:, :QUALITY_MEASURE_COUNT] @ self._means
        arrays = hidden, output, self._score_scales, self._limits
        return Fusion(*(np.ascontiguousarray(array, np.float32) for array in arrays))


def _compute_sigmoid(values: Doubles) -> Doubles:
    return np.asarray((1 + np.tanh(values / 2)) / 2)
