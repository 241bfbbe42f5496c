"""The scores and quality measures that fusion computes from test and enrolment statistics.

docs/method.md describes each of them.
"""

from typing import NamedTuple

import numpy as np

from streamverify.common.arrays import Doubles, Floats
from streamverify.common.kernels import fast_log, kernel
from streamverify.features.grid import BLOCK_FRAMES
from streamverify.scoring.band_model import BandModel
from streamverify.scoring.speaker_model import SpeakerModel
from streamverify.scoring.stats import (
    BLOCK_COUNT,
    EMBEDDING,
    GROUP_COUNT,
    LEVELS,
    RAW_LOG_BF,
    SQUARES,
)
from streamverify.scoring.streaming_encoder.subspace import ChannelSubspace

SCORE_NAMES = ("gmm", "plda", "lightly_whitened_cosine", "strongly_whitened_cosine", "agreement")
_RECORDING_MEASURES = (
    "inverse_sqrt_duration",
    "contrast",
    "embedding_norm",
    "weighted_norm",
    "mahalanobis_distance",
    "lightly_whitened_fraction",
    "strongly_whitened_fraction",
)
_ENROLLMENT_MEASURES = (
    "gmm_divergence",
    "occupancy_divergence",
    "spectrum_distance",
    "spectrum_roughness",
    "bass_level",
    "treble_level",
    "min_contrast",
)
_PAIR_MEASURES = (
    "spectrum_mismatch",
    "slope_mismatch",
    "contrast_mismatch",
    "mean_spectrum_distance",
)
COORDINATE_COUNT = 16  # of the enrolment in the channel subspace: they identify its channel
# The measures that have a calibrated range come first.
TEST_MEASURE_NAMES = tuple(f"test_{name}" for name in _RECORDING_MEASURES)
ENROLLMENT_MEASURE_NAMES = tuple(
    f"enrollment_{name}" for name in (*_RECORDING_MEASURES, *_ENROLLMENT_MEASURES)
)
QUALITY_MEASURE_NAMES = (
    *TEST_MEASURE_NAMES,
    *ENROLLMENT_MEASURE_NAMES,
    *_PAIR_MEASURES,
    *(f"channel_coordinate_{index}" for index in range(COORDINATE_COUNT)),
)
SCORE_COUNT, QUALITY_MEASURE_COUNT = len(SCORE_NAMES), len(QUALITY_MEASURE_NAMES)
RANGED_MEASURE_COUNT = len(TEST_MEASURE_NAMES) + len(ENROLLMENT_MEASURE_NAMES)
INPUT_COUNT = SCORE_COUNT + QUALITY_MEASURE_COUNT

_RECORDING_MEASURE_COUNT = len(_RECORDING_MEASURES)
_FIRST_ENROLLMENT_INPUT = SCORE_COUNT + _RECORDING_MEASURE_COUNT
_FIRST_PAIR_INPUT = SCORE_COUNT + RANGED_MEASURE_COUNT
_FIRST_COORDINATE_INPUT = INPUT_COUNT - COORDINATE_COUNT
_DISTANCE_FLOOR, _EPSILON = 0.02, 1e-12
_EDGE_GROUPS, _ROUGHNESS_GROUPS = 3, 11
# An empty or steady band that both recordings share lifts the GMM's score per frame far above
# that of a target speaker, so the score saturates here.
GMM_SCORE_CAP = 0.4
_GMM_TO_COSINE_SCALE, _GMM_TO_COSINE_OFFSET = 1.2, 0.1


class EnrollmentStats(NamedTuple):
    """What fusion needs of a speaker model."""

    stats: Doubles
    gmm_divergence: float  # log mean squared distance of the adapted means from the UBM's
    occupancy_divergence: float  # log Kullback-Leibler divergence of the counts from its weights

    @classmethod
    def from_speaker_model(cls, band_model: BandModel, model: SpeakerModel) -> EnrollmentStats:
        ubm, counts = band_model.ubm, model.posterior.counts - band_model.settings.relevance
        divergences = _compute_divergences(
            model.posterior.means, counts, ubm.means, ubm.precisions, ubm.weights
        )
        return cls(model.stats, *divergences)


