"""Fitting accept and reject thresholds to scored trials."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles
from streamverify.decision.calibration import MAX_FALSE_ACCEPT
from streamverify.errors import DataError

DEFAULT_RATE = 0.01
MIN_EXPECTED_ERRORS = 4  # a quantile with fewer trials beyond it is noise
MIN_IMPOSTOR_TRIALS = 1_000  # which support a rate of 1%
_RATES = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, MAX_FALSE_ACCEPT])
_CONFIDENCE, _RESAMPLE_COUNT = 0.65, 40
_FALSE_REJECT_RATE = 0.015


class ImpostorGroup(NamedTuple):
    """Impostor trials of one condition."""

    critical_thresholds: Doubles  # for each trial, the highest accept threshold that it passes
    speaker_pairs: Sequence[tuple[str, str]]
    rate_factor: float = 1.0  # the group's rate is held at this multiple of the requested one


def find_supported_rates(speaker_pairs: Sequence[tuple[str, str]]) -> Doubles:
    """A rate needs enough pairs of speakers, and enough trials, for its errors to be observed."""
    has_pairs = _RATES * len(set(speaker_pairs)) >= 0.4
    rates = _RATES.compress(has_pairs & (_RATES * len(speaker_pairs) >= 10))
    if not (rates.size and rates[0] <= 0.01):
        raise DataError("the recordings give too few impostor trials to support a rate of 1%")
    return rates


def fit_accept_thresholds(groups: Sequence[ImpostorGroup], rates: Doubles) -> Doubles:
    """For each rate, the highest threshold that any group, or all of them pooled, requires."""
    pooled = ImpostorGroup(
        np.concatenate([group.critical_thresholds for group in groups]),
        [pair for group in groups for pair in group.speaker_pairs],
    )
    thresholds = compute_upper_bounds(pooled, rates)
    for group in groups:
        is_measurable = rates * group.rate_factor * len(group.speaker_pairs) >= MIN_EXPECTED_ERRORS
        bounds = np.where(is_measurable, compute_upper_bounds(group, rates), -np.inf)
        thresholds = np.maximum(thresholds, bounds)
    return raise_low_rate_thresholds(np.maximum.accumulate(thresholds[::-1])[::-1], rates)


def raise_low_rate_thresholds(thresholds: Doubles, rates: Doubles) -> Doubles:
    """Few trials lie beyond rates under the default, so these rise at least as ln(1 / rate)."""
    extrapolated = np.interp(DEFAULT_RATE, rates, thresholds) + np.log(DEFAULT_RATE / rates)
    return np.where(rates < DEFAULT_RATE, np.maximum(thresholds, extrapolated), thresholds)


def fit_reject_threshold(min_log_bfs_by_condition: Sequence[Doubles]) -> float:
    """From each target trial's lowest `log_bf`."""
    return float(min(np.quantile(each, _FALSE_REJECT_RATE) for each in min_log_bfs_by_condition))


def compute_upper_bounds(group: ImpostorGroup, rates: Doubles) -> Doubles:
    """One-sided confidence bounds on the thresholds, from a bootstrap over speakers."""
    order = np.argsort(-group.critical_thresholds)
    speakers, indices = np.unique(group.speaker_pairs, return_inverse=True)
    targets, tests = indices.reshape(-1, 2)[order].T
    rng, resamples = np.random.default_rng(0), []
    for _ in range(_RESAMPLE_COUNT):
        draws = np.bincount(
            rng.integers(speakers.size, size=speakers.size), minlength=speakers.size
        )
        accepted = (draws[targets] * draws[tests]).cumsum()
        ranks = np.searchsorted(accepted, rates * group.rate_factor * accepted[-1])
        resamples.append(group.critical_thresholds[order[ranks]])
    return np.asarray(np.quantile(resamples, _CONFIDENCE, axis=0))
