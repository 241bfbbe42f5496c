"""Fitting a pretrained encoder's fusion and thresholds, and measuring them on other speakers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from streamverify.calibration.pretrained_backend import fit_backend
from streamverify.calibration.pretrained_table import EmbeddingTable, Indices, LookTable
from streamverify.calibration.pretrained_trials import CONDITIONS
from streamverify.calibration.thresholds import (
    DEFAULT_RATE,
    MIN_IMPOSTOR_TRIALS,
    ImpostorGroup,
    fit_accept_thresholds,
)
from streamverify.common.arrays import Bools, Doubles
from streamverify.decision.calibration import ThresholdTable
from streamverify.decision.pretrained import TERM_NAMES, Comparison, PretrainedCalibration
from streamverify.errors import DataError
from streamverify.evaluation.metrics import Detection
from streamverify.features.band import Band
from streamverify.model.model import Model
from streamverify.scoring.pretrained_encoder.backend import Backend, Projection

FOLD_COUNT = 5
_TARGET_PRIOR, _RIDGE, _NEWTON_STEPS = 0.01, 1e-8, 60
_RANGE_QUANTILE = 0.995
# The corpus may be the one that calibrated the built-in scorers, which then make too few errors.
_MAX_BUILTIN_WEIGHT, _ACCEPT_MARGIN = 0.25, 0.2
# Impostors' scores have a longer tail where channel_similarity is high than the regression implies.
_CHANNEL_PENALTY = 3.0
# Real callers share more than simulated ones do, and a corpus of read speech cannot show it.
_NARROW_BAND_MARGIN = 0.6  # above the wide band's accept thresholds, at least
_EARLY_RATE_FACTOR = 0.2  # of the rate, for the built-in scorers before the first checkpoint
_MAX_REJECT_THRESHOLD = -2.5  # most trials are short, and more speech recovers from a low score
# Of the target trials that would be accepted: before the first checkpoint, and after it.
_EARLY_FALSE_REJECT_RATE, _FALSE_REJECT_RATE = 0.004, 0.006

type Calibrations = Mapping[Band, PretrainedCalibration]


class Fold(NamedTuple):
    """Two of the FOLD_COUNT sets of speakers, which may be the same one."""

    first: int
    second: int

    @classmethod
    def list_all(cls) -> list[Fold]:
        return [cls(*pair) for pair in combinations_with_replacement(range(FOLD_COUNT), 2)]

    def excludes(self, speakers: Indices) -> Bools:
        return ~np.isin(speakers % FOLD_COUNT, self)

    def covers(self, looks: LookTable) -> Bools:
        """Each trial is in exactly one fold."""
        pairs = np.sort(np.c_[looks.target_speakers, looks.test_speakers] % FOLD_COUNT, axis=1)
        return np.asarray((pairs == self).all(axis=1))


class ErrorRates(NamedTuple):
    condition: str
    eer: float
    builtin_eer: float
    impostors_accepted: float
    claimants_accepted: float


class _TrialScores(NamedTuple):
    critical_thresholds: Doubles  # the highest accept threshold that each trial passes
    final_log_bfs: Doubles


def fit_calibrations(
    model: Model, embeddings: EmbeddingTable, looks: LookTable, held_out: Fold | None = None
) -> Calibrations:
    """`model` has the built-in calibration. Nothing is fitted on the speakers of `held_out`."""
    is_used = (
        held_out.excludes(embeddings.speakers)
        if held_out
        else np.ones(len(embeddings.speakers), bool)
    )
    looks = looks.select(is_used[looks.enrollments] & is_used[looks.tests])
    # A backend flatters the speakers that it was fitted on, so each trial gets one without its own.
    comparison = Comparison._make(np.empty((len(Comparison._fields), len(looks.trials))))
    for fold in Fold.list_all():
        if (is_covered := fold.covers(looks)).any():
            backend = fit_backend(embeddings.select(is_used & fold.excludes(embeddings.speakers)))
            for column, values in zip(
                comparison, _compare(backend, embeddings, looks.select(is_covered)), strict=True
            ):
                column[is_covered] = values
    backend = fit_backend(embeddings.select(is_used))
    calibrations = dict(_fit_fusion(model, backend, comparison, looks))
    if not calibrations:
        raise DataError(f"the recordings give fewer than {MIN_IMPOSTOR_TRIALS} impostor trials")
    floor: Doubles | float = 0.0
    for band in sorted(calibrations, reverse=True):  # wide, then narrow
        rows = looks.is_narrow == (band == "narrow")
        selected = Comparison._make(column[rows] for column in comparison)
        calibrations[band] = _fit_thresholds(
            calibrations[band], selected, looks.select(rows), floor
        )
        floor = calibrations[band].table.accept_thresholds + _NARROW_BAND_MARGIN
    return calibrations


def measure_error_rates(
    model: Model, embeddings: EmbeddingTable, looks: LookTable
) -> list[ErrorRates]:
    """Each trial is decided by a calibration that was fitted without either of its speakers."""
    trials = looks.select(looks.is_last)
    is_accepted, log_bfs = np.zeros(len(trials.trials), bool), trials.builtin.copy()
    for fold in Fold.list_all():
        for band, calibration in fit_calibrations(model, embeddings, looks, fold).items():
            is_selected = fold.covers(looks) & (looks.is_narrow == (band == "narrow"))
            if is_selected.any():
                selected, rows = looks.select(is_selected), is_selected[looks.is_last]
                scores = _score(
                    calibration, _compare(calibration.backend, embeddings, selected), selected
                )
                accept = calibration.table.compute_thresholds(DEFAULT_RATE).accept
                is_accepted[rows], log_bfs[rows] = (
                    scores.critical_thresholds >= accept,
                    scores.final_log_bfs,
                )
    rates = []
    for index, condition in enumerate(CONDITIONS):
        rows = trials.conditions == index
        if len(set(is_target := trials.is_target[rows])) == 2:
            eer, builtin_eer = (
                Detection(values[rows], is_target).compute_metrics()["eer"]
                for values in (log_bfs, trials.builtin)
            )
            accepted = is_accepted[rows]
            rates.append(
                ErrorRates(
                    condition.name,
                    eer,
                    builtin_eer,
                    accepted[~is_target].mean(),
                    accepted[is_target].mean(),
                )
            )
    return rates


def _compare(backend: Backend, embeddings: EmbeddingTable, looks: LookTable) -> Comparison:
    rows, inverse = np.unique([looks.enrollments, looks.tests], return_inverse=True)
    projection = backend.project(embeddings.vectors[rows])
    enrollment, test = (Projection._make(column[side] for column in projection) for side in inverse)
    counts = embeddings.block_counts
    return Comparison.from_projections(
        enrollment, counts[looks.enrollments], test, counts[looks.tests]
    )


def _fit_fusion(
    model: Model, backend: Backend, comparison: Comparison, looks: LookTable
) -> Iterator[tuple[Band, PretrainedCalibration]]:
    """The bands differ only in their bias. Thresholds and early weights are left neutral."""
    cells = 2 * looks.conditions + looks.is_target
    weights = np.array([condition.weight for condition in CONDITIONS])[looks.conditions]
    weights *= (
        np.where(looks.is_target, _TARGET_PRIOR, 1 - _TARGET_PRIOR) / np.bincount(cells)[cells]
    )
    inputs = np.c_[comparison.compute_terms(), looks.is_narrow]
    builtin_weight = _fit_logistic_regression(
        np.c_[inputs, looks.builtin], 0, looks.is_target, weights
    )[-1]
    builtin_weight = float(np.clip(builtin_weight, 0, _MAX_BUILTIN_WEIGHT))
    solution = _fit_logistic_regression(
        inputs, builtin_weight * looks.builtin, looks.is_target, weights
    )
    solution[TERM_NAMES.index("channel_similarity")] -= _CHANNEL_PENALTY
    solution[0] += _CHANNEL_PENALTY * comparison.channel_similarity.mean()
    max_similarity = float(np.quantile(comparison.channel_similarity, _RANGE_QUANTILE))
    for band in model.band_models:
        builtin, is_narrow = model.get_calibration(band), band == "narrow"
        if (
            builtin
            and (looks.is_last & ~looks.is_target & (looks.is_narrow == is_narrow)).sum()
            >= MIN_IMPOSTOR_TRIALS // 10
        ):
            term_weights = solution[:-1].copy()
            term_weights[0] += solution[-1] * is_narrow
            yield (
                band,
                PretrainedCalibration(
                    backend, term_weights, builtin_weight, 0, 0, max_similarity, builtin.table
                ),
            )


def _fit_logistic_regression(
    inputs: Doubles, offsets: Doubles | float, is_target: Bools, weights: Doubles
) -> Doubles:
    """Damped Newton steps. The prior's odds are taken out, which leaves a likelihood ratio."""
    scales = np.sqrt((inputs**2).mean(axis=0)) + 1e-9
    inputs, weights, solution = inputs / scales, weights / weights.sum(), np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        log_odds = inputs @ solution + offsets + np.log(_TARGET_PRIOR / (1 - _TARGET_PRIOR))
        posteriors = (1 + np.tanh(log_odds / 2)) / 2
        hessian = (inputs.T * (weights * posteriors * (1 - posteriors))) @ inputs
        gradient = (weights * (posteriors - is_target)) @ inputs + _RIDGE * solution
        step = np.linalg.solve(hessian + _RIDGE * np.eye(len(solution)), gradient)
        solution -= step / max(np.abs(inputs @ step).max() / 5, 1)
        if np.abs(step).max() < 1e-6:
            break
    return np.asarray(solution / scales)