class InputExtractor:
    """Computes fusion inputs against one enrolment."""

    def __init__(
        self,
        band_model: BandModel,
        subspace: ChannelSubspace,
        mean_levels: Doubles,
        enrollment: EnrollmentStats,
        gmm_offset: float = 0.0,
    ) -> None:
        space = (band_model.axis_weights, band_model.plda.variances, subspace.basis)
        self._space = (*space, subspace.attenuations)
        self._mean_levels, self._gmm_offset = mean_levels, gmm_offset
        # The unit-length embedding, its coordinates in the subspace, and the groups' levels.
        self._vector = np.empty(sum(subspace.basis.shape), np.float32)
        self._bands = np.empty((2, GROUP_COUNT), np.float32)
        self.enrollment_measures = measures = np.empty(len(ENROLLMENT_MEASURE_NAMES), np.float32)
        _measure_recording(enrollment.stats, *self._space, self._vector, self._bands, measures)
        own_measures = measures[_RECORDING_MEASURE_COUNT:]
        own_measures[:2] = enrollment.gmm_divergence, enrollment.occupancy_divergence
        _measure_spectrum(self._bands, mean_levels, own_measures[2:])

    def compute_inputs(self, totals: Doubles) -> Floats:
        """One row of scores, then quality measures, for each row of test statistics."""
        rows = np.empty((len(totals), INPUT_COUNT), np.float32)
        _compute_rows(
            totals, *self._space, self._vector, self._bands, self.enrollment_measures,
            self._mean_levels, self._gmm_offset, rows,
        )  # fmt: skip
        return rows


@kernel
def _compute_divergences(
    means: Floats, counts: Doubles, ubm_means: Floats, precisions: Floats, weights: Floats
) -> tuple[float, float]:
    total, distance, divergence = counts.sum(), 0.0, 0.0
    for c in range(counts.size):
        squares = np.float32(0)
        for d in range(means.shape[1]):
            squares += (means[c, d] - ubm_means[c, d]) ** 2 * precisions[c, d]
        distance += counts[c] * squares
        probability = (counts[c] + 0.5) / (total + 0.5 * counts.size)
        divergence += probability * fast_log(np.float32(probability / weights[c]))
    return np.log(distance / (total + _EPSILON) + 1e-6), np.log(max(divergence, 1e-6))


@kernel
def _compute_log_distance(squares: float, count: int) -> float:
    return float(np.log(np.sqrt(squares / count) + _DISTANCE_FLOOR))


@kernel
def _measure_recording(
    stats: Doubles,
    axis_weights: Floats,
    variances: Floats,
    basis: Floats,
    attenuations: Floats,
    vector: Floats,
    bands: Floats,
    measures: Floats,
) -> None:
    """Writes `vector`, each group's mean and deviation to `bands`, and the _RECORDING_MEASURES."""
    inverse_count, contrast = 1 / stats[BLOCK_COUNT], 0.0
    for group in range(GROUP_COUNT):
        mean = stats[LEVELS + group] * inverse_count
        deviation = np.sqrt(max(stats[SQUARES + group] * inverse_count - mean * mean, 0.0))
        bands[0, group], bands[1, group] = mean, deviation
        contrast += deviation
    size, epsilon = axis_weights.size, np.float32(_EPSILON)
    embedding, coordinates = vector[:size], vector[size:]
    weighted, sums = np.empty(size, np.float32), stats[EMBEDDING:]
    squares = weighted_squares = mahalanobis = epsilon
    for d in range(size):
        embedding[d] = sums[d]
        squares += embedding[d] * embedding[d]
    scale = np.float32(1) / np.sqrt(squares)
    for d in range(size):
        embedding[d] *= scale
        weighted[d] = embedding[d] * axis_weights[d]
        weighted_squares += weighted[d] * weighted[d]
        mahalanobis += embedding[d] * embedding[d] / (variances[0, d] + variances[1, d])
    light = strong = weighted_squares
    for k in range(coordinates.size):
        coordinate = np.float32(0)
        for d in range(size):
            coordinate += basis[k, d] * weighted[d]
        coordinates[k] = coordinate
        light -= attenuations[0, k] * coordinate * coordinate
        strong -= attenuations[1, k] * coordinate * coordinate
    measures[0], measures[1] = np.sqrt(inverse_count), contrast / GROUP_COUNT
    measures[2] = np.log(np.sqrt(squares) * inverse_count) if size else 0
    measures[3], measures[4] = np.sqrt(weighted_squares), np.sqrt(mahalanobis / max(size, 1))
    measures[5] = max(light / weighted_squares, epsilon)
    measures[6] = max(strong / weighted_squares, epsilon)


