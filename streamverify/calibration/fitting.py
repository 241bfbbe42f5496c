"""Calibrating a model: the channel subspace, the fusion and the thresholds of each band."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamverify.augmentation.augmenter import Augmenter
from streamverify.calibration import thresholds
from streamverify.calibration.conditions import MIN_BAND_SESSIONS
from streamverify.calibration.fusion import fit_fusion
from streamverify.calibration.sessions import read_sessions
from streamverify.calibration.subspace import (
    ChannelCovariances,
    estimate_channel_covariances,
    fit_subspace,
)
from streamverify.calibration.table import TrialTable
from streamverify.calibration.trials import SCORING_POINTS, Trial, generate_trials
from streamverify.common.arrays import Doubles
from streamverify.decision.calibration import Calibration, ThresholdTable
from streamverify.decision.continuity import RECENT_BLOCKS, Windows
from streamverify.decision.fusion import Fusion
from streamverify.decision.parameters import TunedParameters
from streamverify.decision.sequential import compute_critical_thresholds
from streamverify.errors import DataError
from streamverify.evaluation.corpus import Recording
from streamverify.features.band import Band
from streamverify.model.model import Model

CHANNELS_PER_ROUND = 100  # for the subspace
_MIN_TARGETS_PER_BAND = 15
# Thresholds come from the trials that fitted the fusion. Other speakers need this much more.
ACCEPT_MARGINS: dict[Band, float] = {"wide": 0.2, "narrow": 0.7}
_MIN_CONDITION_FRACTION = 0.05  # of a condition's trials, for it to count in a band
_FALSE_LAPSE_RATE = 0.05  # in a trial's 30 s, at the scoring points
_MIN_LAPSE_TRIAL_BLOCKS = 400
# The scoring points that end a recent window, and the points at which those windows start.
_WINDOW_ENDS = np.flatnonzero(np.isin(SCORING_POINTS - RECENT_BLOCKS, SCORING_POINTS))
_WINDOW_STARTS = np.searchsorted(SCORING_POINTS, SCORING_POINTS[_WINDOW_ENDS] - RECENT_BLOCKS)


def calibrate(
    model: Model,
    corpus: Sequence[Recording],
    augmenter: Augmenter,
    round_count: int,
    seed: int = 0,
) -> Model:
    """A copy refitted on speakers that the model was not trained on."""
    sessions = read_sessions(corpus, model)
    cohort, channel_count = [each.samples for each in sessions], CHANNELS_PER_ROUND * round_count
    covariances = estimate_channel_covariances(model, cohort, augmenter, channel_count, seed)
    trials = generate_trials(model, sessions, augmenter, round_count, seed)
    # Some channels add treble to telephone speech, which must not calibrate the wide band alone.
    if sum(session.band == "wide" for session in sessions) < MIN_BAND_SESSIONS:
        trials = [trial for trial in trials if trial.band == "narrow"]
    return fit_model(model, trials, covariances)


def fit_model(
    model: Model,
    trials: Sequence[Trial],
    covariances: ChannelCovariances,
    rates: Doubles | None = None,
) -> Model:
    """A band that `trials` do not cover keeps its calibration. Default `rates`: all supported."""
    refitted = {}
    for band in model.band_models:
        selected = _select_trials(trials, band)
        target_count = sum(trial.is_target for trial in selected)
        if (
            target_count >= _MIN_TARGETS_PER_BAND
            and len(selected) - target_count >= thresholds.MIN_IMPOSTOR_TRIALS
        ):
            calibration = _fit_band(model, band, selected, covariances[band], rates)
            refitted[band, model.settings.feature_mapping] = calibration
    if not refitted:
        raise DataError(
            f"calibration needs {_MIN_TARGETS_PER_BAND} target and "
            f"{thresholds.MIN_IMPOSTOR_TRIALS} impostor trials in one band, and has {len(trials)} "
            "trials in all; use more rounds or more speakers"
        )
    # A pretrained encoder's fusion was fitted on the built-in log_bf, which has now changed.
    return replace(model, calibrations={**model.calibrations, **refitted}, pretrained=None)


def _select_trials(trials: Sequence[Trial], band: Band) -> list[Trial]:
    """A condition has a few outliers in the other band, which are too few to represent it."""
    in_band = [trial for trial in trials if trial.band == band]
    totals, counts = (Counter(trial.condition for trial in each) for each in (trials, in_band))
    conditions = {c for c, count in counts.items() if count >= _MIN_CONDITION_FRACTION * totals[c]}
    return [trial for trial in in_band if trial.condition in conditions]


def _fit_band(
    model: Model, band: Band, trials: Sequence[Trial], covariance: Doubles, rates: Doubles | None
) -> Calibration:
    band_model, parameters = model.band_models[band], model.parameters
    subspace = fit_subspace(band_model.plda, covariance, trials)
    table = TrialTable(trials, band_model, subspace, parameters)
    fusion = fit_fusion(table)
    log_bfs = table.split_rows(fusion.compute_log_bf(table.inputs))

    impostor_groups = [
        thresholds.ImpostorGroup(
            np.array([_compute_critical_threshold(log_bfs[i], parameters) for i in group.indices]),
            table.speaker_pairs[group.indices].tolist(),
            group.rate_factor,
        )
        for group in table.find_rate_groups()
    ]
    if rates is None:
        pairs = [(t.target_speaker, t.test_speaker) for t in trials if not t.is_target]
        rates = thresholds.find_supported_rates(pairs)
    targets = np.flatnonzero(table.is_target)
    threshold_table = ThresholdTable(
        rates,
        thresholds.fit_accept_thresholds(impostor_groups, rates) + ACCEPT_MARGINS[band],
        thresholds.fit_reject_threshold([np.array([log_bfs[i].min() for i in targets])]),
    )
    accept_threshold = threshold_table.compute_thresholds(0.01).accept
    scores = _compute_min_continuity_scores(table, log_bfs, accept_threshold, fusion, parameters)
    lapse_threshold = float(np.quantile(scores, _FALSE_LAPSE_RATE)) if scores.size else 0.0
    return Calibration(subspace, fusion, threshold_table, lapse_threshold)


def _compute_critical_threshold(log_bfs: Doubles, parameters: TunedParameters) -> float:
    block_counts = SCORING_POINTS[: log_bfs.size]
    return float(compute_critical_thresholds(log_bfs, block_counts, parameters)[-1])


def _compute_min_continuity_scores(
    table: TrialTable,
    log_bfs: Sequence[Doubles],
    accept_threshold: float,
    fusion: Fusion,
    parameters: TunedParameters,
) -> Doubles:
    """The lowest continuity score after the acceptance, for each long accepted target trial."""
    min_scores = []
    for index in np.flatnonzero(table.is_target).tolist():
        is_accepted = np.maximum.accumulate(log_bfs[index]) >= accept_threshold
        if not is_accepted[-1] or SCORING_POINTS[is_accepted.size - 1] < _MIN_LAPSE_TRIAL_BLOCKS:
            continue
        totals = table.trials[index].compute_totals()
        is_used = np.isin(_WINDOW_ENDS, np.flatnonzero(is_accepted))
        earlier = totals[_WINDOW_STARTS[is_used]]
        windows = Windows(totals[_WINDOW_ENDS[is_used]] - earlier, earlier)
        scores = fusion.compute_log_bf(table.extractors[index].compute_inputs(windows.recent))
        min_scores.append((scores + windows.compute_similarity(parameters)).min())
    return np.array(min_scores)
