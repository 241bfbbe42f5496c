"""Fitting on simulated scores, whose true likelihood ratio and error rates are known."""

from types import SimpleNamespace

import numpy as np
import pytest

from streamverify.calibration.conditions import Condition
from streamverify.calibration.fusion import fit_fusion
from streamverify.calibration.table import RateGroup
from streamverify.calibration.thresholds import ImpostorGroup, fit_accept_thresholds
from streamverify.decision.calibration import Thresholds
from streamverify.decision.fusion import Fusion
from streamverify.decision.parameters import TunedParameters
from streamverify.decision.sequential import ACCEPT, SequentialTest, compute_critical_thresholds
from streamverify.scoring.fusion_inputs import (
    INPUT_COUNT,
    QUALITY_MEASURE_COUNT,
    RANGED_MEASURE_COUNT,
    SCORE_COUNT,
)


def create_table(inputs, is_target, groups=()):
    """One scoring point for each trial."""
    indices = np.arange(len(inputs))
    return SimpleNamespace(
        trials=indices,
        inputs=inputs.astype("f"),
        is_target=is_target,
        row_counts=np.ones_like(indices),
        first_rows=indices,
        speaker_pairs=np.column_stack([indices, -1 - indices]).astype(str),
        conditions={Condition("all", 1): indices},
        find_rate_groups=lambda: list(groups),
    )


def test_fusion_kernel_equals_its_formula_and_is_capped_out_of_range():
    rng, size = np.random.default_rng(0), QUALITY_MEASURE_COUNT + 1
    shapes = (4, size), (SCORE_COUNT + 1, size + 4), SCORE_COUNT, (200, INPUT_COUNT)
    hidden, output, scales, inputs = (rng.normal(0, 0.5, shape).astype("f") for shape in shapes)
    fusion = Fusion(
        hidden, output, scales, np.outer([-1, 1], np.ones(RANGED_MEASURE_COUNT)).astype("f")
    )
    quality = np.c_[inputs[:, SCORE_COUNT:], np.ones(200)]
    outputs = np.c_[quality, np.maximum(quality @ hidden.T, 0)] @ output.T
    weights = np.logaddexp(0, outputs[:, :-1]) * scales
    expected = (weights * inputs[:, :SCORE_COUNT]).sum(axis=1) + outputs[:, -1]
    is_in_range = np.abs(quality[:, :RANGED_MEASURE_COUNT]).max(axis=1) <= 1
    assert 0.2 < is_in_range.mean() < 0.8
    np.testing.assert_array_equal(fusion.is_in_range(inputs), is_in_range)
    expected = np.where(is_in_range, expected, np.minimum(expected, 0))
    np.testing.assert_allclose(fusion.compute_log_bf(inputs), expected, atol=1e-4)


def test_fitting_recovers_a_known_likelihood_ratio():
    """Scores of N(+-1, 1), shifted by the square of a quality measure: the log ratio is 2 x."""
    rng, inputs = np.random.default_rng(0), np.zeros((20_000, INPUT_COUNT))
    is_target = np.arange(len(inputs)) % 2 == 0
    scores = rng.normal(np.where(is_target, 1, -1))
    inputs[:, SCORE_COUNT] = measures = rng.uniform(-1, 1, len(inputs))
    inputs[:, 0] = scores + measures**2
    table = create_table(inputs, is_target)
    assert np.abs(fit_fusion(table).compute_log_bf(table.inputs) - 2 * scores).mean() < 0.4


def test_balancing_brings_the_thresholds_of_two_conditions_together():
    """At equal likelihood ratios, the condition with weaker scores has fewer false accepts."""
    rng, inputs = np.random.default_rng(0), np.zeros((40_000, INPUT_COUNT))
    is_target, is_weak = rng.random((2, len(inputs))) < [[0.2], [0.5]]
    inputs[:, 0], inputs[:, SCORE_COUNT] = rng.normal(is_target * (2.4 - 1.6 * is_weak)), is_weak
    groups = [RateGroup("", np.flatnonzero(~is_target & (is_weak == x)), 1) for x in (0, 1)]

    def compute_threshold_difference(table):
        log_bfs = fit_fusion(table).compute_log_bf(table.inputs)
        return np.ptp([np.quantile(log_bfs[group.indices], 0.992) for group in groups])

    assert compute_threshold_difference(create_table(inputs, is_target)) > 0.8
    assert compute_threshold_difference(create_table(inputs, is_target, groups)) < 0.3


@pytest.mark.parametrize("rate_factor", [1, 0.5])
def test_rate_holds_for_an_impostor_who_stops_at_the_peak(rate_factor):
    rng, parameters, block_counts = (
        np.random.default_rng(0),
        TunedParameters(),
        np.arange(20, 200, 4),
    )

    def draw_log_bfs(count):
        """A similarity that persists, and noise that averages out."""
        noise = rng.normal(0, 3, (count, 200)).cumsum(axis=1)[:, block_counts] / block_counts
        return rng.normal(0, 1, (count, 1)) + noise

    critical = [
        compute_critical_thresholds(x, block_counts, parameters)[-1] for x in draw_log_bfs(6_000)
    ]
    pairs = [(f"a{i}", f"b{i}") for i in range(len(critical))]
    groups = [
        ImpostorGroup(np.array(critical), pairs, rate_factor),
        ImpostorGroup(np.array(critical) - 3, pairs),
    ]
    test = SequentialTest(Thresholds(*fit_accept_thresholds(groups, np.array([0.1]))), parameters)
    is_accepted = [
        any(
            test.evaluate(*step, is_final=True) == ACCEPT
            for step in zip(x, block_counts, strict=True)
        )
        for x in draw_log_bfs(6_000)
    ]
    assert 0.07 * rate_factor < np.mean(is_accepted) < 0.105 * rate_factor