@kernel
def _measure_spectrum(bands: Floats, mean_levels: Doubles, measures: Floats) -> None:
    """The last five of the _ENROLLMENT_MEASURES. The narrow band's unused groups are 0."""
    is_used = bands[0] != 0
    offsets = (bands[0] - mean_levels) * is_used
    curvatures = np.diff(np.diff(offsets[:_ROUGHNESS_GROUPS]))
    measures[0] = _compute_log_distance(np.sum(offsets**2), GROUP_COUNT)
    measures[1] = _compute_log_distance(np.sum(curvatures**2), curvatures.size)
    end = max(np.sum(is_used), _EDGE_GROUPS)
    measures[2], measures[3] = (
        offsets[:_EDGE_GROUPS].mean(),
        offsets[end - _EDGE_GROUPS : end].mean(),
    )
    measures[4] = bands[1, :end].min()


@kernel
def _compare_bands(enrolled: Floats, test: Floats, mean_levels: Doubles, measures: Floats) -> None:
    """Writes the _PAIR_MEASURES."""
    spectrum = slope = contrast = distance = 0.0
    for group in range(GROUP_COUNT):
        difference = enrolled[0, group] - test[0, group]
        spectrum += difference**2
        if group:
            slope += (difference - enrolled[0, group - 1] + test[0, group - 1]) ** 2
        contrast += (enrolled[1, group] - test[1, group]) ** 2
        if enrolled[0, group]:
            distance += ((enrolled[0, group] + test[0, group]) / 2 - mean_levels[group]) ** 2
    for i, squares in enumerate((spectrum, slope, contrast, distance)):
        measures[i] = _compute_log_distance(squares, GROUP_COUNT)


@kernel
def _compute_plda_score(
    enrolled: Floats, test: Floats, variances: Floats, enrolled_noise: float, test_noise: float
) -> float:
    """The log ratio of the claimant's and the background's predictive densities."""
    score = np.float32(0)
    for d in range(variances.shape[1]):
        speaker, session, noise = variances[0, d], variances[1, d], variances[2, d]
        shrinkage = speaker / (speaker + session + noise * np.float32(enrolled_noise))
        background = speaker + session + noise * np.float32(test_noise)
        precision = np.float32(1) / (background - shrinkage * speaker)
        score += fast_log(background * precision) + test[d] * test[d] / background
        score -= (test[d] - shrinkage * enrolled[d]) ** 2 * precision
    return float(score / 2)


@kernel
def _compute_rows(
    totals: Doubles,
    axis_weights: Floats,
    variances: Floats,
    basis: Floats,
    attenuations: Floats,
    enrolled: Floats,
    enrolled_bands: Floats,
    enrolled_measures: Floats,
    mean_levels: Doubles,
    gmm_offset: float,
    rows: Floats,
) -> None:
    size, test, bands = axis_weights.size, np.empty_like(enrolled), np.empty_like(enrolled_bands)
    for b in range(totals.shape[0]):
        total, row, measures = totals[b], rows[b], rows[b, SCORE_COUNT:]
        _measure_recording(
            total, axis_weights, variances, basis, attenuations, test, bands, measures
        )
        for i in range(enrolled_measures.size):
            row[_FIRST_ENROLLMENT_INPUT + i] = enrolled_measures[i]
        _compare_bands(enrolled_bands, bands, mean_levels, row[_FIRST_PAIR_INPUT:])
        for k in range(COORDINATE_COUNT):
            row[_FIRST_COORDINATE_INPUT + k] = enrolled[size + k] if k < len(basis) else 0

        per_frame = total[RAW_LOG_BF] / (total[BLOCK_COUNT] * BLOCK_FRAMES) - gmm_offset
        row[0] = GMM_SCORE_CAP * np.tanh(per_frame / GMM_SCORE_CAP)
        enrolled_noise, test_noise = enrolled_measures[0] ** 2, measures[0] ** 2
        row[1] = _compute_plda_score(enrolled, test, variances, enrolled_noise, test_noise)
        product = np.float32(0)
        for d in range(size):
            product += enrolled[d] * test[d] * axis_weights[d] * axis_weights[d]
        for i in range(2):
            whitened = product
            for k in range(attenuations.shape[1]):
                whitened -= attenuations[i, k] * enrolled[size + k] * test[size + k]
            fractions = np.sqrt(enrolled_measures[5 + i] * measures[5 + i])
            row[2 + i] = whitened / (enrolled_measures[3] * measures[3] * fractions)
        row[4] = min(row[0] * _GMM_TO_COSINE_SCALE + _GMM_TO_COSINE_OFFSET, row[3])
