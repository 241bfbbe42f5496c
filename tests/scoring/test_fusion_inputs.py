from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from streamverify.scoring import stats
from streamverify.scoring.fusion_inputs import (
    GMM_SCORE_CAP,
    SCORE_NAMES,
    EnrollmentStats,
    InputExtractor,
)
from streamverify.scoring.streaming_encoder.plda import normalize_length
from streamverify.scoring.streaming_encoder.subspace import WHITENING_STRENGTHS, ChannelSubspace

SIZE = 5
RNG = np.random.default_rng(0)
VARIANCES = RNG.uniform(0.02, 0.2, (3, SIZE)).astype("f")
BASIS = np.linalg.qr(RNG.normal(size=(SIZE, 2)))[0].T.astype("f", order="C")
SUBSPACE = ChannelSubspace(BASIS, np.array([2, 0.1], "f"))
ENROLLMENT, TEST = RNG.normal(size=(2, stats.EMBEDDING + SIZE))
ENROLLMENT[stats.BLOCK_COUNT], TEST[stats.BLOCK_COUNT], TEST[stats.RAW_LOG_BF] = 400, 30, 1_000
EMBEDDINGS = normalize_length(np.array([ENROLLMENT, TEST])[:, stats.EMBEDDING :])


@pytest.fixture
def band_model(model):
    band_model = model.band_models["wide"]
    return replace(band_model, plda=replace(band_model.plda, variances=VARIANCES))


@pytest.fixture
def scores(band_model):
    extractor = InputExtractor(
        band_model, SUBSPACE, np.zeros(16), EnrollmentStats(ENROLLMENT, 0, 0)
    )
    return dict(zip(SCORE_NAMES, extractor.compute_inputs(TEST[None])[0], strict=False))


def test_plda_score_is_the_ratio_of_joint_to_independent_densities(scores):
    expected = 0
    for pair, (speaker, session, noise) in zip(EMBEDDINGS.T, VARIANCES.T, strict=True):
        total = speaker + session + noise / np.array([400, 30])
        expected += multivariate_normal.logpdf(pair, cov=[[total[0], speaker], [speaker, total[1]]])
        expected -= norm.logpdf(pair, scale=np.sqrt(total)).sum()
    assert scores["plda"] == pytest.approx(expected, abs=1e-4)


def test_whitened_cosines_equal_whitening_with_the_full_covariance(scores, band_model):
    weighted = EMBEDDINGS * band_model.axis_weights
    channel_covariance = BASIS.T * SUBSPACE.variance_ratios @ BASIS
    for strength, name in zip(WHITENING_STRENGTHS, SCORE_NAMES[2:4], strict=True):
        products = (
            weighted @ np.linalg.inv(np.eye(SIZE) + strength * channel_covariance) @ weighted.T
        )
        expected = products[0, 1] / np.sqrt(products[0, 0] * products[1, 1])
        assert scores[name] == pytest.approx(expected, abs=1e-5)


def test_gmm_score_saturates(scores):
    assert scores["gmm"] == pytest.approx(GMM_SCORE_CAP)


def test_running_sums_stay_accurate_over_ten_hours():
    block_count, total = 90_000, np.zeros(stats.EMBEDDING)
    block_stats = np.ones((block_count, stats.EMBEDDING), "f")
    block_stats[:, stats.RAW_LOG_BF] = 0
    claimant = np.full(4 * block_count, 0.1, "f")
    for _ in range(10):
        stats.accumulate_stats(total, block_stats, claimant, 0 * claimant)
    assert total[stats.RAW_LOG_BF] == pytest.approx(40 * block_count * float(claimant[0]), rel=1e-9)
