"""From scores and quality measures to a calibrated log Bayes factor."""

from dataclasses import dataclass

import numpy as np

from streamverify.common.arrays import Bools, Doubles, Floats
from streamverify.common.kernels import fast_exp, fast_log, kernel
from streamverify.scoring.fusion_inputs import SCORE_COUNT, TEST_MEASURE_NAMES


@dataclass(frozen=True)
class Fusion:
    """log_bf = offset + the sum of weight * score, with all weights positive.

    A network with one hidden ReLU layer computes the weights and the offset from the quality
    measures alone, so a higher score never lowers `log_bf`.
    """

    hidden_weights: Floats  # (hidden units, quality measures + 1); the last column is the bias
    # (scores + 1, quality measures + 1 + hidden units); the last row gives the offset
    output_weights: Floats
    score_scales: Floats
    # (2, measures of one recording): the calibrated range, outside which `log_bf` is at most 0
    limits: Floats

    def compute_log_bf(self, inputs: Floats) -> Doubles:
        log_bf = np.empty(len(inputs))
        _fuse(
            inputs, self.hidden_weights, self.output_weights, self.score_scales, self.limits, log_bf
        )
        return log_bf

    def is_in_range(self, inputs: Floats) -> Bools:
        measures = inputs[:, SCORE_COUNT : SCORE_COUNT + self.limits.shape[1]]
        return np.asarray(((self.limits[0] <= measures) & (measures <= self.limits[1])).all(axis=1))

    def is_enrollment_in_range(self, enrollment_measures: Floats) -> bool:
        return _is_within(enrollment_measures, self.limits[:, len(TEST_MEASURE_NAMES) :].copy())


@kernel
def _is_within(measures: Floats, limits: Floats) -> bool:
    for i in range(limits.shape[1]):  # noqa: SIM110 - numba has no generator expressions
        if not limits[0, i] <= measures[i] <= limits[1, i]:
            return False
    return True


@kernel
def _fuse(
    inputs: Floats,
    hidden_weights: Floats,
    output_weights: Floats,
    score_scales: Floats,
    limits: Floats,
    log_bf: Doubles,
) -> None:
    first_hidden = hidden_weights.shape[1]
    units = np.ones(output_weights.shape[1], np.float32)
    for b in range(inputs.shape[0]):
        for i in range(first_hidden - 1):
            units[i] = inputs[b, SCORE_COUNT + i]
        for j in range(hidden_weights.shape[0]):
            activation = np.float32(0)
            for i in range(first_hidden):
                activation += hidden_weights[j, i] * units[i]
            units[first_hidden + j] = max(activation, np.float32(0))
        total = np.float32(0)
        for j in range(SCORE_COUNT + 1):
            output = np.float32(0)
            for i in range(units.size):
                output += output_weights[j, i] * units[i]
            if j < SCORE_COUNT:
                softplus = max(output, np.float32(0)) + fast_log(1 + fast_exp(-abs(output)))
                output = np.float32(softplus) * score_scales[j] * inputs[b, j]
            total += output
        log_bf[b] = total if _is_within(units, limits) else np.minimum(total, 0)