def _fit_thresholds(
    calibration: PretrainedCalibration,
    comparison: Comparison,
    looks: LookTable,
    floor: Doubles | float,
) -> PretrainedCalibration:
    """`looks` are of one band, and `calibration` still has that band's built-in thresholds."""
    builtin, trials = calibration.table, looks.select(looks.is_last)
    critical = _score(calibration, comparison, looks).critical_thresholds
    accept_thresholds = np.maximum(_fit_accept_thresholds(trials, critical, builtin.rates), floor)
    is_accepted = trials.is_target & (
        critical >= np.interp(DEFAULT_RATE, builtin.rates, accept_thresholds)
    )
    if not is_accepted.any():
        raise DataError("the encoder does not tell these speakers apart")
    min_log_bfs = (
        comparison.compute_terms() @ calibration.weights
        + calibration.builtin_weight * looks.builtin_min
    )
    min_log_bfs = np.minimum.reduceat(min_log_bfs, looks.first_rows)[is_accepted]
    reject = min(float(np.quantile(min_log_bfs, _FALSE_REJECT_RATE)), _MAX_REJECT_THRESHOLD)
    early_reject = float(np.quantile(trials.early_min[is_accepted], _EARLY_FALSE_REJECT_RATE))
    early_accepts = [
        builtin.compute_thresholds(_EARLY_RATE_FACTOR * rate).accept for rate in builtin.rates
    ]
    early_weight = np.min(
        accept_thresholds / early_accepts, where=builtin.rates <= DEFAULT_RATE, initial=1
    )
    return replace(
        calibration,
        early_positive_weight=max(float(early_weight), 0.0),
        early_negative_weight=reject / min(early_reject, reject),
        table=ThresholdTable(builtin.rates, accept_thresholds, reject),
    )


def _fit_accept_thresholds(trials: LookTable, critical: Doubles, rates: Doubles) -> Doubles:
    pairs = np.c_[trials.target_speakers, trials.test_speakers].astype(str)
    groups = [
        ImpostorGroup(critical[rows], pairs[rows].tolist(), condition.rate_factor)
        for index, condition in enumerate(CONDITIONS)
        if (rows := (trials.conditions == index) & ~trials.is_target).any()
    ]
    return fit_accept_thresholds(groups, rates) + _ACCEPT_MARGIN


def _score(
    calibration: PretrainedCalibration, comparison: Comparison, looks: LookTable
) -> _TrialScores:
    offsets = comparison.compute_terms() @ calibration.weights
    peaks = offsets + calibration.builtin_weight * looks.builtin_max
    peaks[comparison.channel_similarity > calibration.max_channel_similarity] = 0
    peaks = (
        np.maximum(peaks, calibration.early_positive_weight * looks.early_max) * looks.is_in_range
    )
    final_log_bfs = offsets + calibration.builtin_weight * looks.builtin
    return _TrialScores(np.maximum.reduceat(peaks, looks.first_rows), final_log_bfs[looks.is_last])
