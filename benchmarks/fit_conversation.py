"""Fit the change weights and the posterior's scale and offset, on the tuning speakers.

The thresholds of ConversationParameters are chosen with `benchmarks.household --folds 0 1`.
"""

import argparse
import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, logsumexp

from benchmarks.homes import TUNING_FOLDS, create_homes
from streamverify.augmentation.signals import choose
from streamverify.decision.boundaries import compute_axis_weights
from streamverify.features.grid import SAMPLE_RATE as RATE
from streamverify.scoring.stats import EMBEDDING
from streamverify.scoring.streaming_encoder.plda import normalize_length

LATER_BLOCK_COUNTS = np.arange(12, 77, 8)
FAMILY_SIZE = 4


def compute_change_inputs(home, is_change):
    """A row for each length of speech after one boundary, in the order of `change_weights`."""
    name, earlier_s = choose(home.names, home.rng), math.exp(home.rng.uniform(0.3, 2.3))
    session = choose(home.sessions[name], home.rng)
    parts = [home.draw_speech(session, earlier_s + 4 * (not is_change))]
    if is_change:
        other = choose(home.list_same_sex(name), home.rng)
        parts.append(home.draw_speech(choose(home.sessions[other], home.rng), 4))
    recording = home.model.analyze([home.record_sequence(parts, home.rng.random() < 0.5)], RATE)
    boundary = int(np.interp(earlier_s, recording.times_s, recording.block_counts))
    weights = compute_axis_weights(home.model.band_models[recording.band].plda)
    totals = (recording.get_features(recording.band).block_stats[:, EMBEDDING:] * weights).cumsum(0)
    later_counts = LATER_BLOCK_COUNTS[boundary + LATER_BLOCK_COUNTS <= len(totals)]
    earlier = totals[boundary - 1]
    later = totals[boundary + later_counts - 1] - earlier
    cosines = normalize_length(later) @ normalize_length(earlier)
    terms = np.column_stack(np.broadcast_arrays(1, later_counts**-0.5, boundary**-0.5))
    return np.hstack([terms, terms * cosines[:, None]])


def fit_change_weights(homes):
    changes, continuations = (
        np.vstack([compute_change_inputs(home, is_change) for home in homes for _ in range(250)])
        for is_change in (True, False)
    )

    def compute_loss(weights):
        return -log_expit(changes @ weights).mean() - log_expit(-continuations @ weights).mean()

    return minimize(compute_loss, np.zeros(changes.shape[1]), tol=1e-7).x


def score_command(home, is_stranger):
    """Each family member's log_bf. The first member is the speaker, unless a stranger is."""
    family = home.draw_names(home.returning_names, FAMILY_SIZE)
    speaker = choose(sorted({*home.names} - {*family}), home.rng) if is_stranger else family[0]
    samples = home.record(home.draw_later_session(speaker), home.rng.uniform(1.5, 6))
    recording = home.model.analyze([samples], RATE)
    return [home.model.score_recording(recording, home.get_profile(n)).log_bf for n in family]


def fit_posterior(homes):
    is_stranger = np.arange(200) % (FAMILY_SIZE + 1) == 0
    log_bfs = np.array([[score_command(home, flag) for flag in is_stranger] for home in homes])

    def compute_loss(parameters):
        log_odds = parameters[0] * log_bfs + parameters[1]
        log_totals = np.logaddexp(0, logsumexp(log_odds, axis=2))
        return (log_totals - np.where(is_stranger, 0, log_odds[:, :, 0])).mean()

    return minimize(compute_loss, [1, 0]).x


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", help="not calibrated on those speakers (default: cross-validate)"
    )
    homes = create_homes(TUNING_FOLDS, parser.parse_args().model)
    print("change_weights", fit_change_weights(homes).round(1).tolist())
    print("posterior_scale, posterior_offset", fit_posterior(homes).round(2).tolist())
